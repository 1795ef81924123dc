"""The arithmetic of not stalling: time to spare now, and streams to spare in the long run.

A *listener* is a streamed job that has had audio. Its slack is the audio that it has yet to hear.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from stretto.engine.jobs import Job, Lane

SAFETY = 1.5  # costs are averages, and any one piece of work may take this much longer
MARGIN_SECONDS = 0.1  # for the encoder's delay and the way to the listener
MOST_LOAD = 0.9  # the share of the device that may be promised to listeners


def spare_seconds(jobs: Iterable[Job], now: float) -> float:
    """How long other work may take, if every listener's next chunk is still to be on time.

    Listeners are served earliest deadline first, so each waits for the chunks of those before it.
    Steps serve a whole batch at once, so only the longest wait for tokens counts.
    """
    listeners = [(job.dry_at, job) for job in jobs if job.dry_at is not None and job.segments]
    spare, own_work = math.inf, 0.0
    steps: dict[Lane, float] = {}
    for dry_at, job in sorted(listeners, key=lambda listener: listener[0]):
        segment, lane = job.segments[0], job.lane
        if job.held_back and not segment.seated:
            continue
        own_work += segment.chunk_cost + (0 if segment.seated else segment.prefill_cost)
        steps[lane] = max(steps.get(lane, 0), segment.steps_to_chunk * lane.pace.step.each)
        spare = min(spare, dry_at - now - SAFETY * (own_work + sum(steps.values())))
    return spare - MARGIN_SECONDS


def streams_to_spare(jobs: Iterable[Job], lane: Lane, now: float) -> int:
    """How many more streams of a model the device can keep up with. An idle one takes at least one.

    Slack alone cannot tell: it grows while there is capacity, and hides an overload until too late.
    """
    streams, vocoder = 0, 0.0
    decoders = {lane: 0.0}
    for job in jobs:
        if not job.streamed or (job.held_back and (job.dry_at or now) < now):
            continue  # nobody is listening in real time
        streams += 1
        vocoder += job.lane.pace.vocoder.each
        if job.segments:
            share = job.lane.pace.step.each / job.segments[0].prompt.cadence.token_seconds
            decoders[job.lane] = max(decoders.get(job.lane, 0), share)
    if not streams:
        return 1
    room = MOST_LOAD - vocoder - sum(decoders.values())
    fitting = int(room / max(lane.pace.vocoder.each, 1e-9))
    return max(0, min(fitting, lane.slots.size))
