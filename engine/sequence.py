"""The scheduler's records: of each model, each request, and each segment in flight.

Only the scheduler writes them. Times are seconds on its clock.
"""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stretto.engine.alignment import Evidence
from stretto.engine.cells import Cells
from stretto.engine.costs import CostModel
from stretto.engine.table import Column, Record
from stretto.engine.word_times import Word, WordTimer
from stretto.kernels.cache import Ring
from stretto.models.contract import Audio, Filter, Prompt, Spec
from stretto.models.program import Ints
from stretto.models.request import Sampling
from stretto.models.text.markup import Parser

NONE = -1  # in place of a slot, or of a row's owner


class SegmentStatus(IntEnum):
    WAITING = 0  # for cache rows and a vocoder slot
    PREFILLING = 1  # a part of its prompt is on the device
    DECODING = 2  # it gets a token in every step of its model; chunks are vocoded meanwhile
    # Between two parts of its prompt, outside the batch. It has a `part` once the text has come,
    # and no rows or slot if it has been preempted.
    PAUSED = 3
    VOCODING = 4  # it has all its tokens, and has given its rows back
    FINISHED = 5
    ABORTED = 6


class Timestamp(NamedTuple):
    """A segment: when it is heard, in seconds, and where it is in the text, in characters."""

    start: float
    end: float
    text_start: int
    text_end: int


