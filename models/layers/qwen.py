"""The Qwen family's decoder stack: pre-norm, grouped queries, rotary positions and SwiGLU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.cache import CacheShape
from stretto.kernels.norm import add_rms_norm
from stretto.models.checkpoints.config import Config, positive_in, require, section_in, size_in
from stretto.models.checkpoints.weights import fuse, load_weights, rename
from stretto.models.contract import Attend
from stretto.models.errors import LoadError

# Published layers that are one matrix here, in this order.
FUSED = {"qkv": ("q_proj", "k_proj", "v_proj"), "gate_up": ("gate_proj", "up_proj")}
PUBLISHED_NAMES = {"self_attn.": "", "mlp.": ""}
MOST_LAYERS = 128


@dataclass(frozen=True)
class QwenConfig:
    layers: int
    width: int
    inner: int  # of the MLP
    heads: int
    kv_heads: int
    head_dim: int
    rope_theta: float
    eps: float = 1e-6
    # Qwen3.5's form: no biases, a gate and a norm for each head, and norms of 1 + weight.
    gated: bool = False

    @classmethod
    def read(cls, config: Config, *, gated: bool = False) -> QwenConfig:
        """From transformers' settings. Those that this stack does not implement are refused."""
        config = config | section_in(config, "rope_parameters", optional=True)
        width, heads = size_in(config, "hidden_size"), size_in(config, "num_attention_heads")
        layers = size_in(config, "num_hidden_layers", MOST_LAYERS)
        require(config, rope_type="default", rope_scaling=None, partial_rotary_factor=1)
        require(config, use_sliding_window=False, hidden_act="silu")
        if config.get("layer_types") not in (None, ["full_attention"] * layers):
            raise LoadError("The config's layer_types must all be full_attention.")
        return cls(
            layers=layers,
            width=width,
            inner=size_in(config, "intermediate_size"),
            heads=heads,
            kv_heads=size_in(config, "num_key_value_heads", heads),
            head_dim=size_in(config, "head_dim") if config.get("head_dim") else width // heads,
            rope_theta=positive_in(config, "rope_theta"),
            eps=positive_in(config, "rms_norm_eps"),
            gated=gated,
        )

    def cache_shape(self, columns: int) -> CacheShape:
        return CacheShape(self.layers, self.kv_heads, self.head_dim, columns)


class Block(nn.Module):
    def __init__(self, index: int, config: QwenConfig) -> None:
        super().__init__()
        self.index, self.config = index, config
        width, dim, gated = config.width, config.head_dim, config.gated
        self.sizes = [config.heads * (1 + gated), config.kv_heads, config.kv_heads]
        self.input_layernorm = nn.RMSNorm(width)
        self.qkv = nn.Linear(width, sum(self.sizes) * dim, bias=not gated)
        if gated:
            self.q_norm, self.k_norm = nn.RMSNorm(dim, config.eps), nn.RMSNorm(dim, config.eps)
        self.o_proj = nn.Linear(config.heads * dim, width, bias=False)
        self.post_attention_layernorm = nn.RMSNorm(width)
        self.gate_up = nn.Linear(width, 2 * config.inner, bias=False)
        self.down_proj = nn.Linear(config.inner, width, bias=False)

    def forward(
        self, x: Tensor, residual: Tensor, turn: tuple[Tensor, Tensor], attend: Attend
    ) -> tuple[Tensor, Tensor]:
        config = self.config
        x, residual = add_rms_norm(x, residual, self.input_layernorm.weight, config.eps)
        heads = self.qkv(x).view(len(x), -1, config.head_dim)
        qk, v = heads[:, : -config.kv_heads], heads[:, -config.kv_heads :]
        if config.gated:
            q, k, _ = heads.split(self.sizes, dim=1)
            qk, gate = torch.cat([self.q_norm(q[:, ::2]), self.k_norm(k)], dim=1), q[:, 1::2]
        cos, sin = turn
        qk = torch.addcmul(qk * cos, qk.roll(config.head_dim // 2, 2), sin)
        heard = attend(self.index, qk[:, : config.heads], qk[:, config.heads :], v)
        x = self.o_proj((heard * gate.sigmoid() if config.gated else heard).flatten(1))

        x, residual = add_rms_norm(x, residual, self.post_attention_layernorm.weight, config.eps)
        gate, up = self.gate_up(x).chunk(2, dim=1)
        return self.down_proj(F.silu(gate) * up), residual


class Qwen(nn.Module):
    """From [positions, width] inputs to their final-normed states. Embeddings are the family's."""

    def __init__(self, config: QwenConfig) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(Block(index, config) for index in range(config.layers))
        self.norm = nn.RMSNorm(config.width)

    @classmethod
    def load(cls, config: QwenConfig, weights: Mapping[str, Tensor]) -> Qwen:
        """From the tensors `layers.*` and `norm.weight`, under transformers' names."""
        tensors = rename(weights, PUBLISHED_NAMES)
        if config.gated:
            tensors |= {n: 1 + t.float() for n, t in tensors.items() if n.endswith("norm.weight")}
        for whole, parts in FUSED.items():
            tensors = fuse(tensors, parts, whole)
        return load_weights(lambda: cls(config), tensors)

    def forward(self, x: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        config = self.config
        exponents = torch.arange(0, config.head_dim, 2, device=x.device) / config.head_dim
        angles = positions[:, None, None] * (1 / config.rope_theta**exponents)  # in float32
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        turn, residual = (cos.repeat(1, 1, 2), torch.cat([-sin, sin], dim=2)), torch.zeros_like(x)
        for block in self.layers:
            x, residual = block(x, residual, turn, attend)
        return add_rms_norm(x, residual, self.norm.weight, config.eps)[0]
