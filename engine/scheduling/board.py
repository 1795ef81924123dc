"""A line of figures for each running job, so that planning is arithmetic on a few arrays."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.engine.scheduling.jobs import Job


class Line(NamedTuple):
    """Each field is a number, or an array of them with one for each job."""

    streamed: Any
    held_back: Any
    dry_at: Any  # infinite unless it is a listener
    served_at: Any
    # The rest is about its first segment, and zero while it has none.
    seated: Any = 0  # and not parked short of its next chunk
    chunk_seconds: Any = 0  # of audio
    positions: Any = 0  # still to prefill
    tokens_needed: Any = 0  # for the next chunk
    joined: Any = inf  # the step that its tokens are counted from
    token_rate: Any = 0  # for real time


def _line(job: Job) -> Line:
    figures = job.streamed, job.held_back, inf if job.dry_at is None else job.dry_at, job.served_at
    if not job.segments:
        return Line(*figures)
    segment = job.segments[0]
    short = segment.parked and len(segment.tokens) < segment.tokens_needed
    if short and not segment.part:  # it is waiting for its caller's text
        return Line(*figures)
    seconds, seated = segment.prompt.cadence.token_seconds, segment.seated and not short
    drawing = segment.drawn is None
    return Line(
        *figures,
        seated,
        segment.chunk_tokens * seconds,
        segment.positions,
        segment.tokens_needed - (segment.drawn or 0) if drawing or not seated else 0,
        segment.joined if drawing else inf,
        1 / seconds,
    )


class Board:
    """The running jobs of one model. Posting and erasing take the same time however many."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self._places: dict[Job, int] = {}
        self._table = np.empty((len(Line._fields), 16))

    @property
    def table(self) -> NDArray[np.float64]:
        return self._table[:, : len(self.jobs)]

    def post(self, job: Job) -> None:
        place = self._places.setdefault(job, len(self.jobs))
        if place == len(self.jobs):
            self.jobs.append(job)
            if place == self._table.shape[1]:
                self._table = np.tile(self._table, 2)
        self._table[:, place] = _line(job)

    def erase(self, job: Job) -> None:
        place, last = self._places.pop(job), self.jobs.pop()
        if last is not job:
            self.jobs[place], self._places[last] = last, place
            self._table[:, place] = self._table[:, len(self.jobs)]
