"""A request's output, and how far its listener has got. The scheduler calls these."""

from __future__ import annotations

import numpy as np

from stretto.engine import deadlines
from stretto.engine.sequence import RequestState, Segment, Timestamp
from stretto.models.contract import Audio

# A stream that had to queue starts on a busy device. So it gathers this share of its wait first.
LEAD_SHARE, LONGEST_LEAD_SECONDS = 0.25, 1.0


def deliver(segment: Segment, audio: Audio, now: float, chunk_delay: float, *, last: bool) -> None:
    """Pass a chunk on to the request's reader, with those that were held, or hold it too."""
    request, rate = segment.request, segment.request.model.spec.sample_rate
    segment.unsent.append(audio)
    samples = sum(map(len, segment.unsent))
    if not last and (not samples or _must_hold(segment, samples / rate, chunk_delay)):
        segment.unsent[-1] = audio.copy()  # a view would keep its whole batch alive
        return
    segment.sent, timestamp = segment.sent + samples, None
    if last:
        end = request.samples + samples
        timestamp = Timestamp((end - segment.sent) / rate, end / rate, *segment.text_span)
        segment.unsent.append(np.zeros(segment.prompt.pause_samples, np.float32))
    # NumPy's own copy would give up the GIL, and the event loop would then have to wait for it.
    audio = np.frombuffer(bytearray().join(each.data for each in segment.unsent), np.float32)
    segment.unsent = []

    if not request.output:
        if request.playing and request.played_until < now:
            request.events["stall"] += 1
        request.read_at, request.played_until = now, max(request.played_until, now)
    request.playing = request.streamed
    request.output.append((audio, timestamp))
    request.unread_seconds += len(audio) / rate
    request.samples += len(audio)
    request.output_changed.set()


def read(request: RequestState, now: float) -> tuple[Audio, Timestamp | None]:
    audio, timestamp = request.output.popleft()
    seconds = len(audio) / request.model.spec.sample_rate
    request.read_at, request.played_until = now, max(request.played_until, now) + seconds
    request.unread_seconds = request.unread_seconds - seconds if request.output else 0
    return audio, timestamp


def stopped_reading(request: RequestState, now: float) -> bool:
    behind = deadlines.stopped_reading(request.played_until, request.unread_seconds, now)
    return request.streamed and behind


def is_unattended(request: RequestState, now: float) -> bool:
    """Whether it is held back, and nobody is playing what it has."""
    stopped = stopped_reading(request, now)
    held_back = deadlines.is_held_back(request.unread_seconds, stopped)
    return held_back and (stopped or not request.streamed)


def _must_hold(segment: Segment, seconds: float, chunk_delay: float) -> bool:
    """Audio that nobody is waiting to hear is held, so that the guard can still ask for a retry."""
    request = segment.request
    if request.guarded and not (request.streamed and segment.audible):
        return True
    lead = max(LEAD_SHARE * (request.queued_seconds or 0), chunk_delay)
    return request.streamed and not request.samples and seconds < min(lead, LONGEST_LEAD_SECONDS)
