"""Which waiting segments are prefilled next, if the listeners can spare the time."""

from __future__ import annotations

from stretto.engine.scheduling.deadlines import BATCH_SECONDS, Outlook
from stretto.engine.scheduling.jobs import Lane, Segment
from stretto.engine.scheduling.ledger import Ledger
from stretto.engine.scheduling.plans import Prefill


def admit(ledger: Ledger, outlook: Outlook) -> Prefill | None:
    """Seat the first segment that has a claim, and those of its model that fit with it."""
    plan: Prefill | None = None
    full: set[Lane] = set()  # nobody overtakes a segment that is waiting for rows or memory
    cost = 0.0
    for segment in ledger.claims.strongest_first(outlook):
        lane = segment.job.lane
        if not segment.part or (plan and (lane is not plan.lane or segment in plan.segments)):
            continue
        if not segment.parked:
            if not _fits(segment):
                full.add(lane)
            background = segment.ahead or not segment.job.streamed
            if lane in full or not lane.has_seat(background=background):
                continue

        cost += lane.pace.prefill.each * segment.positions
        if plan and cost > BATCH_SECONDS:
            break
        if cost > outlook.spare_seconds and not _cannot_wait(segment, outlook, plan):
            if plan or not _listener_wants_seat(outlook):
                break
            cost = 0.0  # Pass this one over, and look further for that listener.
            continue

        plan = plan or Prefill(lane, [], [], alone=not lane.roster.segments)
        plan.segments.append(segment)
        plan.admissions.append(ledger.seat(segment))
        if not lane.has_seat(background=False):
            break
    for segment in plan.segments if plan else ():
        ledger.post(segment.job)
    return plan


def _fits(segment: Segment) -> bool:
    """Work done ahead of its turn has to leave as much memory again for others."""
    lane, prompt = segment.job.lane, segment.prompt
    state = prompt.state_bytes * (2 if segment.ahead else 1)
    return len(lane.rows.free) >= len(prompt.spans) and lane.allowance.allows(state)


def _cannot_wait(segment: Segment, outlook: Outlook, plan: Prefill | None) -> bool:
    """Waiting would make nobody earlier if this is a listener, or holds a listener's seat."""
    job = segment.job
    if not segment.ahead and (job is outlook.most_urgent or (plan and job.dry_at)):
        return True
    return segment.parked and (job.streamed or (not plan and _listener_wants_seat(outlook)))


def _listener_wants_seat(outlook: Outlook) -> bool:
    urgent = outlook.most_urgent
    return urgent is not None and not urgent.segments[0].seated
