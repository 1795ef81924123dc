"""Speech tokens to the frames that steer the flow: v3's look-ahead layer, and v2's transformer.

Both take each chunk's tokens with `LOOKBACK` more before and `LOOKAHEAD` after, and `NO_TOKEN`
wherever that is outside the stream.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import in_conv_layout, load_weights
from stretto.models.cosyvoice.flow.layers import (
    CHUNK_FRAMES,
    CHUNK_TOKENS,
    MOST_FRAMES,
    TOKEN_FRAMES,
    Attention,
    CausalConv,
    Conv,
    Past,
    converted,
)
from stretto.models.layers.positions import sinusoids

LOOKBACK, LOOKAHEAD = 2, 3
NO_TOKEN = -1
FRAME_BLOCKS = 4  # v2's settings do not have this


def _doubled(x: Tensor) -> Tensor:
    return x[:, :, None].expand(-1, -1, TOKEN_FRAMES, -1).flatten(1, 2)


class LookAhead(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            Conv(width, hidden, LOOKAHEAD + 1),
            Conv(hidden, width, LOOKBACK + 1),
        )

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        inside = (tokens != NO_TOKEN)[..., None]
        hidden = self.conv1(x * inside) * inside[:, :-LOOKAHEAD]
        return self.conv2(F.leaky_relu(hidden, 0.01)) + x[:, LOOKBACK:-LOOKAHEAD]


class PlainEncoder(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width = config["input_size"]
        self.input_embedding = nn.Embedding(config["vocab_size"], width)
        self.pre_lookahead_layer = LookAhead(width, config["pre_lookahead_layer"]["channels"])

    @classmethod
    def load(cls, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> PlainEncoder:
        return load_weights(lambda: cls(config), in_conv_layout(weights))

    def forward(self, tokens: Tensor, past: Past) -> Tensor:
        return _doubled(self.pre_lookahead_layer(self.input_embedding(tokens.clamp(0)), tokens))


class RelativeBlock(nn.Module):
    """Transformer-XL's attention, whose scores have a term in the sinusoids of a distance.

    The sinusoids of i - j are those of j, turned by i. So the turn goes into the query's probe,
    and the term becomes a product with a fixed table, which needs nothing from the cache.
    """

    def __init__(self, width: int, heads: int, hidden: int, positions: int) -> None:
        super().__init__()
        self.norm_mha, self.norm_ff = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)
        self.attention = Attention(width, heads, width // heads, positions)
        self.pos_bias_u = nn.Parameter(torch.empty(heads, width // heads))
        self.pos_bias_v = nn.Parameter(torch.empty(heads, width // heads))
        self.pos_weight = nn.Parameter(torch.empty(width, width))
        self.w_1, self.w_2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor, past: Past, waves: Tensor) -> Tensor:
        qkv = self.attention.project(self.norm_mha(x))
        q, by_head = qkv[:, :, 0], self.pos_weight.unflatten(0, self.pos_bias_v.shape)
        probes = torch.einsum("rphd,hdw->rphw", q + self.pos_bias_v, by_head)
        of_sin, of_cos = probes.unflatten(3, (-1, 2)).unbind(4)
        own = waves[past.positions(x.shape[1])][:, :, None]
        sin, cos = own.unflatten(3, (-1, 2)).unbind(4)
        probes = torch.stack([of_cos * sin - of_sin * cos, of_sin * sin + of_cos * cos], 4)
        q += self.pos_bias_u
        x = x + self.attention(qkv, past, probes.flatten(3), waves)
        return x + self.w_2(F.silu(self.w_1(self.norm_ff(x))))


class TransformerEncoder(nn.Module):
    waves: Tensor

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        own = config["encoder"]
        self.width = width = own["output_size"]
        sizes = width, own["attention_heads"], own["linear_units"]
        self.input_embedding = nn.Embedding(config["vocab_size"], config["input_size"])
        self.embed = nn.Sequential(nn.Linear(config["input_size"], width), nn.LayerNorm(width))
        self.pre_lookahead_layer = LookAhead(width, width)
        self.encoders = nn.ModuleList(
            RelativeBlock(*sizes, CHUNK_TOKENS) for _ in range(own["num_blocks"])
        )
        self.up_layer = CausalConv(width, width, 2 * TOKEN_FRAMES + 1)
        self.up_embed = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.up_encoders = nn.ModuleList(
            RelativeBlock(*sizes, CHUNK_FRAMES) for _ in range(FRAME_BLOCKS)
        )
        self.after_norm = nn.LayerNorm(width)
        self.encoder_proj = nn.Linear(width, config["output_size"])

    @classmethod
    def load(cls, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> TransformerEncoder:
        names = {
            "encoder.": "",
            "embed.out.": "embed.",
            "up_layer.conv.": "up_layer.",
            "feed_forward.": "",
            "self_attn.linear_pos.": "pos_",
            "self_attn.linear_": "attention.",
            "self_attn.": "",
        }
        encoder = load_weights(lambda: cls(config), converted(weights, names))
        table = sinusoids(MOST_FRAMES, encoder.width, torch.float64)
        encoder.register_buffer("waves", table.float())
        return encoder

    def forward(self, tokens: Tensor, past: Past) -> Tensor:
        x = self.embed(self.input_embedding(tokens.clamp(0))) * self.width**0.5
        x = self.pre_lookahead_layer(x, tokens)
        for block in self.encoders:
            x = block(x, past, self.waves)
        x = self.up_embed(self.up_layer.extend(_doubled(x), past)) * self.width**0.5
        for block in self.up_encoders:
            x = block(x, past, self.waves)
        return self.encoder_proj(self.after_norm(x))
