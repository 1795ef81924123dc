"""What the scheduler asks of the device worker, and what comes back.

A plan's `segments` are the scheduler's record of whom it is for. The worker reads only the other
fields, which a cancellation cannot change under it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.engine.scheduling.jobs import Lane, Segment
from stretto.models.contract import Audio, Chunk, Prompt
from stretto.models.request import Sampling


class Admission(NamedTuple):
    prompt: Prompt
    rows: tuple[int, ...]  # one for each span
    sampling: Sampling
    key: int
    past: int = 0  # positions that a parked row already has
    drawn: int = 0  # tokens among those


class Prefill(NamedTuple):
    lane: Lane
    segments: list[Segment]
    admissions: list[Admission]
    alone: bool  # the active batch is empty


class Step(NamedTuple):
    lane: Lane
    rows: NDArray[np.int64]
    steps: int  # the most to take; news cuts them short


class Vocode(NamedTuple):
    lane: Lane
    segments: list[Segment]
    chunks: list[Chunk]


Plan = Prefill | Step | Vocode


@dataclass
class Outcome:
    seconds: float = 0.0
    failures: dict[int, Exception] = field(default_factory=dict)  # by segment; all of a step is 0
    drawn: NDArray[np.int64] | None = None  # [steps, rows, the codes and then whether it stopped]
    audio: dict[int, tuple[Audio, float]] = field(default_factory=dict)  # and its peak
