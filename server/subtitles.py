"""SubRip and WebVTT cues, for transcripts and for `stretto say`."""

from __future__ import annotations

import html
from collections.abc import Iterable

from stretto.engine import Passage


def srt(passages: Iterable[Passage]) -> str:
    """An arrow in the words would start another cue."""
    return "".join(
        f"{number}\n{_times(passage, ',')}\n{_lines(passage.text).replace('-->', '→')}\n\n"
        for number, passage in enumerate(passages, 1)
    )


def vtt(passages: Iterable[Passage], notes: Iterable[str]) -> str:
    blocks = ["WEBVTT", *(f"NOTE {note}" for note in notes)]
    for passage in passages:
        speaker = html.escape(" ".join((passage.speaker or "").split()), quote=False)
        text = html.escape(_lines(passage.text), quote=False)
        blocks.append(f"{_times(passage, '.')}\n{speaker and f'<v {speaker}>'}{text}")
    return "".join(f"{block}\n\n" for block in blocks)


def clock(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _times(passage: Passage, point: str) -> str:
    return f"{clock(passage.start, point)} --> {clock(passage.end, point)}"


def _lines(text: str) -> str:
    """A blank line would end the cue."""
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
