"""Decides what the device does next, and takes in what came of it.

It alone, through `allocator.py` and `playback.py`, writes the records of `sequence.py`. It holds no
tensors, and reads time from the clock that it is given, so tests can simulate it.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from math import inf

import numpy as np

from stretto.engine import allocator, deadlines, guard, playback
from stretto.engine.allocator import Resource
from stretto.engine.deadlines import MOST_STEPS, Numbers, Snapshot
from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.plans import Admission, Outcome, Plan, Prefill, Step, Vocode
from stretto.engine.sequence import ModelState, RequestState, Segment, Timestamp
from stretto.engine.sequence import SegmentStatus as Status
from stretto.engine.table import Table
from stretto.kernels.noise import derive_key
from stretto.models.contract import Audio, Chunk, Prompt

log = logging.getLogger(__name__)

BACKGROUND_REST = 4  # its next turn comes after this many times as long as its last one took
PREEMPT_SECONDS = 0.5  # a segment that has waited this long for text gives way to others
READER_TIMEOUT_SECONDS = 600.0
ALL_KINDS = (Prefill, Step, Vocode)


class Scheduler:
    """A request is `waiting` until its first segment is admitted, and `running` until it ends."""

    def __init__(self, max_queue: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.max_queue, self.clock = max_queue, clock
        self.waiting: set[RequestState] = set()
        self.running: set[RequestState] = set()
        self.on_change: Callable[[], None] = lambda: None  # there may be something new to schedule
        self.host_delay = deadlines.HostDelay()
        self.deferred = False  # the last prefill left out work that time alone may let in
        self.batch_sizes = Counter[int]()  # steps, by their number of rows
        self._requests, self._segments = Table(RequestState), Table(Segment)
        self._models: list[ModelState] = []  # by `Segment.model_index`
        self._background_due, self._plans = -inf, 0
        self._widening = allocator.Widening()

    # Messages, from the engine, the input processor and the streams

    def add_request(self, request: RequestState) -> None:
        """Queue a request, or refuse it. Those that can start at once do not count as queued."""
        free = min(len(request.model.rows.free), len(request.model.slots.free))
        if len(self.waiting) >= self.max_queue + free:
            raise OverloadedError(f"The queue is full: {len(self.waiting)} requests are waiting.")
        request.served_at = self.clock()
        self._requests.add(request)
        self.waiting.add(request)

    def add_segment(
        self, request: RequestState, prompt: Prompt, key: int, limit: int | None = None
    ) -> None:
        """A segment that reaches the `limit` of tokens ends there, as at `max_new_tokens`."""
        if request.model not in self._models:
            self._register(request.model)
        segment = Segment(request, prompt, key)
        segment.request_index = request.index
        segment.model_index = self._models.index(request.model)
        segment.ahead = bool(request.segments)
        segment.limit = request.sampling.max_new_tokens
        if bound := limit or (request.guarded and prompt.most_tokens):
            segment.limit = min(segment.limit, bound)
        segment.set_part(prompt)
        segment.set_next_chunk()
        self._segments.add(segment)
        request.segments.append(segment)
        self.on_change()

    def forgive_gap(self, request: RequestState) -> None:
        """More text has come. A gap while the caller was writing is no stall, but a new start."""
        if all(segment.status is Status.PAUSED for segment in request.segments):
            request.playing &= request.played_until + request.unread_seconds > self.clock()

    def offer_text(self, request: RequestState) -> None:
        """More text has been read, so a paused segment may now have its next part."""
        if request.segments and request.segments[0].status is Status.PAUSED:
            self._take_part(request.segments[0])
            self.on_change()

    def close_input(self, request: RequestState) -> None:
        request.input_closed = True
        if not request.segments:
            self._end(request)

    def read(self, request: RequestState) -> tuple[Audio, Timestamp | None]:
        now = self.clock()
        if not request.segments or not request.segments[0].has_slot:  # It may have been held back.
            # A caller who comes back queues like a newcomer, since others may have its share.
            request.playing &= not playback.stopped_reading(request, now - self.host_delay.lag)
            request.progressed.set()
            if request.segments:
                self.on_change()
        return playback.read(request, now)

    def suspend(self, request: RequestState) -> int:
        """Drop an idle request's segments, as its model is to be unloaded. Returns how many."""
        dropped, request.input_closed = len(request.segments), False
        while request.segments:
            self._remove(request.segments.pop(), Status.ABORTED)
        return dropped

    def resume(self, request: RequestState, model: ModelState) -> None:
        request.model = model

    def abort(self, request: RequestState, error: BaseException) -> None:
        """For a failure, a timeout or a cancellation. Its rows are free for the next plan."""
        self._end(request, error)
        self.on_change()

    def abort_all(self, error: BaseException) -> None:
        for request in self.waiting | self.running:
            self.abort(request, error)

    def abort_absent_readers(self) -> None:
        now = self.clock()
        for request in [r for r in self.running if now - r.read_at > READER_TIMEOUT_SECONDS]:
            if playback.is_unattended(request, now):
                self.abort(request, SynthesisError("The client stopped reading."))

    # Scheduling

    def schedule(self, kinds: Collection[type[Plan]] = ALL_KINDS) -> Plan | None:
        """The next plan of these kinds, if there is work. Earlier plans may still be running."""
        if not self._segments.records:
            self.deferred = False
            return None
        self._plans += 1
        reserved = self._widening.allocate()
        costs, now = [model.costs for model in self._models], self.clock()
        s = deadlines.take_snapshot(
            self._segments, self._requests, costs, now, self.host_delay, self._background_due
        )
        if Prefill in kinds:
            self.deferred = bool(s.wants_prefill.any())
            if self.deferred and (prefill := self._schedule_prefill(s, reserved)):
                return prefill

        can_step = s.decoding & (s.steps_left > 0) & (Step in kinds)
        can_vocode = s.has_chunk & (Vocode in kinds)
        if not (can_step | can_vocode).any():
            return None

        # The most urgent segment gets what it lacks: audio, or else tokens. Others join its batch.
        steps_wanted, scores = s.steps_needed - s.steps_in_flight, deadlines.urgency(s)
        candidates = np.where(can_vocode | (can_step & (steps_wanted > 0)), scores, inf)
        first = int(candidates.argmin())
        if candidates[first] < inf and can_vocode[first]:
            return self._schedule_vocode(s, scores, first) or self.schedule(kinds)
        if candidates[first] < inf:
            return self._schedule_step(s, first, int(steps_wanted[first]))
        if can_step.any():  # Tokens that nobody needs yet are better than an idle device.
            return self._schedule_step(s, int(can_step.argmax()), MOST_STEPS)
        return None

    def _schedule_prefill(self, s: Snapshot, reserved: set[Resource]) -> Prefill | None:
        """Admit the segment with the strongest claim, and those of its model that fit with it.

        What is `reserved` is being waited for by stronger claims.
        """
        plan: Prefill | None = None
        spare, costs = deadlines.spare_seconds(s), [model.costs for model in self._models]
        new_streams: dict[int, int] = {}  # how many more may start, by model
        cost = background_cost = 0.0
        for i in deadlines.admission_order(s).tolist():
            segment, index = self._segments.records[s.indices[i]], int(s.models[i])
            model, is_new_stream = self._models[index], s.starting[i] and not s.has_slot[i]
            if is_new_stream and index not in new_streams:
                new_streams[index] = deadlines.stream_capacity(s, costs, index)
            if (plan and model is not plan.model) or (is_new_stream and not new_streams[index]):
                continue
            if not s.has_slot[i] and not self._fits_after_preempting(segment, s, i, reserved):
                continue
            cost += s.prefill_cost[i]
            if not deadlines.has_time_to_prefill(s, i, cost, spare, joins_batch=plan is not None):
                break

            if plan is None:
                alone = not (s.decoding | s.cramped)[s.models == index].any()
                plan = Prefill(model, self._plans, alone=alone)
            plan.admissions.append(self._admit(segment))
            plan.segments.append(segment)
            if is_new_stream:
                new_streams[index] -= 1
            if s.background[i] and cost:
                background_cost += s.prefill_cost[i]
                plan.background_share = background_cost / cost
        return plan

    def _schedule_step(self, s: Snapshot, first: int, wanted: float) -> Step:
        model, members = self._models[s.models[first]], s.decoding & (s.models == s.models[first])
        indices = s.indices[members]
        steps = deadlines.steps_to_take(s, members, wanted)
        self._segments[Segment.steps_in_flight][indices] += steps
        rows = np.isin(model.rows.owners, indices, kind="table").nonzero()[0]
        plan = Step(model, self._plans, segment_indices=indices, rows=rows, steps=steps)
        plan.background_share = float(s.background[first])
        if model.cells:
            plan.widened = self._widening.moves(model)
            for index in s.indices[members & (s.room <= steps)].tolist():
                self._widening.add(self._segments.records[index])
        return plan

    def _schedule_vocode(self, s: Snapshot, scores: Numbers, first: int) -> Vocode | None:
        batch = deadlines.vocoder_batch(s, scores, first)
        plan = Vocode(self._models[s.models[first]], self._plans, float(s.background[batch].mean()))
        for segment in [self._segments.records[index] for index in s.indices[batch].tolist()]:
            request, tokens, start = segment.request, segment.tokens, segment.vocoded
            stop, complete = min(start + segment.chunk_size, len(tokens)), not segment.rows
            # The tokens are copied, since an abort can give the slot away while this is planned.
            known = (tokens[:stop] if request.streamed and segment.incremental else tokens).copy()
            last, scale = complete and stop == len(tokens), request.sampling.noise_scale
            number = segment.passes - segment.passes_left
            chunk = Chunk(
                segment.slot, segment.prompt, known, start, stop, last, segment.key, scale, number
            )
            at_limit = complete and len(tokens) == segment.limit
            overran = at_limit and not guard.trails_off(segment.prompt, tokens)
            if fault := guard.fault_in_tokens(chunk, overran=overran, guarded=request.guarded):
                self._retry(segment, fault)
            else:
                segment.chunk_in_flight = True
                plan.segments.append(segment)
                plan.chunks.append(chunk)
        return plan if plan.chunks else None

    def _fits_after_preempting(
        self, segment: Segment, s: Snapshot, i: int, reserved: set[Resource]
    ) -> bool:
        """Whether a waiting segment fits, after preempting those that have long waited for text.

        If it does not, what it is short of is `reserved`, and no weaker claim may take from that.
        """
        in_turn = next(each for each in segment.request.segments if not each.has_slot)
        if segment is not in_turn or reserved.intersection(allocator.resources(segment)):
            return False
        if segment.ahead:  # One that would only pause gains nothing by an early start.
            return not (segment.prompt.sequel or allocator.shortage(segment, background=True))
        while short := allocator.shortage(segment, background=s.background[i]):
            paused = map(self._segments.records.__getitem__, s.indices[s.waits_for_text].tolist())
            victim = allocator.longest_paused(paused, short)
            if victim is None or s.now - victim.paused_at < PREEMPT_SECONDS:
                reserved.update(filter(None, [allocator.shortage(segment, background=False)]))
                return False
            self._preempt(victim)
        return True

    def _admit(self, segment: Segment) -> Admission:
        """WAITING or PAUSED -> PREFILLING"""
        request, model, part = segment.request, segment.request.model, segment.part
        assert part is not None
        if request in self.waiting:
            self.waiting.remove(request)
            self.running.add(request)
            request.queued_seconds = self.clock() - request.served_at
            request.progressed.set()
        generated, longest = segment.generated, max(span.length for span in part.spans)
        past = segment.prefilled_positions + generated if segment.rows else 0
        if not segment.rows:
            allocator.allocate(segment)
        segment.prefilled_positions = past + longest - generated
        segment.limit = min(segment.limit, model.spec.cache.columns - segment.prefilled_positions)
        segment.status, segment.prefilled_in, segment.steps_in_flight = (
            Status.PREFILLING,
            self._plans,
            0,
        )
        segment.draws, segment.text_span = part.draws, part.text_span
        segment.set_part(None)
        rows, rings = tuple(segment.rows), tuple(segment.rings)
        return Admission(part, rows, request.sampling, segment.key, past, generated, rings)

    def _preempt(self, segment: Segment) -> None:
        """Take a paused segment's row, slot and memory. All is recomputed when its text comes."""
        assert segment.prompt.sequel
        segment.prompt.sequel.preempt()
        segment.saved_tokens = segment.tokens.copy()
        segment.revocode_until = max(segment.revocode_until, segment.vocoded)
        segment.vocoded, segment.chunks, segment.filter = 0, 0, None
        segment.set_next_chunk()
        allocator.free(segment)

    def _remove(self, segment: Segment, status: Status) -> None:
        """-> FINISHED or ABORTED"""
        allocator.free(segment)
        segment.status = status
        self._segments.remove(segment)

    def _end(self, request: RequestState, error: BaseException | None = None) -> None:
        """The one way out, whether the request finished, failed, timed out or was cancelled."""
        if request.ended:
            return
        request.ended, request.error = True, error
        while request.segments:
            self._remove(request.segments.pop(), Status.ABORTED)
        self.waiting.discard(request)
        self.running.discard(request)
        self._requests.remove(request)
        request.output_changed.set()
        request.progressed.set()

    # Results

    def update(self, plan: Plan, outcome: Outcome) -> None:
        """Take in what came of a plan. Its segments may have been aborted while it ran."""
        if plan.background_share:
            rest = BACKGROUND_REST * plan.background_share * outcome.seconds
            self._background_due = self.clock() + rest
        if isinstance(plan, Step):
            return self._update_tokens(plan, outcome)
        assert isinstance(plan, Prefill | Vocode)
        for index, error in outcome.failures.items():
            self._end(plan.segments[index].request, error)
        if isinstance(plan, Prefill):
            return self._update_prefilled(plan, outcome)
        return self._update_audio(plan, outcome)

    def _update_prefilled(self, plan: Prefill, outcome: Outcome) -> None:
        """PREFILLING -> DECODING, or PAUSED if another part comes before any token"""
        positions = sum(span.length for each in plan.admissions for span in each.prompt.spans)
        plan.model.costs.prefill.record(outcome.seconds, positions)
        for segment in plan.segments:
            if segment.status is Status.PREFILLING and segment.draws:
                segment.status = Status.DECODING
            elif segment.status is Status.PREFILLING:
                segment.request.served_at = self.clock()  # A long prompt takes turns, part by part.
                self._pause(segment)

    def _update_tokens(self, plan: Step, outcome: Outcome) -> None:
        """DECODING -> VOCODING at the last token, or PAUSED if it stops only for its next part"""
        table, model = self._segments, plan.model
        # A segment may have stopped, or left its index to another, since the plan was made.
        indices = plan.segment_indices
        indices = indices[table[Segment.status][indices] == Status.DECODING.value]
        indices = indices[table[Segment.prefilled_in][indices] < plan.number]
        if outcome.tokens is None:  # No row can be trusted after half a step.
            for request in {table.records[index].request for index in indices.tolist()}:
                self._end(request, outcome.failures[0])
            return
        steps, column = len(outcome.tokens), table.select(indices)
        model.costs.step.record(outcome.seconds, steps)
        self.batch_sizes[len(plan.rows)] += steps

        names = Segment.first_row, Segment.slot, Segment.generated, Segment.limit
        rows, slots, before, limits = (column(name).astype(np.intp) for name in names)
        drawn = outcome.tokens[:, plan.rows.searchsorted(rows)]  # [steps, segments, codes + 1]
        # A row rides on to the end of the plan. What it draws past its limit lands on one place.
        places = np.minimum(before + np.arange(steps)[:, None], limits)
        model.tokens[slots, places] = drawn[..., :-1]
        ends = np.where(drawn[..., -1], places, limits).min(axis=0)  # its first stop, or its limit
        stopped = ends <= before + steps
        table[Segment.generated][indices] = np.minimum(ends, before + steps)
        table[Segment.steps_in_flight][indices] -= plan.steps

        for segment in [table.records[index] for index in indices[stopped].tolist()]:
            if segment.status is not Status.DECODING:  # its request has just failed
                continue
            sequel, stop = segment.prompt.sequel, model.tokens[segment.slot, segment.generated]
            if sequel and segment.generated < segment.limit and sequel.resumes_after(stop):
                self._pause(segment)
            else:
                segment.status = Status.VOCODING
                allocator.free_rows(segment)

    def _update_audio(self, plan: Vocode, outcome: Outcome) -> None:
        """VOCODING -> FINISHED at the last chunk"""
        now, costs = self.clock(), plan.model.costs
        costs.vocoder.record(outcome.seconds, sum(map(_work_seconds, plan.chunks)))
        for index, (audio, peak) in outcome.audio.items():
            segment, chunk = plan.segments[index], plan.chunks[index]
            if segment.status is Status.ABORTED:
                continue
            request, segment.chunk_in_flight = segment.request, False
            segment.evidence = outcome.evidence.get(index, segment.evidence)
            segment.passes_left -= 1
            if segment.passes_left:  # It keeps its place in line until it has audio.
                continue
            costs.overlap.record(chunk.prompt.cadence.prompt_tokens, chunk.stop - chunk.start)
            segment.audible |= peak >= guard.SILENCE
            ends_silent = chunk.last and not segment.audible
            if fault := guard.fault_in_audio(
                peak, ends_silent=ends_silent, guarded=request.guarded
            ):
                self._retry(segment, fault)
                continue
            if request.samples or not request.streamed:  # A first chunk keeps its place in line.
                request.served_at = now
            segment.vocoded, segment.chunks = chunk.stop, segment.chunks + 1
            if chunk.stop > segment.revocode_until:
                playback.deliver(segment, audio, now, self.host_delay.chunk, last=chunk.last)
            if chunk.last:
                costs.speech.record(chunk.stop * segment.token_seconds, segment.prefilled_positions)
                self._finish(request)
            else:
                segment.set_next_chunk()

    def _finish(self, request: RequestState) -> None:
        self._remove(request.segments.popleft(), Status.FINISHED)
        request.progressed.set()
        if request.segments:
            request.segments[0].ahead = False
        elif request.input_closed:
            self._end(request)

    def _retry(self, segment: Segment, fault: str) -> None:
        """The guard has found a fault in a request's first segment: try again, or give up."""
        request = segment.request
        retry = request.guarded and not segment.sent and segment.retries < guard.RETRIES
        request.events[f"{fault}_{'retried' if retry else 'failed'}"] += 1
        verdict = "Trying again." if retry else "Giving up."
        log.warning("%r: %s %s", request.model.name, guard.FAULTS[fault], verdict)
        if not retry:
            return self.abort(request, SynthesisError(guard.FAULTS[fault]))
        segment.retries += 1
        segment.key = derive_key(segment.key, segment.retries)
        if segment.prompt.sequel:
            segment.prompt.sequel.rewind()
        # Later segments start again too. If they kept their slots, this one might find none.
        again = list(request.segments)
        while request.segments:
            self._remove(request.segments.pop(), Status.ABORTED)
        for old in again:
            self.add_segment(request, old.prompt, old.key)
            new = request.segments[-1]
            new.retries, new.pause_samples = old.retries, old.pause_samples
        return None

    def _pause(self, segment: Segment) -> None:
        segment.status, segment.paused_at = Status.PAUSED, self.clock()
        self._take_part(segment)

    def _take_part(self, segment: Segment) -> None:
        """Ask a paused segment's sequel for the next part. If preempted, PAUSED -> WAITING."""
        sequel, request = segment.prompt.sequel, segment.request
        if not sequel or segment.status is not Status.PAUSED or segment.part:
            return None
        if (part := sequel.take(segment.tokens)) is None:
            return None
        used = segment.prefilled_positions + segment.generated
        if used + part.spans[0].length >= request.model.spec.cache.columns:
            return self._end(
                request, SynthesisError("A segment has outgrown its row of the cache.")
            )
        if not segment.rows:
            segment.status, part = Status.WAITING, sequel.recompute(segment.tokens)
        return segment.set_part(part)

    def _register(self, model: ModelState) -> None:
        """It takes the index of a model with no segment, which may have been unloaded."""
        used = {segment.model_index for segment in self._segments.records.values()}
        index = min(set(range(len(self._models) + 1)) - used)
        self._models[index : index + 1] = [model]


def _work_seconds(chunk: Chunk) -> float:
    return chunk.prompt.cadence.work(chunk.stop - chunk.start, first=not chunk.start)
