"""What one call of HiFT works on: runs of frames, end to end, each from a signal of its own.

A signal is what the network would take in one pass: in CosyVoice 3 a whole stream, and in
CosyVoice 2 one piece. It ends with a spare frame, for the layers' lag and the last spectrum.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from stretto.models.layers.packing import Layout, Packing


class Runs(NamedTuple):
    """The columns of a call's table, which has a row for each run. The units are frames."""

    sizes: Tensor
    starts: Tensor  # in the signal; a margin may begin before it
    lengths: Tensor  # of the signal, without the spare frame
    reads: Tensor  # the row of state to start from, or 0
    writes: Tensor  # the row of state to leave
    advances: Tensor  # from its start to that of the signal's next run
    origins: Tensor  # of the signal, in its stream
    mel_rows: Tensor
    known: Tensor  # frames in that row of the pool
    keys: Tensor  # for the noise generator


class Frames(NamedTuple):
    """The runs' frames, with as many more around each run as a part of the network needs."""

    packing: Packing
    zeros: Tensor  # [runs]: where frame 0 of each signal would be among these
    places: Tensor  # [frames]: in the signal
    lengths: Tensor  # [frames]: of the signal

    @classmethod
    def of(cls, runs: Runs, total: int, before: int = 0, after: int = 0) -> Frames:
        extra = before + after
        packing = Packing.of(runs.sizes + extra, total + extra * len(runs.sizes))
        zeros, owners = packing.firsts - runs.starts + before, packing.owners
        places = torch.arange(len(owners), device=owners.device) - zeros[owners]
        return cls(packing, zeros, places, runs.lengths[owners])

    @property
    def owners(self) -> Tensor:
        return self.packing.owners

    def outside(self) -> Tensor:
        """[frames, 1]: true before a signal's start and past its end."""
        return ((self.places < 0) | (self.places >= self.lengths))[:, None]

    def among(self, wider: Frames) -> Tensor:
        """The index of each frame in a packing with more around each run."""
        return wider.zeros[self.owners] + self.places

    def layout(self, runs: Runs, tails: Tensor) -> Layout:
        facts = torch.stack([runs.starts, runs.lengths, runs.reads, runs.writes], 1)
        return Layout.streamed(self.packing, facts, tails)


def neighbourhoods(x: Tensor, taps: int) -> Tensor:
    """Each `taps` consecutive rows of [frames, channels] as one row. It is a view."""
    return x.flatten().unfold(0, taps * x.shape[1], x.shape[1])
