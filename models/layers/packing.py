"""Sequences of any lengths, end to end in one array, and the history of those that are streamed."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stretto.models.program import Ints, Program

UNENDED = 2**20  # the length, in frames, of a signal whose end has not come


def ranges(firsts: Ints, sizes: Ints) -> Ints:
    """`arange(first, first + size)` for each pair, end to end. For the host."""
    return np.arange(sizes.sum()) + (firsts - (sizes.cumsum() - sizes)).repeat(sizes)


class Packing(NamedTuple):
    """Where sequences lie among `total` positions, of which the last may be padding."""

    firsts: Tensor  # [sequences]
    ends: Tensor
    owners: Tensor  # [total]: each position's sequence; padding names the last
    places: Tensor  # [total]: in that sequence; 0 for padding
    inside: Tensor  # [total]: false for padding

    @classmethod
    def of(cls, sizes: Tensor, total: int) -> Packing:
        ends, own = sizes.cumsum(0), torch.arange(total, device=sizes.device)
        firsts, inside = ends - sizes, own < ends[-1]
        owners = torch.searchsorted(ends, own, right=True).clamp_(max=len(sizes) - 1)
        return cls(firsts, ends, owners, (own - firsts[owners]) * inside, inside)


class Layout(NamedTuple):
    """What a `PackedConv` needs to know of a call's chunks."""

    owners: Tensor
    chunks: Tensor  # as `packed_conv` takes them
    tails: Tensor | None = None  # `Tails.data`

    @classmethod
    def streamed(cls, packing: Packing, facts: Tensor, tails: Tensor) -> Layout:
        """A row of `facts` is: place in the signal, the signal's length, and `Tails.rows`."""
        edges = torch.stack([packing.firsts, packing.ends], 1)
        return cls(packing.owners, torch.cat([edges, facts], 1), tails)

    @classmethod
    def whole(cls, packing: Packing) -> Layout:
        """Each chunk is a signal of its own, with zeros around it."""
        firsts, ends, zero = packing.firsts, packing.ends, torch.zeros_like(packing.ends)
        return cls(packing.owners, torch.stack([firsts, ends, zero, ends - firsts, zero, zero], 1))


class Tails:
    """The last inputs of a network's convolutions, for each slot.

    A slot has two rows. A chunk reads one and writes the other, and they swap when its program has
    run, so a failure leaves the slot as it was. Row 0 is zeros: signals start from it, and padding
    reads and writes it.
    """

    def __init__(self, slots: int, size: int, like: Tensor) -> None:
        self.data = like.new_empty(1 + 2 * slots, size)
        self.data[0] = 0
        self._banks = np.zeros(slots, np.int64)

    @staticmethod
    def slot_bytes(size: int, like: Tensor) -> int:
        return 2 * size * like.itemsize

    def rows(self, slots: Ints, opening: NDArray[np.bool_], program: Program) -> tuple[Ints, Ints]:
        """The rows that these slots' chunks read and write. Ask once for a slot in a program."""
        banks = self._banks[slots]
        program.commits.append(partial(self._banks.put, slots, 1 - banks))
        return np.where(opening, 0, 1 + 2 * slots + banks), 2 + 2 * slots - banks
