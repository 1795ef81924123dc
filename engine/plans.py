"""What the scheduler asks of the device, and what comes back.

A plan's `segments` are the scheduler's note of whom it is for. The device's thread reads only the
other fields, which an abort cannot change under it.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from stretto.engine.alignment import Evidence
from stretto.engine.sequence import ModelState, Segment
from stretto.kernels.cache import Ring
from stretto.models.contract import Audio, Chunk, Prompt
from stretto.models.program import Ints
from stretto.models.request import Sampling


class Admission(NamedTuple):
    """A prompt, or a part of one, and where it goes in the cache."""

    prompt: Prompt
    rows: tuple[int, ...]  # one for each span
    sampling: Sampling
    key: int  # for the noise generator
    past: int = 0  # positions that a paused row already has
    generated: int = 0  # tokens so far
    rings: tuple[Ring, ...] = ()  # of the rows, unless the cache has whole ones


@dataclass(eq=False)
class Plan:
    model: ModelState
    number: int  # plans are counted as they are made
    background_share: float = 0.0  # of its work
    made_at: float = field(default_factory=time.monotonic, init=False)


@dataclass(eq=False)
class Prefill(Plan):
    segments: list[Segment] = field(default_factory=list)
    admissions: list[Admission] = field(default_factory=list)
    alone: bool = False  # the model has no row in its batch


@dataclass(eq=False, kw_only=True)
class Step(Plan):
    segment_indices: Ints
    rows: Ints
    steps: int  # the most to take; on a CPU, a new request cuts them short
    widened: dict[int, Ring] = field(default_factory=dict)  # rows that first move to a new ring


@dataclass(eq=False)
class Vocode(Plan):
    segments: list[Segment] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)


@dataclass(eq=False)
class Outcome:
    """Keys are places in the plan's `segments`."""

    seconds: float = 0.0
    failures: dict[int, Exception] = field(default_factory=dict)  # a step's is at 0
    tokens: Ints | None = None  # [steps, rows, the codes and then whether the row stopped]
    audio: dict[int, tuple[Audio, float]] = field(default_factory=dict)  # each with its peak
    evidence: dict[int, Evidence] = field(default_factory=dict)  # for word times
