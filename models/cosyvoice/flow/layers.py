"""The layers through which a chunk of the flow sees the chunks before it.

Signals are [row, position, channels], where a row is one chunk. A stream's chunks are in
neighbouring rows, so streams of any lengths make one batch, with padding only where each ends.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from stretto.kernels.paged import paged_attention
from stretto.models.checkpoints.weights import fuse, rename
from stretto.models.layers.streaming import Conv, in_conv_layout

CHUNK_TOKENS, CHUNK_FRAMES = 25, 50
TOKEN_FRAMES = CHUNK_FRAMES // CHUNK_TOKENS
MOST_CHUNKS = 300  # in a stream, with its voice: the length of the noise that the flow starts from
MOST_FRAMES = MOST_CHUNKS * CHUNK_FRAMES


class Past:
    """What one pass of a network reads and leaves behind. Layers take their share of it in turn.

    `table` lists each row's pages, whose keys and values for this pass start at `origins`. A row of
    `facts` is (index in its stream, tokens it sees, whether it follows the row above). If it does
    not follow, its convolutions start from `tails`. Unless `kept`, all layers use the same cells.
    """

    def __init__(
        self, table: Tensor, facts: Tensor, origins: Tensor, tails: Tensor, kept: bool
    ) -> None:
        self.index, tokens, follows = facts.unbind(1)
        self.spans = {
            size: torch.stack([self.index, tokens * (size // CHUNK_TOKENS), origins], 1)
            for size in (CHUNK_TOKENS, CHUNK_FRAMES)
        }
        self.table, self.kept, self.place = table, kept, 0
        self.follows = follows.bool()[:, None]
        self.unread, self.written = tails, [tails[:, :0]]

    def positions(self, size: int) -> Tensor:
        return self.index[:, None] * size + torch.arange(size, device=self.index.device)

    def tails(self) -> Tensor:
        """What each row leaves for the convolutions of the chunk after it."""
        return torch.cat(self.written, 1)


class Tail(nn.Module):
    """Puts the positions that a causal convolution looks back on before each chunk."""

    def __init__(self, channels: int, taps: int) -> None:
        super().__init__()
        self.size = channels * (taps - 1)

    def forward(self, x: Tensor, past: Past) -> Tensor:
        own = x.flatten(1)[:, -self.size :]
        stored, past.unread = past.unread[:, : self.size], past.unread[:, self.size :]
        past.written.append(own)
        before = torch.where(past.follows, own.roll(1, 0), stored)
        return torch.cat([before.view(len(x), -1, x.shape[2]), x], 1)


class CausalConv(Conv):
    def __init__(self, inputs: int, outputs: int, taps: int) -> None:
        super().__init__(inputs, outputs, taps)
        self.tail = Tail(inputs, taps)

    def extend(self, x: Tensor, past: Past) -> Tensor:
        return self(self.tail(x, past))


class Attention(nn.Module):
    """Over a row's own chunk, and as much of the rest of its stream as it may see."""

    def __init__(
        self, width: int, heads: int, dim: int, positions: int = CHUNK_FRAMES, *, bias: bool = True
    ) -> None:
        super().__init__()
        self.heads, self.dim = heads, dim
        self.size = 2 * positions * heads * dim  # of its keys and values in a page
        self.qkv = nn.Linear(width, 3 * heads * dim, bias)
        self.out = nn.Linear(heads * dim, width)

    def project(self, x: Tensor) -> Tensor:
        """[row, position, query or key or value, head, dim]"""
        return self.qkv(x).unflatten(2, (3, self.heads, self.dim))

    def forward(
        self, qkv: Tensor, past: Past, probes: Tensor | None = None, marks: Tensor | None = None
    ) -> Tensor:
        q, k, v = qkv.unbind(2)
        x = paged_attention(q, k, v, past.table, past.spans[q.shape[1]], past.place, probes, marks)
        past.place += self.size if past.kept else 0
        return self.out(x.flatten(2))


def page_size(network: nn.Module, kept: bool) -> int:
    """The elements of a page that one pass takes."""
    sizes = [layer.size for layer in network.modules() if isinstance(layer, Attention)]
    return sum(sizes) if kept else max(sizes, default=0)


def tail_size(network: nn.Module) -> int:
    return sum(layer.size for layer in network.modules() if isinstance(layer, Tail))


def time_features(times: Tensor, width: int) -> Tensor:
    half = width // 2
    rates = torch.exp(torch.arange(half) * -(torch.tensor(10_000.0).log() / (half - 1)))
    angles = 1000 * times[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)


def converted(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """Renamed, with q, k and v as one layer, and convolutions in our layout."""
    return fuse(in_conv_layout(rename(weights, names)), ("q", "k", "v"), "qkv")
