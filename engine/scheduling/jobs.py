"""The scheduler's records: a job for each request, and its segments in flight."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.engine.scheduling.pace import Pace
from stretto.engine.scheduling.roster import Roster
from stretto.models.contract import Audio, Chunk, Filter, Prompt, Spec
from stretto.models.request import Sampling

SEGMENTS_IN_FLIGHT = 3  # prepared and not yet spoken, for each job
BUFFER_SECONDS = 20.0  # a job with this much audio unread starts no new segment
# A stream that had to queue starts on a busy device. So it gathers this share of its wait first.
LEAD_SHARE, LONGEST_LEAD_SECONDS = 0.25, 1.0
RESERVE = 8  # background work leaves one slot in this many to streams


class Timestamp(NamedTuple):
    """A segment: when it is heard, in seconds, and where it is in the text, in characters."""

    start: float
    end: float
    text_start: int
    text_end: int


class Pool:
    """A free list. The latest returned is lent first, which keeps the memory in use small."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free = list(reversed(range(size)))

    def take(self, count: int) -> list[int]:
        return [self.free.pop() for _ in range(count)]


@dataclass
class Allowance:
    """The bytes that the budget leaves for vocoder state that varies with the segment."""

    size: int = 0
    taken: int = 0

    def allows(self, more: int) -> bool:
        """A segment that is alone may always try."""
        return not more or not self.taken or self.taken + more <= self.size


class Lane:
    """One model, as the scheduler sees it."""

    def __init__(self, name: str, spec: Spec, rows: Pool, allowance: Allowance) -> None:
        self.name, self.spec, self.allowance = name, spec, allowance
        self.rows = rows  # of the cache, shared by the models of one shape
        self.slots = Pool(rows.size)  # of the vocoder
        self.roster = Roster(rows.size, rows.size, spec.sampling.max_new_tokens, spec.codes)
        self.pace = Pace()

    def has_seat(self, *, background: bool) -> bool:
        reserve = self.slots.size // RESERVE if background else 0
        return bool(self.rows.free) and len(self.slots.free) > reserve


@dataclass(eq=False)
class Segment:
    """Waits, then holds cache rows until its last token and a vocoder slot until its last chunk."""

    job: Job
    prompt: Prompt
    key: int  # for the noise generator
    retries: int = 0

    rows: list[int] = field(default_factory=list)
    slot: int | None = None
    part: Prompt | None = None  # what the next prefill would read: the prompt, or a later part
    read: int = 0  # positions prefilled
    joined: int = 0  # the roster's step count, less its tokens
    drawn: int | None = 0  # tokens; None while it is in the batch, where the roster counts them
    text_span: tuple[int, int] = (0, 0)
    voiced: int = 0  # tokens given to the vocoder
    chunks: int = 0
    held: list[Audio] = field(default_factory=list)  # audio that the guard has yet to pass
    sent: int = 0  # samples
    audible: bool = False
    filter: Filter | None = None

    def __post_init__(self) -> None:
        self.part = self.prompt

    @property
    def seated(self) -> bool:
        return self.slot is not None

    @property
    def ahead(self) -> bool:
        """Whether an earlier segment of its job has yet to be spoken."""
        return self is not self.job.segments[0]

    @property
    def parked(self) -> bool:
        """Whether it keeps its rows outside the batch, between two parts of its prompt."""
        return bool(self.rows) and self.drawn is not None

    @property
    def complete(self) -> bool:
        """Whether it has drawn its last token."""
        return self.seated and not self.rows

    @property
    def limit(self) -> int:
        """The most tokens that it may have."""
        job, prompt = self.job, self.prompt
        room = job.lane.spec.cache.columns - self.read
        plausible = prompt.most_tokens if job.guarded and prompt.most_tokens else room
        return min(job.sampling.max_new_tokens, room, plausible)

    @property
    def tokens(self) -> NDArray[np.int64]:
        """[drawn so far, codes], once it is seated."""
        roster = self.job.lane.roster
        drawn = roster.steps - self.joined if self.drawn is None else self.drawn
        return roster.tokens[self.slot, :drawn]

    @property
    def positions(self) -> int:
        """Those that are waiting to be prefilled."""
        return sum(span.length for span in self.part.spans) if self.part else 0

    @property
    def chunk_tokens(self) -> int:
        sizes = self.prompt.cadence.sizes
        return sizes[min(self.chunks, len(sizes) - 1)] if self.job.streamed else max(sizes)

    @property
    def tokens_needed(self) -> int:
        """How many tokens the next chunk waits for, unless the segment ends sooner.

        A chunk waits for one token past its end. That way it is known to be the last or not, and
        boundaries depend on token positions alone.
        """
        piecemeal = self.job.streamed or self.prompt.cadence.piecemeal
        return self.voiced + self.chunk_tokens + 1 if piecemeal else self.limit

    def next_chunk(self) -> Chunk:
        assert self.slot is not None
        tokens = self.tokens
        stop = min(self.voiced + self.chunk_tokens, len(tokens))
        return Chunk(
            slot=self.slot,
            prompt=self.prompt,
            # A copy, as a cancellation can give the slot to another while this is on the device.
            tokens=(tokens[:stop] if self.job.streamed else tokens).copy(),
            start=self.voiced,
            stop=stop,
            last=self.complete and stop == len(tokens),
            key=self.key,
            noise_scale=self.job.sampling.noise_scale,
        )


