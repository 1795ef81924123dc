"""Joins the stored passages of some chapters, and their pauses, into one file and its cues."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from stretto.engine import Passage as Cue
from stretto.models.contract import Audio
from stretto.server.books import cues, loudness, m4b
from stretto.server.books.passages import Chapter
from stretto.server.books.store import Store
from stretto.server.encoders import ENCODERS

log = logging.getLogger(__name__)

FORMATS = (*ENCODERS, *m4b.EXTENSIONS)
# Decibels under the ceiling at which the limiter works. A lossy codec raises peaks again.
_HEADROOM, _LOSSY_HEADROOM = 0.3, 1.5
_LOSSY = ("mp3", "opus", "aac", *m4b.EXTENSIONS)


class Level(NamedTuple):
    loudness: float  # LUFS
    true_peak: float  # dBTP


class _Placed(NamedTuple):
    """A passage in the file, in samples."""

    text: str
    key: str
    start: int
    pause: int
    end: int  # of its pause


class Recording:
    """One file's audio. No more than a passage of it is in memory at a time."""

    def __init__(
        self, chapters: Sequence[Chapter], keys: Mapping[str, str], store: Store, speed: float
    ) -> None:
        self._store = store
        self._passages: list[_Placed] = []
        self._marks: list[m4b.Mark] = []
        end = 0
        for title, passages in chapters:
            first = end
            for text, seconds in passages:
                length = store.length(keys[text])
                assert length
                self.rate, pause = length.rate, round(seconds / speed * length.rate)
                start, end = end, end + length.samples + pause
                self._passages.append(_Placed(text, keys[text], start, pause, end))
            self._marks.append(m4b.Mark(title, first, end))
        self.seconds = end / self.rate

    def write(
        self, file: IO[bytes], kind: str, level: Level | None, tags: Mapping[str, str]
    ) -> None:
        chunks = self._levelled(level, kind) if level else self._audio()
        if kind in m4b.EXTENSIONS:
            return m4b.write(chunks, self.rate, self._marks, tags, file)
        encoder = ENCODERS[kind](self.rate)
        file.write(encoder.header())
        file.writelines(map(encoder.encode, chunks))
        file.write(encoder.finish())
        file.seek(0)
        file.write(encoder.header(final=True))
        return None

    def cues(self) -> Iterator[Cue]:
        for text, key, start, _, end in self._passages:
            words = self._store.words(key, text)
            yield from cues.of_passage(text, words, start / self.rate, end / self.rate)

    def _audio(self) -> Iterator[Audio]:
        for passage in self._passages:
            yield self._store.audio(passage.key)
            if passage.pause:
                yield np.zeros(passage.pause, np.float32)

    def _levelled(self, level: Level, kind: str) -> Iterable[Audio]:
        ceiling = level.true_peak - (_LOSSY_HEADROOM if kind in _LOSSY else _HEADROOM)
        decibels, reached = loudness.gain(self._audio, self.rate, level.loudness, ceiling)
        if abs(reached - level.loudness) > 1:
            log.warning("Under that --true-peak, the loudness reaches only %.1f LUFS.", reached)
        return loudness.limited(self._audio(), self.rate, decibels, ceiling)
