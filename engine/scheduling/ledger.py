"""Every change to a job: arriving, being seated, getting tokens and audio, and leaving."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.scheduling import guard
from stretto.engine.scheduling.board import Board
from stretto.engine.scheduling.claims import Claims
from stretto.engine.scheduling.jobs import Job, Lane, Segment, Timestamp
from stretto.engine.scheduling.plans import Admission, Outcome, Plan, Prefill, Step, Vocode
from stretto.kernels.noise import derive_key
from stretto.models.contract import Audio, Prompt

log = logging.getLogger(__name__)

READER_TIMEOUT_SECONDS = 600.0


class Ledger:
    """A job waits in `claims`, and runs, on its model's board, from its first seat to its end."""

    def __init__(self, max_queue: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.max_queue, self.clock = max_queue, clock
        self.claims = Claims()
        self.boards: dict[Lane, Board] = {}
        self.background_at = clock()  # when background work was last given audio
        self.batch_sizes = Counter[int]()  # steps, by their number of rows

    @property
    def running(self) -> list[Job]:
        return [job for board in self.boards.values() for job in board.jobs]

    def submit(self, job: Job) -> None:
        """Queue a job, or refuse it. Those that can start at once do not count as queued."""
        if (waiting := self.claims.waiting) >= self.max_queue + len(job.lane.slots.free):
            raise OverloadedError(f"The queue is full: {waiting} requests are waiting.")
        job.served_at = self.clock()
        self.claims.add(job)

    def add(self, job: Job, prompt: Prompt, key: int) -> None:
        job.segments.append(Segment(job, prompt, key))
        self.post(job)

    def close_input(self, job: Job) -> None:
        """No more segments will come."""
        job.prepared = True
        if not job.segments:
            self.end(job)

    def seat(self, segment: Segment) -> Admission:
        """Set a segment's next part to be prefilled. The caller posts the job afterwards."""
        job, lane, part = segment.job, segment.job.lane, segment.part
        assert part is not None
        if job.queued_seconds is None:
            job.queued_seconds = self.clock() - job.served_at
        if not segment.seated:
            segment.rows = lane.rows.take(len(part.spans))
            [segment.slot] = lane.slots.take(1)
            lane.allowance.taken += part.state_bytes
        drawn = len(segment.tokens)
        past, segment.part, segment.text_span = segment.read + drawn, None, part.text_span
        segment.read += max(span.length for span in part.spans)
        if part.draws:
            lane.roster.join(segment)
        return Admission(part, tuple(segment.rows), job.sampling, segment.key, past, drawn)

    def post(self, job: Job) -> None:
        """Make a change to a running job, or to its text, known to the planner."""
        if job.queued_seconds is None or job.ended:
            return
        if job.segments and (first := job.segments[0]).parked and not first.part:
            assert first.prompt.sequel is not None
            first.part = first.prompt.sequel.take(first.tokens)
            room = job.lane.spec.cache.columns - first.read - len(first.tokens)
            if first.positions and first.positions >= room:
                self.end(job, SynthesisError("A segment has outgrown its row of the cache."))
                return
        if job.lane not in self.boards:
            self.boards[job.lane] = Board()
        self.boards[job.lane].post(job)
        self.claims.update(job)

    def record(self, plan: Plan, outcome: Outcome) -> None:
        """Take in what came of a plan. Jobs may have ended while it ran."""
        if isinstance(plan, Step):
            return self._record_tokens(plan, outcome)
        for index, error in outcome.failures.items():
            self.end(plan.segments[index].job, error)
        if isinstance(plan, Prefill):
            for segment in plan.segments:
                if segment.parked and not segment.job.streamed:  # a part of a long prompt is a turn
                    self.background_at = segment.job.served_at = self.clock()
                    self.post(segment.job)
            positions = sum(span.length for each in plan.admissions for span in each.prompt.spans)
            return plan.lane.pace.prefill.record(outcome.seconds, positions)
        return self._record_audio(plan, outcome)

    def read(self, job: Job) -> tuple[Audio, Timestamp | None]:
        piece = job.read(self.clock())
        self.post(job)
        return piece

    def reject(self, segment: Segment, fault: str) -> None:
        """The guard has found a fault in a job's first segment: try it again, or end the job."""
        job = segment.job
        retry = job.guarded and not segment.sent and segment.retries < guard.RETRIES
        job.events[f"{fault}_{'retried' if retry else 'failed'}"] += 1
        verdict = "Trying again." if retry else "Giving up."
        log.warning("%r: %s %s", job.lane.name, guard.FAULTS[fault], verdict)
        if not retry:
            return self.end(job, SynthesisError(guard.FAULTS[fault]))
        segment.retries += 1
        segment.key = derive_key(segment.key, segment.retries)
        # Later segments start again too. Keeping their seats could leave this one without.
        for index, old in enumerate(list(job.segments)):
            self._release(old)
            if old.prompt.sequel:
                old.prompt.sequel.rewind()
            job.segments[index] = Segment(job, old.prompt, old.key, old.retries)
        return self.post(job)

    def end(self, job: Job, error: BaseException | None = None) -> None:
        """The one way out, whether the job finished, failed, timed out or was cancelled."""
        if job.ended:
            return
        job.ended, job.error = True, error
        self.claims.remove(job)
        if job.queued_seconds is not None:
            self.boards[job.lane].erase(job)
            if not self.boards[job.lane].jobs:
                del self.boards[job.lane]
        while job.segments:
            self._release(job.segments.popleft())
        job.has_news.set()
        job.has_room.set()

    def end_all(self, error: BaseException) -> None:
        for job in [*self.claims.new_streams, *self.claims.new_background, *self.running]:
            self.end(job, error)

    def end_idle_readers(self) -> None:
        now = self.clock()
        for job in self.running:
            if job.held_back and now - job.read_at > READER_TIMEOUT_SECONDS:
                self.end(job, SynthesisError("The client stopped reading."))

    def _record_tokens(self, plan: Step, outcome: Outcome) -> None:
        lane = plan.lane
        if outcome.drawn is None:  # no row can be trusted after half a step
            for segment in list(lane.roster.segments.values()):
                self.end(segment.job, outcome.failures[0])
            return
        lane.pace.step.record(outcome.seconds, len(outcome.drawn))
        self.batch_sizes[len(plan.rows)] += len(outcome.drawn)
        stopped = lane.roster.record(plan.rows, outcome.drawn)
        for segment, stop in stopped:
            sequel = segment.prompt.sequel
            if sequel and len(segment.tokens) < segment.limit and sequel.resumes_after(stop):
                lane.roster.leave(segment)
            else:
                self._leave_batch(segment)
        for segment, _ in stopped:  # only now, as a job may have several among them
            self.post(segment.job)

    def _record_audio(self, plan: Vocode, outcome: Outcome) -> None:
        now, pace = self.clock(), plan.lane.pace
        seconds = ((c.stop - c.start) * c.prompt.cadence.token_seconds for c in plan.chunks)
        pace.vocoder.record(outcome.seconds, sum(seconds))
        for index, (audio, peak) in outcome.audio.items():
            segment, chunk = plan.segments[index], plan.chunks[index]
            job = segment.job
            if job.ended:
                continue
            if fault := guard.fault_in_audio(segment, chunk, peak):
                self.reject(segment, fault)
                continue
            if job.made_samples or not job.streamed:  # a first chunk keeps its place in line
                job.served_at = now
            if not job.streamed:
                self.background_at = now
            segment.voiced, segment.chunks = chunk.stop, segment.chunks + 1
            if chunk.prompt.filter:
                segment.filter = segment.filter or chunk.prompt.filter()
                audio = segment.filter(audio, chunk.last)
            segment.held.append(audio)
            if chunk.last or (guard.may_send(segment) and not job.is_gathering(segment.held)):
                held, segment.held = segment.held, []
                job.deliver(segment, np.concatenate(held), now, last=chunk.last)
            if chunk.last:
                pace.speech.record(chunk.stop * chunk.prompt.cadence.token_seconds, segment.read)
                self._release(job.segments.popleft())
                job.has_room.set()
                if job.prepared and not job.segments:
                    self.end(job)
            self.post(job)

    def _leave_batch(self, segment: Segment) -> None:
        if segment.rows:
            segment.job.lane.roster.leave(segment)
            segment.job.lane.rows.free += segment.rows
            segment.rows = []

    def _release(self, segment: Segment) -> None:
        self._leave_batch(segment)
        if segment.slot is not None:
            segment.job.lane.slots.free.append(segment.slot)
            segment.job.lane.allowance.taken -= segment.prompt.state_bytes
            segment.slot = None