class Pool:
    """Cache rows or vocoder slots. The last freed is taken first, so little memory is touched."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free = list(reversed(range(size)))
        self.owners = np.full(size, NONE)  # the index of the segment that holds each

    def take(self, count: int, owner: int) -> list[int]:
        taken = [self.free.pop() for _ in range(count)]
        for each in taken:
            self.owners[each] = owner
        return taken

    def give_back(self, taken: list[int]) -> None:
        for each in taken:
            self.owners[each] = NONE
        self.free += taken


@dataclass(eq=False)
class StateMemory:
    """The bytes that the budget leaves for `Prompt.state_bytes`, shared by all models."""

    size: int = 0
    taken: int = 0
    holders: Counter[int] = field(default_factory=Counter)  # of each of `Prompt.shared_bytes`

    def fits(self, more: int) -> bool:
        """A segment that is alone may always try."""
        return not more or not self.taken or self.taken + more <= self.size


@dataclass(eq=False)
class ModelState:
    """One loaded model, as the scheduler sees it."""

    name: str
    spec: Spec
    rows: Pool  # of the KV cache, which the models of one shape share
    slots: Pool
    memory: StateMemory
    cells: Cells | None = None  # of that cache, unless all its rows are whole
    costs: CostModel = field(default_factory=CostModel)

    def __post_init__(self) -> None:
        # Each slot's tokens, and one more for the code that a segment stops on.
        most = self.spec.sampling.max_new_tokens + 1
        self.tokens: Ints = np.empty((self.slots.size, most, self.spec.codes), np.int64)


class RequestState(Record):
    """A request. If it is streamed, its audio is assumed to be played as it is read."""

    streamed = Column(bool)
    playing = Column(bool)  # it has had audio, and would hear a gap as a stall
    played_until = Column(float)  # when the audio that it has read will have been played
    unread_seconds = Column(float)
    served_at = Column(float)  # when it arrived, or was last served

    def __init__(
        self, model: ModelState, sampling: Sampling, *, streamed: bool, guarded: bool = False
    ) -> None:
        super().__init__()
        self.model, self.sampling, self.streamed, self.guarded = model, sampling, streamed, guarded
        self.segments: deque[Segment] = deque()  # in order; only the first is vocoded
        self.input_closed = self.ended = False
        self.error: BaseException | None = None
        self.queued_seconds: float | None = None  # known once it has started

        self.output: deque[tuple[Audio, Timestamp | None]] = deque()  # unread
        self.words: deque[Word] = deque()  # that end in that audio
        self.text: Parser | None = None  # leads from a prompt's span to the caller's text
        self.word_timer: WordTimer | None = None  # if it asks for words
        self.lead_samples = 0  # of silence before its first audio
        self.read_at = 0.0
        self.samples = 0  # made so far
        self.events: Counter[str] = Counter()  # stalls, and what the guard found
        self.output_changed = asyncio.Event()  # for its `AudioStream`
        self.progressed = asyncio.Event()  # for the input processor


class Segment(Record):
    """About a sentence of a request: the unit of batching, like a sequence in a text engine.

    It holds cache rows until its last token, and a vocoder slot until its last chunk.
    """

    status = Column(SegmentStatus)
    request_index = Column(int)
    model_index = Column(int)
    ahead = Column(bool)  # an earlier segment of its request is not yet finished
    slot = Column(int)
    first_row = Column(int)  # the one that its tokens come from

    # Prefill
    pending_positions = Column(int)  # of `part`
    draws = Column(bool)  # tokens follow the part that was prefilled last
    prefilled_in = Column(int)  # that plan's number
    paused_at = Column(float)

    # Decoding, in tokens
    generated = Column(int)
    steps_in_flight = Column(int)  # steps that are scheduled, and whose results have not come
    limit = Column(int)
    capacity = Column(float)  # of its rows; infinite if they reach its limit
    cramped = Column(bool)  # it has filled its rows, and sits out until there are wider ones

    # Vocoding, in tokens
    vocoded = Column(int)
    chunk_size = Column(int)  # of the next chunk
    chunk_context = Column(int)  # that chunk's further work
    passes_left = Column(int)  # of that chunk
    passes = Column(int)  # these two are its cadence's
    effort = Column(float)
    chunk_in_flight = Column(bool)
    incremental = Column(bool)  # chunks are vocoded as tokens come, and not only after the last
    token_seconds = Column(float)

    def __init__(self, request: RequestState, prompt: Prompt, key: int) -> None:
        super().__init__()
        self.request, self.prompt, self.key, self.retries = request, prompt, key, 0
        cadence = prompt.cadence
        self.slot, self.token_seconds = NONE, cadence.token_seconds
        self.incremental = (request.streamed and not cadence.whole) or cadence.piecemeal
        self.passes, self.effort = cadence.passes, cadence.effort
        self.rows: list[int] = []
        self.rings: list[Ring] = []  # of those rows, if they are not whole
        self.wider_rings: list[Ring] = []  # that its next step moves it to
        self.part: Prompt | None = None  # what the next prefill reads: the prompt, or a later part
        self.prefilled_positions = 0  # prefilled so far
        self.text_span, self.pause_samples = prompt.text_span, prompt.pause_samples
        self.evidence: Evidence | None = None  # of which word each token says
        self.chunks = 0  # vocoded so far
        self.filter: Filter | None = None
        self.unsent: list[Audio] = []  # vocoded, and not yet passed on
        self.sent = 0  # samples
        self.audible = False
        # After a preemption: its tokens, and how many of them already have their audio.
        self.saved_tokens: Ints | None = None
        self.revocode_until = 0

    def set_part(self, part: Prompt | None) -> None:
        self.part = part
        self.pending_positions = sum(span.length for span in part.spans) if part else 0

    def set_next_chunk(self) -> None:
        cadence = self.prompt.cadence
        streamed_size = cadence.sizes[min(self.chunks, len(cadence.sizes) - 1)]
        # A filter can magnify rounding errors, so its input is always cut in the same places.
        as_streamed = self.request.streamed or self.prompt.filter
        self.chunk_size = streamed_size if as_streamed else max(cadence.sizes)
        self.chunk_context = cadence.prompt_tokens + (0 if self.chunks else cadence.context)
        self.passes_left = cadence.passes

    @property
    def has_slot(self) -> bool:
        return self.slot != NONE

    @property
    def tokens(self) -> Ints:
        """[generated, codes]"""
        if self.saved_tokens is not None:
            return self.saved_tokens
        return self.request.model.tokens[self.slot, : self.generated]
