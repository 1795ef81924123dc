"""SoVITS's `enc_p`: from semantic tokens, phones and a timbre to the prior of the flow.

It attends over all the frames it is given, so it cannot carry state: each chunk runs it afresh.
Everything is [batch, time, channels], padded where `inside` is false.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import load_weights, rename, tensor_in, under
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits.checkpoint import CODEBOOK
from stretto.models.layers.streaming import Conv, in_conv_layout

FRAMES_PER_TOKEN = 2
RELATIVE_REACH = 4  # offsets beyond this have no learned key or value
CROSS_HEADS = 4


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.conv_q, self.conv_k, self.conv_v, self.conv_o = (
            nn.Linear(width, width) for _ in range(4)
        )

    def project(self, x: Tensor, source: Tensor) -> list[Tensor]:
        parts = self.conv_q(x), self.conv_k(source), self.conv_v(source)
        return [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts]

    def forward(self, x: Tensor, source: Tensor, inside: Tensor) -> Tensor:
        q, k, v = self.project(x, source)
        heard = F.scaled_dot_product_attention(q, k, v, inside[:, None, None])
        return self.conv_o(heard.transpose(1, 2).flatten(2))


class RelativeAttention(Attention):
    """Adds a learned key and value for each of the nearest offsets."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.emb_rel_k = nn.Parameter(torch.empty(1, 2 * RELATIVE_REACH + 1, width // heads))
        self.emb_rel_v = nn.Parameter(torch.empty(1, 2 * RELATIVE_REACH + 1, width // heads))

    def forward(self, x: Tensor, source: Tensor, inside: Tensor) -> Tensor:
        q, k, v = self.project(x, source)
        q, length = q * q.shape[3] ** -0.5, x.shape[1]
        offsets = torch.arange(-RELATIVE_REACH, RELATIVE_REACH + 1, device=x.device)
        near = torch.arange(length, device=x.device)[:, None] + offsets
        exists = (near >= 0) & (near < length)
        near = near.clamp(0, length - 1).expand(*q.shape[:2], -1, -1)
        scores = (q @ k.mT).scatter_add_(3, near, q @ self.emb_rel_k.mT * exists)
        shares = scores.masked_fill_(~inside[:, None, None], -torch.inf).softmax(3)
        heard = shares @ v + (shares.gather(3, near) * exists) @ self.emb_rel_v
        return self.conv_o(heard.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int, taps: int) -> None:
        super().__init__()
        self.conv_1, self.conv_2 = Conv(width, inner, taps), Conv(inner, width, taps)

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        keep, edges = inside[..., None], (0, 0, self.conv_1.reach, self.conv_1.reach)
        return self.conv_2(F.pad(self.conv_1(F.pad(x * keep, edges)) * keep, edges), slope=0)


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, inner: int, taps: int) -> None:
        super().__init__()
        self.attn_layers = nn.ModuleList(RelativeAttention(width, heads) for _ in range(layers))
        self.norm_layers_1 = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.ffn_layers = nn.ModuleList(FeedForward(width, inner, taps) for _ in range(layers))
        self.norm_layers_2 = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        layers = self.attn_layers, self.norm_layers_1, self.ffn_layers, self.norm_layers_2
        for attention, norm1, feed, norm2 in zip(*layers, strict=True):
            x = norm1(x + attention(x, x, inside))
            x = norm2(x + feed(x, inside))
        return x


class PriorEncoder(nn.Module):
    def __init__(self, shapes: Mapping[str, torch.Size], layers: int, heads: int) -> None:
        super().__init__()
        inner, taps, width = shapes["encoder2.ffn_layers.0.conv_1.weight"]
        cross = shapes["c_pre.weight"][0]
        self.codebook = nn.Embedding(*shapes["codebook.weight"][:2])
        self.ssl_proj = nn.Linear(self.codebook.embedding_dim, width)
        self.encoder_ssl = Encoder(layers // 2, width, heads, inner, taps)
        self.text_embedding = nn.Embedding(shapes["text_embedding.weight"][0], width)
        self.encoder_text = Encoder(layers, width, heads, inner, taps)
        self.text_pre, self.c_pre = nn.Linear(width, cross), nn.Linear(width, cross)
        self.cross_attention = Attention(cross, CROSS_HEADS)
        self.c_post = nn.Linear(cross, width)
        wide = shapes.get("ge_to512.weight")
        self.ge_to512 = nn.Linear(wide[1], cross) if wide else nn.Identity()
        self.encoder2 = Encoder(layers // 2, width, heads, inner, taps)
        self.proj = nn.Linear(width, shapes["proj.weight"][0])

    @classmethod
    def load(cls, weights: Mapping[str, Tensor], heads: int) -> PriorEncoder:
        names = {"enc_p.": "", "mrte.": "", ".gamma": ".weight", ".beta": ".bias"}
        tensors = in_conv_layout(rename(under(weights, "enc_p.", "ge_to512."), names))
        tensors["codebook.weight"] = tensor_in(weights, CODEBOOK, -1, -1)
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        layers = len({name.split(".")[2] for name in under(tensors, "encoder_text.")})
        try:
            return load_weights(lambda: cls(shapes, layers, heads), tensors)
        except KeyError as error:
            raise LoadError(f"The checkpoint lacks the tensor {error.args[0]}.") from error

    def read(self, phones: Tensor, inside: Tensor) -> Tensor:
        """The part that depends on the phones alone."""
        return self.text_pre(self.encoder_text(self.text_embedding(phones), inside))

    def forward(
        self, tokens: Tensor, inside: Tensor, text: Tensor, text_inside: Tensor, timbre: Tensor
    ) -> Tensor:
        """[batch, frames, mean and log std]."""
        x = self.ssl_proj(self.codebook(tokens)).repeat_interleave(FRAMES_PER_TOKEN, dim=1)
        inside = inside.repeat_interleave(FRAMES_PER_TOKEN, dim=1)
        x = self.c_pre(self.encoder_ssl(x, inside))
        x = x + self.cross_attention(x, text, text_inside) + self.ge_to512(timbre)[:, None]
        return self.proj(self.encoder2(self.c_post(x), inside))
