"""An audiobook in one file: AAC in MP4, with chapter marks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import chain
from typing import IO, NamedTuple

import av

from stretto.models.contract import Audio
from stretto.server.books.loudness import frames

EXTENSIONS = ("m4b", "m4a")
_BITS_PER_SAMPLE = 3  # 66 kb/s for the starter
_LONGEST_TITLE = 200  # characters


class Mark(NamedTuple):
    """A chapter, in samples."""

    title: str
    start: int
    end: int


def write(
    chunks: Iterable[Audio],
    rate: int,
    marks: Iterable[Mark],
    tags: Mapping[str, str],
    file: IO[bytes],
) -> None:
    with av.open(file, "w", format="ipod") as container:
        container.metadata.update({name: _text(value) for name, value in tags.items() if value})
        stream = container.add_stream("aac", rate, {"aac_coder": "fast"}, layout="mono")
        stream.bit_rate = _BITS_PER_SAMPLE * rate
        container.set_chapters(
            [
                {
                    "id": number,
                    "start": mark.start,
                    "end": mark.end,
                    "time_base": Fraction(1, rate),
                    "metadata": {"title": _text(mark.title)},
                }
                for number, mark in enumerate(marks)
            ]
        )
        for frame in chain(frames(chunks, rate), [None]):
            container.mux(stream.encode(frame))


def _text(value: str) -> str:
    """A file's name may have bytes that are not UTF-8."""
    return value[:_LONGEST_TITLE].encode(errors="replace").decode()
