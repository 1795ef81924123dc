"""Decides what the device does next. It holds no tensors and reads time from the clock it is given.

Streams about to run dry come first, then first chunks, then the rest. *Background* work is what
nobody is listening for yet: unstreamed jobs, and segments decoded ahead of their turn.
"""

from __future__ import annotations

from math import inf

import numpy as np
from numpy.typing import NDArray

from stretto.engine import guard
from stretto.engine.deadlines import Outlook
from stretto.engine.jobs import Lane, Segment
from stretto.engine.ledger import Ledger
from stretto.engine.plans import Admission, Plan, Prefill, Step, Vocode

BATCH_SECONDS = 0.05  # a prefill or vocoder batch stops growing at this cost
STEP_SECONDS, MOST_STEPS = 0.01, 16  # the bounds of a run of steps between two decisions
PATIENCE_SECONDS = 0.25  # background work gets a turn this often, however many streams arrive
START_CHUNKS = 3  # a new stream needs this many in quick succession, so it waits for time for all


class Scheduler(Ledger):
    def plan(self, *, decode: bool = True, vocode: bool = True) -> Plan | None:
        """The next piece of work of the kinds asked for, or None if there is none."""
        outlook = Outlook(self.boards, self.clock())
        starved = outlook.now - self.background_at > PATIENCE_SECONDS
        if decode and (prefill := self._admit(outlook, starved)):
            return prefill
        if not outlook.jobs:
            return None

        # The most urgent job gets what it lacks: tokens, or else audio. Others ride along.
        ready = outlook.steps_left == 0
        urgency = self._urgency(outlook, starved, None if decode and vocode else ready == vocode)
        first = urgency.argmin()
        lane = outlook.jobs[first].lane
        if urgency[first] == inf:  # only segments ahead of their turn can be left to decode
            lanes = (lane for lane in outlook.lanes if decode and lane.roster.segments)
            return next((self._step(lane, MOST_STEPS) for lane in lanes), None)
        if not ready[first]:
            return self._step(lane, int(outlook.steps_left[first]))
        alike = ready & (outlook.lane_index == outlook.lane_index[first]) & (urgency < inf)
        queue = np.flatnonzero(alike)
        batch = self._vocode(outlook, queue[urgency[queue].argsort()])
        return batch or self.plan(decode=decode, vocode=vocode)

    def _admit(self, outlook: Outlook, starved: bool) -> Prefill | None:
        """Seat the first segment that has a claim, and those of its model that fit with it."""
        seated: list[Segment] = []
        full: set[Lane] = set()  # nobody overtakes a segment that is waiting for seats
        cost, alone = 0.0, False
        for segment in self.claims.strongest_first(outlook, starved=starved):
            job, lane = segment.job, segment.job.lane
            if segment.seated or lane in full or (seated and lane is not seated[0].job.lane):
                continue
            ahead = segment is not job.segments[0]
            if len(lane.rows.free) < len(segment.prompt.spans):
                full.add(lane)
            elif lane.has_seat(background=ahead or not job.streamed):
                cost += lane.pace.prefill.each * segment.positions
                needed = not ahead and (job is outlook.most_urgent or (seated and job.dry_at))
                if (seated and cost > BATCH_SECONDS) or (
                    cost > outlook.spare_seconds and not needed
                ):
                    break
                alone = alone or not lane.roster.segments
                self.seat(segment)
                seated.append(segment)
                if not lane.has_seat(background=False):
                    break
        if not seated:
            return None
        for segment in seated:
            self.post(segment.job)
        admissions = [Admission(s.prompt, tuple(s.rows), s.job.sampling, s.key) for s in seated]
        return Prefill(seated[0].job.lane, seated, admissions, alone)

    def _urgency(
        self, outlook: Outlook, starved: bool, eligible: NDArray[np.bool_] | None
    ) -> NDArray[np.float64]:
        """Time presses if serving the most urgent job would make a listener late."""
        urgency = outlook.urgency(pressed=False, starved=starved)
        first = urgency.argmin()
        chunks = START_CHUNKS if outlook.starting[first] else 1
        if outlook.chunk_cost[first] * chunks > outlook.spare_seconds:
            urgency = outlook.urgency(pressed=True, starved=starved)
        return urgency if eligible is None else np.where(eligible, urgency, inf)

    def _step(self, lane: Lane, wanted: int) -> Step:
        affordable = int(STEP_SECONDS / (lane.pace.step.each or inf))
        steps = min(wanted, affordable, lane.roster.steps_left(), MOST_STEPS)
        return Step(lane, lane.roster.rows(), max(1, steps))

    def _vocode(self, outlook: Outlook, queue: NDArray[np.intp]) -> Vocode | None:
        """A batch is delivered all at once, so it has to fit in the least slack."""
        slack = outlook.slack.min(where=outlook.line.seated > 0, initial=inf)
        budget = max(min(BATCH_SECONDS, slack / 2), BATCH_SECONDS / 5)
        fitting = outlook.chunk_cost[queue].cumsum().searchsorted(budget, "right")
        plan = Vocode(outlook.jobs[queue[0]].lane, [], [])
        for index in queue[: max(1, fitting)].tolist():
            segment = outlook.jobs[index].segments[0]
            chunk = segment.next_chunk()
            if fault := guard.fault_in_tokens(segment, chunk):
                self.reject(segment, fault)
            else:
                plan.segments.append(segment)
                plan.chunks.append(chunk)
        return plan if plan.chunks else None
