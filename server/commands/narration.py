"""Speaks a text of any length into a file, for `stretto say`."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import IO

from stretto.engine import AudioStream, Engine, InputError, Passage, Request, Timestamp
from stretto.models.contract import Audio
from stretto.models.request import MAX_TEXT_CHARACTERS
from stretto.models.text.clean import has_speech, without_markup
from stretto.models.text.segment import complete
from stretto.server.encoders import Encoder
from stretto.server.encoders.streaming import write_whole
from stretto.server.names import start
from stretto.server.subtitles import clock

LONG_TEXT = 1000  # characters, about a minute of speech
CUT_REACH = 4000  # how far before a request's limit a sentence's end is looked for


def parts(text: str) -> Iterator[str]:
    """Runs of whole sentences that each fit in a request. Joined, they are the text."""
    position = 0
    while len(text) > (limit := position + MAX_TEXT_CHARACTERS):
        earliest = limit - CUT_REACH
        end = earliest + (complete(text[earliest:limit], first=False) or CUT_REACH)
        yield text[position:end]
        position = end
    yield text[position:]


async def narrate(
    engine: Engine, request: Request, later: Sequence[str], kind: type[Encoder], file: IO[bytes]
) -> AudioStream:
    """Speak the request's text and then the `later` parts. Returns the finished stream."""
    for part in filter(has_speech, later):
        await _check(engine, replace(request, text=part, voice=None))

    async def more() -> AsyncIterator[str]:
        for part in later:
            yield part

    length = len(request.text) + sum(map(len, later))
    with await start(engine, request, more() if later else None) as stream:
        chunks = _showing_progress(stream, length) if length > LONG_TEXT else stream
        await write_whole(chunks, kind(stream.sample_rate), file)
    return stream


async def _check(engine: Engine, request: Request) -> None:
    """A word that cannot be spoken must not come to light after hours of work."""
    try:
        await engine.phonemes(request)
    except InputError as error:
        if error.param != "model":  # which reads no phones
            raise


async def _showing_progress(stream: AudioStream, length: int) -> AsyncIterator[Audio]:
    """One line that changes on a terminal, and in a log a line for every tenth."""
    terminal, shown = sys.stderr.isatty(), -1
    try:
        async for audio in stream:
            percent = 100 * stream.timestamps[-1].text_end // length if stream.timestamps else 0
            if terminal or percent // 10 > shown // 10:
                line = f"{percent:3}% of the text, {clock(stream.audio_seconds)[:-4]} of speech"
                print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
                shown = percent
            yield audio
    finally:
        if terminal:
            print(file=sys.stderr)


def cues(text: str, timestamps: Iterable[Timestamp]) -> Iterator[Passage]:
    """One for each span of the text, even if it was spoken in several segments."""
    spans = groupby(timestamps, key=lambda timestamp: (timestamp.text_start, timestamp.text_end))
    for (first, last), group in spans:
        times = list(group)
        yield Passage(times[0].start, times[-1].end, without_markup(text[first:last]))
