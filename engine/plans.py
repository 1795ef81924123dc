"""What the scheduler asks of the device worker, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.engine.jobs import Lane, Segment
from stretto.models.contract import Audio, Chunk, Prompt
from stretto.models.request import Sampling


class Admission(NamedTuple):
    prompt: Prompt
    rows: tuple[int, ...]  # one for each span
    sampling: Sampling
    key: int


@dataclass(frozen=True)
class Plan:
    """One piece of device work for one model.

    `segments` is the scheduler's record of whom it is for. The worker reads only the other fields,
    which a cancellation cannot change under it.
    """

    lane: Lane
    segments: list[Segment]


@dataclass(frozen=True)
class Prefill(Plan):
    admissions: list[Admission]
    alone: bool  # the active batch is empty


@dataclass(frozen=True)
class Step(Plan):
    rows: list[int]


@dataclass(frozen=True)
class Vocode(Plan):
    chunks: list[Chunk]


@dataclass
class Outcome:
    seconds: float = 0.0
    failures: dict[int, Exception] = field(default_factory=dict)  # by place in `Plan.segments`
    drawn: NDArray[np.int64] | None = None  # of a step: each row's codes, then whether it stopped
    audio: dict[int, Audio] = field(default_factory=dict)
