"""BigVGAN's activation: a Snake at twice the signal's rate, between two low-pass filters.

Signals are [positions, channels], end to end, with spare positions between them. The filters see
each signal's ends repeated into those.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.layers.vits_weights import Checkpoint, widened

FILTER_TAPS = 12
# How far the filters reach on each side: upsampling in inputs, and downsampling in doubled ones.
UP_REACH, DOWN_REACH = 3, 5
MOST_TILE = 16  # positions that one matrix product filters


class Ends(NamedTuple):
    """The positions just outside each signal, and the end of the signal that each repeats."""

    outside: Tensor
    ends: Tensor

    @classmethod
    def of(cls, firsts: Tensor, lengths: Tensor, reach: int) -> Ends:
        """An empty signal names position 0, which must be unused."""
        away, lasts = torch.arange(1, reach + 1, device=firsts.device), firsts + lengths - 1
        outside = torch.stack([firsts[:, None] - away, lasts[:, None] + away])
        ends, real = torch.stack([firsts, lasts])[..., None].expand_as(outside), lengths > 0
        return cls((outside * real[:, None]).flatten(), (ends * real[:, None]).flatten())

    def repeat(self, x: Tensor) -> Tensor:
        return x.index_copy_(0, self.outside, x.index_select(0, self.ends))


class Snake(nn.Module):
    """Upsamples by 2, applies `x + sin(alpha * x)² / beta`, and downsamples.

    Each filter is a banded matrix, which is multiplied by overlapping tiles of the signal.
    """

    def __init__(self, width: int, rate: int) -> None:
        super().__init__()
        self.tile = tile = math.gcd(rate, MOST_TILE)  # so that a tile lies within one frame
        self.alpha, self.gain = (nn.Parameter(torch.empty(width)) for _ in range(2))
        self.up = nn.Parameter(torch.empty(2 * tile, tile + 2 * UP_REACH))
        self.down = nn.Parameter(torch.empty(tile, 2 * tile + 2 * DOWN_REACH))

    def ends(self, firsts: Tensor, lengths: Tensor) -> tuple[Ends, Ends]:
        """For `forward`, of signals at these positions."""
        firsts = firsts + self.tile
        doubled = Ends.of(2 * firsts, 2 * lengths, DOWN_REACH)
        return Ends.of(firsts + UP_REACH, lengths, UP_REACH), doubled

    def forward(self, x: Tensor, ends: tuple[Ends, Ends]) -> Tensor:
        margin, cut = self.tile + UP_REACH, 2 * self.tile - DOWN_REACH
        z = _filter(self.up, ends[0].repeat(F.pad(x, (0, 0, margin, margin))), self.tile)
        z.addcmul_((z * self.alpha).sin_().square_(), self.gain)
        return _filter(self.down, ends[1].repeat(z)[cut:-cut], 2 * self.tile)


def snake_tensors(checkpoint: Checkpoint, name: str, width: int, rate: int) -> dict[str, Tensor]:
    """A `Snake`'s parameters, from the published activation of this name."""
    alpha, beta = (checkpoint.take(f"{name}.act.{part}", width).exp() for part in ("alpha", "beta"))
    up, down = (
        checkpoint.take(f"{name}.{part}.filter", 1, 1, FILTER_TAPS)
        for part in ("upsample", "downsample.lowpass")
    )
    # Filtering the rows of an identity matrix gives the filter's own matrix.
    tile, trim = math.gcd(rate, MOST_TILE), 2 * UP_REACH + DOWN_REACH
    doubled = F.conv_transpose1d(torch.eye(tile + 2 * UP_REACH)[:, None], 2 * up, stride=2)
    halved = F.conv1d(torch.eye(2 * tile + 2 * DOWN_REACH)[:, None], down, stride=2)
    return {
        "alpha": widened(alpha, 0),
        "gain": widened(1 / (beta + 1e-9), 0),
        "up": doubled[:, 0, trim:-trim].T.contiguous(),
        "down": halved[:, 0].T.contiguous(),
    }


def _filter(matrix: Tensor, x: Tensor, stride: int) -> Tensor:
    tiles = x.unfold(0, matrix.shape[1], stride).mT
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles).flatten(0, 1)
