"""Decides what the device does next. It holds no tensors and reads time from the clock it is given.

Streams about to run dry come first, then first chunks, then the rest. *Background* work is what
nobody is listening for yet: unstreamed jobs, and segments decoded ahead of their turn.
"""

from __future__ import annotations

from math import inf

import numpy as np
from numpy.typing import NDArray

from stretto.engine.scheduling import guard
from stretto.engine.scheduling.admission import admit
from stretto.engine.scheduling.deadlines import BATCH_SECONDS, Outlook
from stretto.engine.scheduling.jobs import Lane
from stretto.engine.scheduling.ledger import Ledger
from stretto.engine.scheduling.plans import Plan, Step, Vocode

STEP_SECONDS, MOST_STEPS = 0.015, 16  # the bounds of a run of steps between two decisions


def next_plan(ledger: Ledger, *, decode: bool = True, vocode: bool = True) -> Plan | None:
    """The next piece of work of the kinds asked for, or None if there is none."""
    outlook = Outlook(ledger.boards, ledger.clock(), ledger.background_at)
    if decode and (prefill := admit(ledger, outlook)):
        return prefill
    if not outlook.jobs:
        return None

    # The most urgent job gets what it lacks: tokens, or else audio. Others ride along.
    ready = outlook.steps_left == 0
    urgency = outlook.urgency()
    if decode != vocode:
        urgency = np.where(ready == vocode, urgency, inf)
    first = urgency.argmin()
    if urgency[first] == inf:  # only segments ahead of their turn can be left to decode
        lanes = (lane for lane in outlook.lanes if decode and lane.roster.segments)
        return next((_step(lane, MOST_STEPS) for lane in lanes), None)
    if not ready[first]:
        return _step(outlook.jobs[first].lane, int(outlook.steps_left[first]))
    alike = ready & (outlook.lane_index == outlook.lane_index[first]) & (urgency < inf)
    queue = np.flatnonzero(alike)
    batch = _vocode(ledger, outlook, queue[urgency[queue].argsort()])
    return batch or next_plan(ledger, decode=decode, vocode=vocode)


def _step(lane: Lane, wanted: int) -> Step:
    affordable = int(STEP_SECONDS / (lane.pace.step.each or inf))
    steps = min(wanted, affordable, lane.roster.steps_left(), MOST_STEPS)
    return Step(lane, lane.roster.rows(), max(1, steps))


def _vocode(ledger: Ledger, outlook: Outlook, queue: NDArray[np.intp]) -> Vocode | None:
    """A batch is delivered all at once, so it has to fit in the least slack."""
    slack = outlook.slack.min(where=outlook.line.seated > 0, initial=inf)
    budget = max(min(BATCH_SECONDS, slack / 2), BATCH_SECONDS / 5)
    fitting = outlook.chunk_cost[queue].cumsum().searchsorted(budget, "right")
    plan = Vocode(outlook.jobs[queue[0]].lane, [], [])
    for index in queue[: max(1, fitting)].tolist():
        segment = outlook.jobs[index].segments[0]
        chunk = segment.next_chunk()
        if fault := guard.fault_in_tokens(segment, chunk):
            ledger.reject(segment, fault)
        else:
            plan.segments.append(segment)
            plan.chunks.append(chunk)
    return plan if plan.chunks else None
