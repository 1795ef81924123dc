"""The layers through which a chunk of the flow sees the chunks before it.

Signals are [row, position, channels], where a row is one chunk. A stream's chunks are in
neighbouring rows, so streams of any lengths make one batch, with padding only where each ends.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.paged import paged_attention
from stretto.models.checkpoints.weights import fuse, in_conv_layout, rename

CHUNK_TOKENS, CHUNK_FRAMES = 25, 50
TOKEN_FRAMES = CHUNK_FRAMES // CHUNK_TOKENS
MOST_VOICE_TOKENS, MOST_SPEECH_TOKENS = 750, 1500  # 30 s and 60 s
MOST_CHUNKS = (MOST_VOICE_TOKENS + MOST_SPEECH_TOKENS) // CHUNK_TOKENS
MOST_FRAMES = MOST_CHUNKS * CHUNK_FRAMES


class Rows(NamedTuple):
    """The chunks of a call. Each field has an element for each, and all zeros is a blank row."""

    table: Tensor  # [row, chunk]: the addresses of its stream's pages
    chunks: Tensor  # its index in its stream
    horizons: Tensor  # how many of the stream's tokens it sees
    follows: Tensor  # 1 if the row above is the chunk before it
    kept: Tensor  # how many of its stream's pages are kept. In the rest, layers share their cells.
    reads: Tensor  # the row of `Tails` that it starts from, unless it follows
    writes: Tensor  # the row of `Tails` that it leaves its own in, or 0 for none


class Past:
    """What one pass of a network reads and leaves behind. Layers take their share of it in turn.

    In each row's pages, the keys and values of this pass start at `origins`, which is [row, kept
    or scratch page]. A row that does not follow the one above starts its convolutions from `tails`.
    """

    def __init__(self, rows: Rows, origins: Tensor, tails: Tensor) -> None:
        self.table, self.index, self.place = rows.table, rows.chunks, 0
        self.spans = {
            size: torch.column_stack([rows.chunks, horizons, rows.kept, origins])
            for size, horizons in [
                (CHUNK_TOKENS, rows.horizons),
                (CHUNK_FRAMES, rows.horizons * TOKEN_FRAMES),
            ]
        }
        self.follows = rows.follows.bool()[:, None]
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


class Conv(nn.Module):
    """A convolution without padding, whose weight is [outputs, taps, inputs of a group]."""

    def __init__(self, inputs: int, outputs: int, taps: int, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups
        self.weight = nn.Parameter(torch.empty(outputs, taps, inputs // groups))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        # Only the two-dimensional convolution has a channels-last path.
        image, kernel = (each[:, None].permute(0, 3, 1, 2) for each in (x, self.weight))
        return F.conv2d(image, kernel, self.bias, groups=self.groups)[:, :, 0].mT


class CausalConv(Conv):
    def __init__(self, inputs: int, outputs: int, taps: int, groups: int = 1) -> None:
        super().__init__(inputs, outputs, taps, groups)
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
        past.place += self.size
        return self.out(x.flatten(2))


def page_size(network: nn.Module, kept: bool) -> int:
    """The elements of a page that one pass takes."""
    sizes = [layer.size for layer in network.modules() if isinstance(layer, Attention)]
    return sum(sizes) if kept else max(sizes, default=0)


def tail_size(network: nn.Module) -> int:
    return sum(layer.size for layer in network.modules() if isinstance(layer, Tail))


def converted(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """Renamed, with q, k and v as one layer, and convolutions in our layout."""
    return fuse(in_conv_layout(rename(weights, names)), ("q", "k", "v"), "qkv")
