"""The scheduler's side of an active batch: whose rows are in it, and what they have drawn.

It is kept in arrays, so a step costs Python time only for the segments that end in it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from stretto.engine.scheduling.jobs import Segment

Integers = NDArray[np.int64]


class Roster:
    def __init__(self, rows: int, slots: int, most_tokens: int, codes: int) -> None:
        self.steps = 0  # taken so far
        self.segments: dict[int, Segment] = {}  # by their first row
        self.tokens = np.empty((slots, most_tokens + 1, codes), np.int64)  # and one for overshoot
        self._active = np.zeros(rows, bool)
        # For a segment's first row: its slot, `joined` and its limit. Else zeros.
        self._entries = np.zeros((rows, 3), np.int64)

    def rows(self) -> Integers:
        return np.flatnonzero(self._active)

    def steps_left(self) -> int:
        """Until the last of the segments is at its limit."""
        return int(self._entries[:, 1:].sum(axis=1).max()) - self.steps

    def join(self, segment: Segment) -> None:
        assert segment.slot is not None
        segment.joined, segment.drawn = self.steps - len(segment.tokens), None
        self.segments[segment.rows[0]] = segment
        self._active[segment.rows] = True
        self._entries[segment.rows[0]] = segment.slot, segment.joined, segment.limit

    def leave(self, segment: Segment) -> None:
        self.segments.pop(segment.rows[0], None)
        self._active[segment.rows] = False
        self._entries[segment.rows[0]] = 0

    def record(self, rows: Integers, drawn: Integers) -> list[tuple[Segment, Integers]]:
        """Store [steps, rows, codes and stop flag].

        Returns the segments that have stopped, each with the codes that it stopped on.
        """
        firsts = np.flatnonzero(self._entries[rows, 2])
        rows, drawn = rows[firsts], drawn[:, firsts]
        slots, joined, limits = self._entries[rows].T
        places = self.steps - joined + np.arange(len(drawn))[:, None]
        self.tokens[slots, np.minimum(places, limits)] = drawn[..., :-1]
        self.steps += len(drawn)

        lengths = np.where(drawn[..., -1], np.minimum(places, limits), limits).min(axis=0)
        stopped = []
        for index in np.flatnonzero(lengths <= self.steps - joined).tolist():
            segment = self.segments[rows[index]]
            segment.drawn = int(lengths[index])
            stopped.append((segment, self.tokens[segment.slot, segment.drawn]))
        return stopped
