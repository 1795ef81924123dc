"""SoVITS's `enc_p`: from semantic tokens, phones and a timbre to the prior of the flow.

It attends over all the frames it is given, so it cannot carry state: each chunk runs it afresh.
Everything is [positions, channels], with the sequences end to end.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from stretto.kernels.norm import add_layer_norm
from stretto.kernels.packed_attention import packed_attention
from stretto.models.checkpoints.weights import (
    fuse,
    in_conv_layout,
    load_weights,
    rename,
    tensor_in,
    under,
)
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits.checkpoint import CODEBOOK
from stretto.models.layers.packed_conv import Activation, PackedConv
from stretto.models.layers.packing import Layout, Packing

FRAMES_PER_TOKEN = 2
RELATIVE_REACH = 4  # offsets beyond this have no learned key or value
CROSS_HEADS = 4
NORM_EPS = 1e-5
RELU = Activation(slope=0.0)

# Parts of a published tensor's name, and ours.
PUBLISHED_NAMES = {"enc_p.": "", "mrte.": "", "cross_attention.conv_q": "cross_attention.query"}


class RelativeAttention(nn.Module):
    """Self-attention that adds a learned key and value for each of the nearest offsets."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.conv_o = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.emb_rel_k = nn.Parameter(torch.empty(1, 2 * RELATIVE_REACH + 1, width // heads))
        self.emb_rel_v = nn.Parameter(torch.empty(1, 2 * RELATIVE_REACH + 1, width // heads))

    def forward(self, x: Tensor, spans: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(1, (3, self.heads, -1)).unbind(1)
        attended = packed_attention(q, k, v, spans, self.emb_rel_k[0], self.emb_rel_v[0])
        return self.conv_o(attended.flatten(1))


class CrossAttention(nn.Module):
    """From frames to a text, whose keys and values `kv` has made beforehand."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.kv = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.conv_o = nn.Linear(width, width)

    def forward(self, x: Tensor, texts: Tensor, spans: Tensor) -> Tensor:
        return self.conv_o(self.heads(x, texts, spans).flatten(1))

    def heads(self, x: Tensor, texts: Tensor, spans: Tensor) -> Tensor:
        """[frames, heads, dim]"""
        q = self.query(x).unflatten(1, (CROSS_HEADS, -1))
        k, v = texts.unflatten(1, (2, CROSS_HEADS, -1)).unbind(1)
        return packed_attention(q, k, v, spans)


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int, taps: int) -> None:
        super().__init__()
        self.conv_1 = PackedConv(width, inner, taps, ahead=taps // 2)
        self.conv_2 = PackedConv(inner, width, taps, ahead=taps // 2)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.conv_2(self.conv_1(x, layout, RELU), layout)


class AddNorm(nn.Module):
    """The LayerNorm of a sum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.empty(width)), nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return add_layer_norm(x, residual, self.gamma, self.beta, NORM_EPS)


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, inner: int, taps: int) -> None:
        super().__init__()
        self.attn_layers = nn.ModuleList(RelativeAttention(width, heads) for _ in range(layers))
        self.norm_layers_1 = nn.ModuleList(AddNorm(width) for _ in range(layers))
        self.ffn_layers = nn.ModuleList(FeedForward(width, inner, taps) for _ in range(layers))
        self.norm_layers_2 = nn.ModuleList(AddNorm(width) for _ in range(layers))

    def forward(self, x: Tensor, spans: Tensor, layout: Layout) -> Tensor:
        layers = self.attn_layers, self.norm_layers_1, self.ffn_layers, self.norm_layers_2
        for attention, norm1, feed, norm2 in zip(*layers, strict=True):
            x = norm1(attention(x, spans), x)
            x = norm2(feed(x, layout), x)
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
        self.cross_attention = CrossAttention(cross)
        self.c_post = nn.Linear(cross, width)
        wide = shapes.get("ge_to512.weight")
        self.ge_to512 = nn.Linear(wide[1], cross) if wide else nn.Identity()
        self.encoder2 = Encoder(layers // 2, width, heads, inner, taps)
        self.text_width, self.prior_width = 2 * cross, shapes["proj.weight"][0]
        self.proj = nn.Linear(width, self.prior_width)

    @classmethod
    def load(cls, weights: Mapping[str, Tensor], heads: int) -> PriorEncoder:
        tensors = in_conv_layout(rename(under(weights, "enc_p.", "ge_to512."), PUBLISHED_NAMES))
        tensors = fuse(tensors, ["conv_q", "conv_k", "conv_v"], "qkv")
        tensors = fuse(tensors, ["conv_k", "conv_v"], "kv")
        tensors["codebook.weight"] = tensor_in(weights, CODEBOOK, -1, -1)
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        layers = len({name.split(".")[2] for name in under(tensors, "encoder_text.")})
        try:
            return load_weights(lambda: cls(shapes, layers, heads), tensors)
        except KeyError as error:
            raise LoadError(f"The checkpoint lacks the tensor {error.args[0]}.") from error

    def read(self, phones: Tensor, packing: Packing) -> Tensor:
        """The part that depends on the phones alone: each one's key and value, for `forward`."""
        x = self.encoder_text(
            self.text_embedding(phones), own_spans(packing), Layout.whole(packing)
        )
        return self.cross_attention.kv(self.text_pre(x))

    def frames(self, tokens: Tensor, spans: Tensor, layout: Layout) -> Tensor:
        """The part that depends on the tokens alone: what attends to the text."""
        x = self.ssl_proj(self.codebook(tokens)).repeat_interleave(FRAMES_PER_TOKEN, dim=0)
        return self.c_pre(self.encoder_ssl(x, spans, layout))

    def forward(
        self, tokens: Tensor, frames: Packing, texts: Tensor, text_spans: Tensor, timbres: Tensor
    ) -> Tensor:
        """[frames, mean and log std].

        For each sequence, `text_spans` has its first row in `texts` and how many it has there.
        """
        spans, layout = own_spans(frames), Layout.whole(frames)
        x = self.frames(tokens, spans, layout)
        x += self.cross_attention(x, texts, torch.cat([spans[:, :1], text_spans], 1))
        x += self.ge_to512(timbres).index_select(0, frames.owners)
        return self.proj(self.encoder2(self.c_post(x), spans, layout))


def own_spans(packing: Packing) -> Tensor:
    """The table with which each sequence attends to itself."""
    sizes = packing.ends - packing.firsts
    return torch.stack([sizes, packing.firsts, sizes], 1)
