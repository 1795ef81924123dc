"""Joins the stored passages of some chapters, and their pauses, into one file and its cues."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np
import soxr

from stretto.engine import Passage as Cue
from stretto.models.contract import Audio
from stretto.server.books import cues, m4b
from stretto.server.books.loudness import Level, levelled, measure_file
from stretto.server.books.passages import Chapter
from stretto.server.books.store import Store
from stretto.server.encoders import ENCODERS

log = logging.getLogger(__name__)

FORMATS = (*ENCODERS, *m4b.EXTENSIONS)
# A lossy codec raises peaks, so its file is measured, and made again if it is over the ceiling.
_LOSSY_HEADROOM, _PEAK_STEP = 1.5, 0.5  # dB
_MOST_ENCODINGS = 4
_LOSSY = ("mp3", "opus", "aac", *m4b.EXTENSIONS)


class _Placed(NamedTuple):
    """A passage in the file, in samples."""

    text: str
    key: str
    rate: int  # of its stored audio
    start: int
    end: int  # of its pause


class Recording:
    """One file's audio. No more than a passage of it is in memory at a time."""

    def __init__(
        self, chapters: Sequence[Chapter], keys: Mapping[str, str], store: Store, speed: float
    ) -> None:
        self._store = store
        self._passages: list[_Placed] = []
        self._marks: list[m4b.Mark] = []
        lengths = {text: store.length(keys[text]) for _, each in chapters for text, *_ in each}
        self.rate = max(length.rate for length in lengths.values() if length)  # of several models
        end = 0
        for title, passages in chapters:
            first = end
            for text, seconds, _ in passages:
                length = lengths[text]
                assert length
                samples = length.samples * self.rate // length.rate
                pause = round(seconds / speed * self.rate)
                start, end = end, end + samples + pause
                self._passages.append(_Placed(text, keys[text], length.rate, start, end))
            self._marks.append(m4b.Mark(title, first, end))
        self.seconds = end / self.rate

    def write(
        self, file: IO[bytes], kind: str, level: Level | None, tags: Mapping[str, str]
    ) -> None:
        """The file must be open for reading too."""
        if not level:
            return self._encode(self._audio(), file, kind, tags)
        aim = Level(level.loudness, level.true_peak - _LOSSY_HEADROOM * (kind in _LOSSY))
        for _ in range(_MOST_ENCODINGS):
            chunks, heard = levelled(self._audio, self.rate, aim)
            self._encode(chunks, file, kind, tags)
            heard = measure_file(file) if kind in _LOSSY else heard
            if (excess := heard.true_peak - level.true_peak) <= 0 or kind not in _LOSSY:
                break
            aim = aim._replace(true_peak=aim.true_peak - excess - _PEAK_STEP)
        if abs(heard.loudness - level.loudness) > 1 or (excess > 0 and kind in _LOSSY):
            log.warning("The target cannot be met: the file is at %.1f LUFS and %.1f dBTP.", *heard)
        return None

    def _encode(
        self, chunks: Iterable[Audio], file: IO[bytes], kind: str, tags: Mapping[str, str]
    ) -> None:
        file.seek(0)
        file.truncate()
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
        for text, key, _, start, end in self._passages:
            words = self._store.words(key, text)
            yield from cues.of_passage(text, words, start / self.rate, end / self.rate)

    def _audio(self) -> Iterator[Audio]:
        for _, key, rate, start, end in self._passages:
            audio = self._store.audio(key)
            if rate != self.rate:
                audio = soxr.resample(audio, rate, self.rate)[: end - start]
            yield np.pad(audio, (0, end - start - len(audio)))
