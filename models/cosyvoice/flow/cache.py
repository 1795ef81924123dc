"""A voice as the flow reads it, and the solved chunks of the voices heard last."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from stretto.kernels.paged import Page
from stretto.models.program import Array, Ints


@dataclass(frozen=True, eq=False)
class FlowVoice:
    """Streams share a voice's chunks if they have the very same object."""

    tokens: Ints  # [n]
    mel: Array  # [2 * n, bands]
    speaker: Array  # [192]

    @cached_property
    def features(self) -> Array:
        """For a `VoiceTable`: the unit speaker vector, in whole rows, and then the mel."""
        bands = self.mel.shape[1]
        unit = self.speaker / max(float(np.linalg.norm(self.speaker)), 1e-12)
        rows = np.pad(unit, (0, -len(unit) % bands)).reshape(-1, bands)
        return np.concatenate([rows, self.mel], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Opening:
    """The chunks of a voice that do not depend on what it goes on to say."""

    voice: FlowVoice
    pages: tuple[Page, ...]


class Openings:
    """Solved openings, for as long as a stream has them or they are recent.

    Each is listed under its voice's index in the `VoiceTable`, which also locates its tails.
    """

    def __init__(self, most_chunks: int) -> None:
        self._most_chunks = most_chunks
        self._alive: WeakValueDictionary[int, Opening] = WeakValueDictionary()
        self._recent: OrderedDict[int, Opening] = OrderedDict()
        self._by_voice: WeakValueDictionary[int, Opening] = WeakValueDictionary()  # by its `id`

    def of(self, voice: FlowVoice, new_pages: Callable[[], tuple[Page, ...]]) -> Opening:
        """One to solve. A voice that has lost its index keeps the pages that its streams hold."""
        opening = self._by_voice.get(id(voice)) or Opening(voice, new_pages())
        self._by_voice[id(voice)] = opening
        return opening

    def find(self, index: int) -> Opening | None:
        return self._alive.get(index)

    def forget(self, index: int) -> None:
        self._alive.pop(index, None)
        self._recent.pop(index, None)

    def keep(self, index: int, opening: Opening) -> None:
        self.forget(index)
        self._alive[index] = opening
        if len(opening.pages) <= self._most_chunks:
            self._recent[index] = opening
        while sum(len(kept.pages) for kept in self._recent.values()) > self._most_chunks:
            self._recent.popitem(last=False)
