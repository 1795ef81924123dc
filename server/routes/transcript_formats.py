"""A transcript in each of OpenAI's formats."""

from __future__ import annotations

import html
from collections.abc import Callable
from math import ceil

from stretto.engine import Passage, Transcript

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


def _srt(transcript: Transcript) -> str:
    return "".join(
        f"{number}\n{_times(passage, ',')}\n{_line(passage.text).replace('-->', '->')}\n\n"
        for number, passage in enumerate(transcript.passages, 1)
    )


def _vtt(transcript: Transcript) -> str:
    blocks = ["WEBVTT", *(f"NOTE {warning}" for warning in transcript.warnings)]
    for passage in transcript.passages:
        speaker, text = (
            html.escape(_line(x), quote=False) for x in (passage.speaker or "", passage.text)
        )
        blocks.append(f"{_times(passage, '.')}\n{speaker and f'<v {speaker}>'}{text}")
    return "".join(f"{block}\n\n" for block in blocks)


def _line(text: str) -> str:
    """A blank line would end the cue."""
    return " ".join(text.split())


def _times(passage: Passage, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(1000 * seconds), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"

    return f"{clock(passage.start)} --> {clock(passage.end)}"


AS_JSON = {"json": _plain, "verbose_json": _verbose, "diarized_json": _diarized}
AS_TEXT: dict[str, tuple[str, Callable[[Transcript], str]]] = {
    "text": ("text/plain", lambda transcript: f"{transcript.text}\n"),
    "srt": ("text/plain", _srt),
    "vtt": ("text/vtt", _vtt),
}
