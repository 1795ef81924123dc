"""What the flow keeps: each stream's solved chunks, and those of the voices heard last."""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass
from weakref import WeakValueDictionary

from torch import Tensor


@dataclass(frozen=True, eq=False)
class FlowVoice:
    """Best kept on the host. Streams share a voice's chunks if they have the very same object."""

    tokens: Tensor  # [n]
    mel: Tensor  # [2 * n, bands]
    speaker: Tensor  # [192]


@dataclass(frozen=True, eq=False)
class Solved:
    """The first chunks of a stream. Nothing in it changes, so any number can go on from it."""

    pages: tuple[Tensor, ...]  # one for each chunk: the keys and values of every pass
    encoder_tails: Tensor  # [size]
    estimator_tails: Tensor  # [step, branch, size]


@dataclass(eq=False)
class FlowState:
    """One stream. Its fields are only ever replaced, so `copy.copy` takes a snapshot."""

    voice: FlowVoice
    opening: Solved | None = None  # the voice's own chunks: held so that others can find them
    solved: Solved | None = None
    ended: bool = False


class Openings:
    """Each voice's solved chunks, for as long as a stream has them or they are recent."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[FlowVoice, Solved] = WeakValueDictionary()
        self._recent: OrderedDict[FlowVoice, Solved] = OrderedDict()
        self._lock = threading.Lock()  # engines can share a model

    def find(self, voice: FlowVoice) -> Solved | None:
        with self._lock:
            return self._alive.get(voice)

    def keep(self, voice: FlowVoice, opening: Solved, most_chunks: int) -> None:
        with self._lock:
            self._alive[voice] = opening
            if 0 < len(opening.pages) <= most_chunks:
                self._recent[voice] = opening
                self._recent.move_to_end(voice)
            while sum(len(kept.pages) for kept in self._recent.values()) > most_chunks:
                self._recent.popitem(last=False)
