"""A transcript in each of OpenAI's formats."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil

from stretto.engine import Passage, Transcript
from stretto.server.subtitles import srt, vtt

Body = dict[str, object]
# Clients require these of every segment, and only Whisper has them.
NO_DETAILS: Body = {
    "seek": 0,
    "tokens": [],
    **dict.fromkeys(("temperature", "avg_logprob", "compression_ratio", "no_speech_prob"), 0.0),
}


def _plain(transcript: Transcript) -> Body:
    usage = {"type": "duration", "seconds": ceil(transcript.seconds)}
    return {"text": transcript.text, "usage": usage}


def _verbose(transcript: Transcript) -> Body:
    segments = [
        {"id": index, **_segment(passage), **NO_DETAILS, **passage.details}
        for index, passage in enumerate(transcript.passages)
    ]
    return _timed(transcript, segments) | {"language": transcript.language or "unknown"}


def _diarized(transcript: Transcript) -> Body:
    segments = [
        {"type": "transcript.text.segment", "id": f"seg_{index}", "speaker": "", **_segment(each)}
        for index, each in enumerate(transcript.passages)
    ]
    return _timed(transcript, segments)


def _timed(transcript: Transcript, segments: list[Body]) -> Body:
    duration = round(transcript.seconds, 3)
    return {"task": "transcribe", "duration": duration, **_plain(transcript), "segments": segments}


def _segment(passage: Passage) -> Body:
    times = {"start": round(passage.start, 3), "end": round(passage.end, 3)}
    speaker = {} if passage.speaker is None else {"speaker": passage.speaker}
    return {**times, "text": passage.text, **speaker}


AS_JSON = {"json": _plain, "verbose_json": _verbose, "diarized_json": _diarized}
AS_TEXT: dict[str, tuple[str, Callable[[Transcript], str]]] = {
    "text": ("text/plain", lambda transcript: f"{transcript.text}\n"),
    "srt": ("text/plain", lambda transcript: srt(transcript.passages)),
    "vtt": ("text/vtt", lambda transcript: vtt(transcript.passages, transcript.warnings)),
}
