"""Decides what the device does next. It holds no tensors and reads time from the clock it is given.

Streams about to run dry come first, then first chunks, then the rest. *Background* work is what
nobody is listening for yet: unstreamed jobs, and segments decoded ahead of their turn.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np

from stretto.engine.deadlines import listeners, spare_seconds, streams_to_spare
from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.jobs import Job, Lane, Segment
from stretto.engine.plans import Admission, Outcome, Plan, Prefill, Step, Vocode

BATCH_SECONDS = 0.05  # a prefill or vocoder batch stops growing at this cost
COMFORT_SECONDS = 2.0  # a stream with this much slack takes turns with background work
PATIENCE_SECONDS = 0.25  # background work gets a turn this often, however many streams arrive
READER_TIMEOUT_SECONDS = 600.0
START_CHUNKS = 3  # a new stream needs this many in quick succession, so it waits for time for all
RESERVE = 8  # background work leaves one slot in this many to streams


class Scheduler:
    def __init__(self, max_queue: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.max_queue = max_queue
        self.clock = clock
        # Ordered sets. A job runs from its first prefill to its end.
        self.waiting: dict[Job, None] = {}
        self.running: dict[Job, None] = {}
        self._background_at = clock()

    def submit(self, job: Job) -> None:
        """Queue a job, or refuse it. Those that can start at once do not count as queued."""
        if len(self.waiting) >= self.max_queue + len(job.lane.slots.free):
            raise OverloadedError(f"The queue is full: {len(self.waiting)} requests are waiting.")
        job.served_at = self.clock()
        self.waiting[job] = None

    def end(self, job: Job, error: BaseException | None = None) -> None:
        """The one way out, whether the job finished, failed, timed out or was cancelled."""
        if job.ended:
            return
        job.ended, job.error = True, error
        self.waiting.pop(job, None)
        self.running.pop(job, None)
        while job.segments:
            self._release(job.segments.popleft())
        job.has_news.set()
        job.has_room.set()

    def close_input(self, job: Job) -> None:
        """No more segments will come."""
        job.prepared = True
        if not job.segments:
            self.end(job)

    def plan(self) -> Plan | None:
        """The next piece of work, or None if there is nothing to do."""
        now = self.clock()
        for job in [job for job in self.running if job.held_back]:
            if now - job.read_at > READER_TIMEOUT_SECONDS:
                self.end(job, SynthesisError("The client stopped reading."))
        deadlines = listeners(self.running)
        spare, most_urgent = spare_seconds(deadlines, now), deadlines[0][1] if deadlines else None
        starved = now - self._background_at > PATIENCE_SECONDS
        return self._prefill(now, spare, starved, most_urgent) or self._advance(now, spare, starved)

    def _prefill(
        self, now: float, spare: float, starved: bool, most_urgent: Segment | None
    ) -> Prefill | None:
        """Seat the first segment that has a claim, and those of its model that fit with it."""
        seated: list[Segment] = []
        full: set[Lane] = set()  # nobody overtakes a segment that is waiting for seats
        cost = 0.0
        for segment in self._claims(now, starved):
            job, lane = segment.job, segment.job.lane
            if segment.seated or lane in full or (seated and lane is not seated[0].job.lane):
                continue
            ahead = segment is not job.segments[0]
            reserve = lane.slots.size // RESERVE if ahead or not job.streamed else 0
            if len(lane.slots.free) <= reserve:
                continue
            if len(lane.rows.free) < len(segment.prompt.spans):
                full.add(lane)
                continue
            cost += segment.prefill_cost
            needed = segment is most_urgent or (seated and job.dry_at is not None and not ahead)
            if (seated and cost > BATCH_SECONDS) or (cost > spare and not needed):
                break
            segment.rows = lane.rows.take(len(segment.prompt.spans))
            [segment.slot] = lane.slots.take(1)
            seated.append(segment)
        if not seated:
            return None

        lane = seated[0].job.lane
        admissions = [Admission(s.prompt, tuple(s.rows), s.job.sampling, s.key) for s in seated]
        plan = Prefill(lane, seated, admissions, alone=not lane.decoding)
        lane.decoding += seated
        for segment in seated:
            self.waiting.pop(segment.job, None)
            self.running[segment.job] = None
        return plan

    def _claims(self, now: float, starved: bool) -> Iterator[Segment]:
        """The segments that could be seated, the strongest claim first."""
        running = [job for job in self.running if job.segments and not job.held_back]
        due = [job for job in running if not job.segments[0].seated]
        unstreamed = sorted(
            (job for job in chain(due, self.waiting) if job.segments and not job.streamed),
            key=lambda job: job.served_at,
        )
        for job in sorted((job for job in due if job.streamed), key=lambda job: job.dry_at or now):
            yield job.segments[0]
        if starved and unstreamed and all(j.streamed or j in due for j in running):
            yield unstreamed[0].segments[0]

        places: dict[Lane, int] = {}
        for job in self.waiting:
            if job.streamed and job.segments:
                if job.lane not in places:
                    places[job.lane] = streams_to_spare(self.running, job.lane, now)
                if places[job.lane] > 0:
                    places[job.lane] -= 1
                    yield job.segments[0]

        if not any(job.starting for job in running):
            yield from (job.segments[0] for job in unstreamed)
            for job in running:
                yield from (later for before, later in pairwise(job.segments) if before.seated)

    def _advance(self, now: float, spare: float, starved: bool) -> Step | Vocode | None:
        """Give the most urgent job what it lacks: tokens, or else audio. Others ride along."""

        def urgency(job: Job, pressed: bool = False) -> tuple[int, float]:
            if job.dry_at is not None and pressed:
                return 0, job.dry_at
            if not job.streamed:
                return 1 if starved else 4, job.served_at
            if job.dry_at is None:
                return 2, job.served_at
            return (3, job.dry_at) if job.dry_at < now + COMFORT_SECONDS else (4, job.served_at)

        ready = (job for job in self.running if job.segments and job.segments[0].seated)
        queue = [job.segments[0] for job in sorted(ready, key=urgency)]
        if not queue:
            return None
        if queue[0].chunk_cost * (START_CHUNKS if queue[0].job.starting else 1) > spare:
            queue.sort(key=lambda segment: urgency(segment.job, pressed=True))
        lane = queue[0].job.lane
        if queue[0].steps_to_chunk:
            rows = [row for segment in lane.decoding for row in segment.rows]
            return Step(lane, list(lane.decoding), rows)

        # A batch is delivered all at once, so it has to fit in the least slack.
        slacks = (s.job.dry_at - now for s in queue if s.job.dry_at is not None)
        budget = max(min(BATCH_SECONDS, min(slacks, default=1.0) / 2), BATCH_SECONDS / 5)
        batch: list[Segment] = []
        for segment in queue:
            if segment.job.lane is lane and not segment.steps_to_chunk:
                budget -= segment.chunk_cost
                if batch and budget < 0:
                    break
                batch.append(segment)
        return Vocode(lane, batch, [segment.next_chunk() for segment in batch])

    def record(self, plan: Plan, outcome: Outcome) -> None:
        """Take in what came of a plan. Jobs may have ended while it ran."""
        for index, error in outcome.failures.items():
            self.end(plan.segments[index].job, error)
        pace = plan.lane.pace
        if isinstance(plan, Prefill):
            pace.prefill.record(outcome.seconds, sum(s.positions for s in plan.segments))
        elif isinstance(plan, Step) and outcome.drawn is not None:
            pace.step.record(outcome.seconds, 1)
            self._record_tokens(plan.segments, outcome.drawn.tolist())
        elif isinstance(plan, Vocode):
            seconds = ((c.stop - c.start) * c.prompt.cadence.token_seconds for c in plan.chunks)
            pace.vocoder.record(outcome.seconds, sum(seconds))
            self._record_audio(plan, outcome)

    def _record_tokens(self, segments: list[Segment], drawn: list[list[int]]) -> None:
        place = 0
        for segment in segments:
            *codes, stopped = drawn[place]
            place += len(segment.prompt.spans)
            job = segment.job
            if job.ended:
                continue
            if not stopped:
                segment.tokens[segment.drawn] = codes
                segment.drawn += 1
                if segment.drawn < len(segment.tokens):
                    continue
            self._leave_batch(segment)
            if not segment.drawn:
                self.end(job, SynthesisError("The model made no speech for a part of the text."))
            elif not stopped and not job.may_reach_limit:
                self.end(
                    job, SynthesisError(f"The model had not stopped at {segment.drawn} tokens.")
                )

    def _record_audio(self, plan: Vocode, outcome: Outcome) -> None:
        now = self.clock()
        for index, audio in outcome.audio.items():
            segment, chunk = plan.segments[index], plan.chunks[index]
            job = segment.job
            if job.ended:
                continue
            if not job.streamed:
                self._background_at = now
            segment.voiced, segment.chunks = chunk.stop, segment.chunks + 1
            job.deliver(
                np.pad(audio, (0, chunk.prompt.pause_samples)) if chunk.last else audio, now
            )
            if chunk.last:
                spoken = segment.drawn * chunk.prompt.cadence.token_seconds
                plan.lane.pace.speech.record(spoken, segment.positions)
                self._release(job.segments.popleft())
                job.has_room.set()
                if job.prepared and not job.segments:
                    self.end(job)

    def _leave_batch(self, segment: Segment) -> None:
        if segment.rows:
            segment.job.lane.decoding.remove(segment)
            segment.job.lane.rows.free += segment.rows
            segment.rows = []

    def _release(self, segment: Segment) -> None:
        self._leave_batch(segment)
        if segment.slot is not None:
            segment.job.lane.slots.free.append(segment.slot)
            segment.slot = None
