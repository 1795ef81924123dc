"""How the flow's windows lie in one call: end to end, each in whole tiles, with a gap after it.

Signals are [tile, position, channels]. A tile belongs to one window, so what depends on a window's
time broadcasts over it. A convolution of the whole signal never reaches across a gap.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from stretto.models.layers.dit import POSITION_TAPS
from stretto.models.layers.packing import Packing
from stretto.models.program import Ints

TILE, GAP = 16, POSITION_TAPS // 2
Sizes = TypeVar("Sizes", Tensor, Ints)


def tiled(sizes: Sizes) -> Sizes:
    """The positions that windows of these sizes take."""
    return (sizes + GAP + TILE - 1) // TILE * TILE * (sizes > 0)


class Tiles(NamedTuple):
    owners: Tensor  # [tile]: its window
    places: Tensor  # [tile, position]: in that window; 0 outside it
    inside: Tensor  # [tile, position]
    spans: Tensor  # with which each window attends to itself

    @classmethod
    def of(cls, sizes: Tensor, total: int) -> Tiles:
        room = tiled(sizes)
        packing = Packing.of(room, total)
        inside = packing.inside & (packing.places < sizes.index_select(0, packing.owners))
        places, spans = packing.places * inside, torch.stack([room, packing.firsts, sizes], 1)
        return cls(packing.owners[::TILE], places.view(-1, TILE), inside.view(-1, TILE), spans)

    def spread(self, values: Tensor) -> Tensor:
        """[window, ...] as [tile, 1, ...]"""
        return values.index_select(0, self.owners)[:, None]

    def masked(self, x: Tensor) -> Tensor:
        """With zeros outside the windows, whatever was there."""
        return x.where(self.inside[..., None], 0)

    def sums(self, x: Tensor) -> Tensor:
        """[window, channels]. It uses no atomic addition, so every run rounds alike."""
        windows = torch.arange(len(self.spans), device=x.device)[:, None, None]
        return self.masked(x).sum(1).where(self.owners[:, None] == windows, 0).sum(1)
