"""A request's output, and how far its listener has got."""

from __future__ import annotations

import numpy as np

from stretto.engine import deadlines
from stretto.engine.sequence import RequestState, Segment, Timestamp
from stretto.engine.word_times import Progress
from stretto.models.contract import Audio

# A stream that had to queue starts on a busy device. So it gathers this share of its wait first.
LEAD_SHARE, LONGEST_LEAD_SECONDS = 0.25, 1.0
KEPT_SECONDS = 0.005


def deliver(segment: Segment, audio: Audio, now: float, chunk_delay: float, *, last: bool) -> None:
    """Pass a chunk on to the request's reader, with those that were held, or hold it too."""
    request, rate = segment.request, segment.request.model.spec.sample_rate
    segment.unsent.append(audio)
    samples = sum(map(len, segment.unsent))
    # The last chunk may be empty, and the last words need audio to end in.
    kept = round(KEPT_SECONDS * rate) if request.word_timer and not last else 0
    if not last and (samples <= kept or _must_hold(segment, samples / rate, chunk_delay)):
        segment.unsent[-1] = audio.copy()  # a view would keep its whole batch alive
        return
    segment.unsent.append(np.zeros(segment.pause_samples * last, np.float32))
    # NumPy's own copy would give up the GIL, and the event loop would then have to wait for it.
    audio = np.frombuffer(bytearray().join(each.data for each in segment.unsent), np.float32)
    samples, segment.unsent = samples - kept, []
    if kept:
        audio, segment.unsent = audio[:samples], [audio[samples:].copy()]
    if segment.prompt.volume != 1:
        audio = np.clip(audio * np.float32(segment.prompt.volume), -1, 1)
    if request.lead_samples and not request.samples:
        _pass_on(request, np.zeros(request.lead_samples, np.float32), None, now)

    edges = request.samples - segment.sent, request.samples, request.samples + samples
    origin, start, end = (edge / rate for edge in edges)
    segment.sent, timestamp = segment.sent + samples, None
    if request.word_timer:
        known = segment.prompt, segment.text_span, segment.evidence, segment.generated
        progress = Progress(*known, not segment.rows, origin, start, end, last)
        request.words += request.word_timer.advance(progress)
    if last:
        span = request.text.source_span(*segment.text_span) if request.text else segment.text_span
        timestamp = Timestamp(origin, end, *span)
    _pass_on(request, audio, timestamp, now)


def add_silence(request: RequestState, samples: int, now: float) -> None:
    """After the segments so far. At the start it waits, since a request may yet be refused."""
    if request.segments:
        request.segments[-1].pause_samples += samples
    elif request.samples:
        _pass_on(request, np.zeros(samples, np.float32), None, now)
    else:
        request.lead_samples += samples


def _pass_on(request: RequestState, audio: Audio, timestamp: Timestamp | None, now: float) -> None:
    if not request.output:
        if request.playing and request.played_until < now:
            request.events["stall"] += 1
        request.read_at, request.played_until = now, max(request.played_until, now)
    request.playing = request.streamed
    request.output.append((audio, timestamp))
    request.unread_seconds += len(audio) / request.model.spec.sample_rate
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
