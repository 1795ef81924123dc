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
from stretto.engine.jobs import Lane
from stretto.engine.ledger import Ledger
from stretto.engine.plans import Plan, Prefill, Step, Vocode

BATCH_SECONDS = 0.05  # a prefill or vocoder batch stops growing at this cost
STEP_SECONDS, MOST_STEPS = 0.015, 16  # the bounds of a run of steps between two decisions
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
        plan: Prefill | None = None
        full: set[Lane] = set()  # nobody overtakes a segment that is waiting for seats
        cost = 0.0
        for segment in self.claims.strongest_first(outlook, starved=starved):
            job, lane = segment.job, segment.job.lane
            if not segment.part or (plan and (lane is not plan.lane or segment in plan.segments)):
                continue
            ahead, urgent = segment is not job.segments[0], outlook.most_urgent
            unseated = urgent is not None and not urgent.segments[0].seated
            if not segment.parked:
                # Work done ahead of its turn leaves as much memory again for others.
                state = segment.prompt.state_bytes * (2 if ahead else 1)
                if len(lane.rows.free) < len(segment.part.spans) or not lane.allowance.allows(
                    state
                ):
                    full.add(lane)
                if lane in full or not lane.has_seat(background=ahead or not job.streamed):
                    continue
            cost += lane.pace.prefill.each * segment.positions
            # Waiting would make nobody earlier if this is a listener, or holds a listener's seat.
            needed = not ahead and (job is urgent or (plan and job.dry_at))
            needed = needed or (segment.parked and (job.streamed or (unseated and not plan)))
            if plan and cost > BATCH_SECONDS:
                break
            if cost > outlook.spare_seconds and not needed:
                if plan or not unseated:
                    break
                cost = 0.0
                continue
            plan = plan or Prefill(lane, [], [], alone=not lane.roster.segments)
            plan.segments.append(segment)
            plan.admissions.append(self.seat(segment))
            if not lane.has_seat(background=False):
                break
        for segment in plan.segments if plan else ():
            self.post(segment.job)
        return plan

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
