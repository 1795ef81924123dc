"""The scheduler's records: a job for each request, and its segments in flight."""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stretto.engine.pace import Pace
from stretto.models.contract import Audio, Chunk, Prompt, Spec
from stretto.models.request import Sampling

SEGMENTS_IN_FLIGHT = 3  # prepared and not yet spoken, for each job
BUFFER_SECONDS = 20.0  # a job with this much audio unread starts no new segment


class Pool:
    """A free list. The latest returned is lent first, which keeps the memory in use small."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free = list(reversed(range(size)))

    def take(self, count: int) -> list[int]:
        return [self.free.pop() for _ in range(count)]


@dataclass(eq=False)
class Lane:
    """One model, as the scheduler sees it."""

    name: str
    spec: Spec
    rows: Pool  # of the cache, shared by the models of one shape
    slots: Pool  # of the vocoder
    decoding: list[Segment] = field(default_factory=list)  # the active batch
    pace: Pace = field(default_factory=Pace)


@dataclass(eq=False)
class Segment:
    """Waits, then holds cache rows until its last token and a vocoder slot until its last chunk."""

    job: Job
    prompt: Prompt
    key: int  # for the noise generator
    tokens: NDArray[np.int64]  # [limit, codes], filled up to `drawn`
    rows: list[int] = field(default_factory=list)
    slot: int | None = None
    drawn: int = 0
    voiced: int = 0  # tokens given to the vocoder
    chunks: int = 0

    @property
    def seated(self) -> bool:
        return self.slot is not None

    @property
    def chunk_tokens(self) -> int:
        cadence = self.prompt.cadence
        return cadence.size(self.chunks) if self.job.streamed else cadence.longest

    @property
    def positions(self) -> int:
        return sum(span.length for span in self.prompt.spans)

    @property
    def prefill_cost(self) -> float:
        return self.job.lane.pace.prefill.each * self.positions

    @property
    def chunk_cost(self) -> float:
        seconds = self.chunk_tokens * self.prompt.cadence.token_seconds
        return self.job.lane.pace.vocoder.each * seconds

    @property
    def steps_to_chunk(self) -> int:
        """How many more tokens the next chunk waits for, as far as can be known.

        A chunk waits for one token past its end, or for the segment to stop. That way it is known
        to be the last or not, and boundaries depend on token positions alone.
        """
        if self.seated and not self.rows:
            return 0
        if not self.job.streamed:
            return len(self.tokens) - self.drawn
        return max(0, self.voiced + self.chunk_tokens + 1 - self.drawn)

    def next_chunk(self) -> Chunk:
        assert self.slot is not None
        stop = min(self.voiced + self.chunk_tokens, self.drawn)
        return Chunk(
            slot=self.slot,
            prompt=self.prompt,
            tokens=self.tokens[: stop if self.job.streamed else self.drawn],
            start=self.voiced,
            stop=stop,
            last=stop == self.drawn,
            key=self.key,
            noise_scale=self.job.sampling.noise_scale,
        )


@dataclass(eq=False)
class Job:
    """One request. Times are on the scheduler's clock."""

    lane: Lane
    sampling: Sampling
    streamed: bool
    may_reach_limit: bool = True  # false if a segment that long has run away
    segments: deque[Segment] = field(default_factory=deque)
    prepared: bool = False  # no more segments will come
    ended: bool = False
    error: BaseException | None = None

    served_at: float = 0.0  # when it arrived, or was last given audio
    read_at: float = 0.0
    dry_at: float | None = None  # when a listener will have heard all the audio so far
    unread: deque[Audio] = field(default_factory=deque)
    unread_samples: int = 0

    has_news: asyncio.Event = field(default_factory=asyncio.Event)  # audio, or the end
    has_room: asyncio.Event = field(default_factory=asyncio.Event)  # for another segment

    @property
    def unread_seconds(self) -> float:
        return self.unread_samples / self.lane.spec.sample_rate

    @property
    def starting(self) -> bool:
        return self.streamed and self.dry_at is None

    @property
    def held_back(self) -> bool:
        return self.unread_seconds >= BUFFER_SECONDS

    def add(self, prompt: Prompt, key: int) -> None:
        spec = self.lane.spec
        room = spec.cache.columns - max(span.length for span in prompt.spans)
        tokens = np.empty((min(self.sampling.max_new_tokens, room), spec.codes), dtype=np.int64)
        self.segments.append(Segment(self, prompt, key, tokens))

    def deliver(self, audio: Audio, now: float) -> None:
        self.served_at = now
        if not len(audio):
            return
        if not self.unread:
            self.read_at = now
        if self.streamed:
            self.dry_at = max(self.dry_at or now, now) + len(audio) / self.lane.spec.sample_rate
        self.unread.append(audio)
        self.unread_samples += len(audio)
        self.has_news.set()

    def read(self, now: float) -> Audio:
        if self.dry_at is not None:  # a reader who paused has all of this still to hear
            self.dry_at = max(self.dry_at, now + self.unread_seconds)
        audio = self.unread.popleft()
        self.unread_samples -= len(audio)
        self.read_at = now
        return audio