@dataclass(eq=False)
class Job:
    """One request. Times are on the scheduler's clock."""

    lane: Lane
    sampling: Sampling
    streamed: bool
    guarded: bool = False
    segments: deque[Segment] = field(default_factory=deque)  # the seated ones come first
    prepared: bool = False  # no more segments will come
    ended: bool = False
    error: BaseException | None = None

    queued_seconds: float | None = None  # known once it has started
    served_at: float = 0.0  # when it arrived, or was last given audio
    read_at: float = 0.0
    dry_at: float | None = None  # when a listener will have heard all the audio so far
    unread: deque[tuple[Audio, Timestamp | None]] = field(default_factory=deque)
    unread_samples: int = 0
    made_samples: int = 0
    events: Counter[str] = field(default_factory=Counter)  # stalls, and what the guard found

    has_news: asyncio.Event = field(default_factory=asyncio.Event)  # audio, or the end
    has_room: asyncio.Event = field(default_factory=asyncio.Event)  # for another segment

    @property
    def unread_seconds(self) -> float:
        return self.unread_samples / self.lane.spec.sample_rate

    @property
    def held_back(self) -> bool:
        return self.unread_seconds >= BUFFER_SECONDS

    def is_gathering(self, held: list[Audio]) -> bool:
        """Whether it is too soon to start a listener on this audio."""
        if not self.streamed or self.made_samples:
            return False
        lead = min(LEAD_SHARE * (self.queued_seconds or 0), LONGEST_LEAD_SECONDS)
        return sum(map(len, held)) < lead * self.lane.spec.sample_rate

    async def drained_to(self, segments: int) -> None:
        while len(self.segments) > segments:
            self.has_room.clear()
            await self.has_room.wait()

    def deliver(self, segment: Segment, audio: Audio, now: float, *, last: bool) -> None:
        rate, timestamp = self.lane.spec.sample_rate, None
        segment.sent += len(audio)
        if last:
            end = self.made_samples + len(audio)
            timestamp = Timestamp((end - segment.sent) / rate, end / rate, *segment.text_span)
            audio = np.concatenate([audio, np.zeros(segment.prompt.pause_samples, audio.dtype)])
        elif not len(audio):
            return
        if not self.unread:
            self.read_at = now
        if self.streamed:
            if self.dry_at is not None and self.dry_at < now:
                self.events["stall"] += 1
            self.dry_at = max(self.dry_at or now, now) + len(audio) / rate
        self.unread.append((audio, timestamp))
        self.unread_samples += len(audio)
        self.made_samples += len(audio)
        self.has_news.set()

    def read(self, now: float) -> tuple[Audio, Timestamp | None]:
        if self.dry_at is not None:  # a reader who paused has all of this still to hear
            self.dry_at = max(self.dry_at, now + self.unread_seconds)
        self.unread_samples -= len(self.unread[0][0])
        self.read_at = now
        return self.unread.popleft()
