"""The arithmetic of not stalling: time to spare now, and streams to spare in the long run.

A *listener* is a streamed job that has had audio. Its slack is the audio that it has yet to hear.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import itemgetter

from stretto.engine.jobs import Job, Lane, Segment

SAFETY = 1.5  # costs are averages, and any one piece of work may take this much longer
MARGIN_SECONDS = 0.1  # for the encoder's delay and the way to the listener
MOST_LOAD = 0.85  # the share of the device that may be promised to listeners


def listeners(jobs: Iterable[Job]) -> list[tuple[float, Segment]]:
    """When each listener with work to do runs dry, and its current segment; the earliest first."""
    found = [
        (job.dry_at, job.segments[0])
        for job in jobs
        if job.dry_at is not None and job.segments and (job.segments[0].seated or not job.held_back)
    ]
    return sorted(found, key=itemgetter(0))


def spare_seconds(deadlines: Iterable[tuple[float, Segment]], now: float) -> float:
    """How long other work may take, if every listener's next chunk is still to be on time.

    Each listener waits for the chunks of those before it. Steps serve a whole batch at once, so
    only the longest wait for tokens counts.
    """
    spare, own_work = math.inf, 0.0
    steps: dict[Lane, float] = {}
    for dry_at, segment in deadlines:
        lane = segment.job.lane
        own_work += segment.chunk_cost + (0 if segment.seated else segment.prefill_cost)
        steps[lane] = max(steps.get(lane, 0), segment.steps_to_chunk * lane.pace.step.each)
        spare = min(spare, dry_at - now - SAFETY * (own_work + sum(steps.values())))
    return spare - MARGIN_SECONDS


def streams_to_spare(jobs: Iterable[Job], lane: Lane, now: float) -> int:
    """How many more streams of a model the device can keep up with. An idle one takes at least one.

    Slack alone cannot tell: it grows while there is capacity, and hides an overload until too late.
    """
    streams, load = 0, 0.0
    decoders = {lane: 0.0}
    for job in jobs:
        if not job.streamed or (job.held_back and (job.dry_at or now) < now):
            continue  # nobody is listening in real time
        streams += 1
        load += job.lane.pace.stream_load
        if job.segments:
            share = job.lane.pace.step.each / job.segments[0].prompt.cadence.token_seconds
            decoders[job.lane] = max(decoders.get(job.lane, 0), share)
    if not streams:
        return 1
    room = MOST_LOAD - load - sum(decoders.values())
    fitting = int(room / max(lane.pace.stream_load, 1e-9))
    return max(0, min(fitting, lane.slots.size))
