"""The features of recent voices, on the device, so that a prompt needs only an index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, zeros


@dataclass(eq=False)
class _Entry:
    features: Array  # held, so that its `id` cannot pass to another voice
    index: int
    stored: bool = False


class VoiceTable:
    """`data[index]` has a voice's float32 [rows, width], and zeros after. Index 0 is all zeros.

    A voice is known by the identity of its array. An index holds until `indices` is next asked, so
    add the call that reads it before then. Calls run in order, so nothing has to be released.
    """

    def __init__(self, rows: int, width: int, like: Tensor, voices: int = MOST_ITEMS) -> None:
        self.data = like.new_empty(1 + voices, rows, width)
        self.data[0] = 0
        self.stage = Stage(
            self._store, [rows], lambda _: (zeros(1), zeros(rows, width, dtype=np.float32))
        )
        self._voices = voices
        self._entries: dict[int, _Entry] = {}  # by the array's `id`, the last used last

    def indices(self, voices: Sequence[Array | None], program: Program) -> Ints:
        """Each voice's index, or 0 for None. Adds a call to store each that is new."""
        distinct = {id(voice): voice for voice in voices if voice is not None}
        entries = self._entries
        if len(distinct) > self._voices:
            raise ValueError(f"{len(distinct)} voices do not fit a table of {self._voices}.")
        entries |= {key: entries.pop(key) for key in distinct if key in entries}
        indices = {id(None): 0}
        for key, voice in distinct.items():
            if (entry := entries.get(key)) is None:
                full = len(entries) == self._voices
                index = entries.pop(next(iter(entries))).index if full else 1 + len(entries)
                entry = entries[key] = _Entry(voice, index)
            indices[key] = entry.index
            if not entry.stored:
                program.add(self.stage, len(voice), np.array([entry.index]), voice)
                program.commits.append(partial(setattr, entry, "stored", True))
        return np.array([indices[id(voice)] for voice in voices])

    def _store(self, size: int, index: Tensor, features: Tensor) -> None:
        row = self.data.new_zeros(1, *self.data.shape[1:])
        row[0, :size] = features
        self.data.index_copy_(0, index, row)
