"""The words of a caller's text, and which of a segment's phones belong to each.

Nothing here depends on how a text is normalised: each word is read alone, and those readings are
matched to the segment's by edit distance.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.models.errors import InputError
from stretto.models.text.clean import HAN, KANA
from stretto.models.text.frontend import FrontEnd, Run
from stretto.models.text.segment import Span
from stretto.models.text.symbols import MARKS, UNKNOWN, Phones

_OPENERS, _CLOSERS = "（(「『《【“‘", "，。、！？；：…—～,.!?;:）)」』》】”’"
_WIDE = rf"[{_OPENERS}]{{0,4}}+[{HAN}{KANA}]"
_WORD = re.compile(rf"{_WIDE}[{_CLOSERS}]*+|(?:(?!{_WIDE})\S)++")
_SPACED_WORD = re.compile(r"\S+")
# A dash that says nothing could make up the count for a number that says two words.
_NO_LETTERS = re.compile(r"(?<!\S)[^\w\s]++(?!\S)")
_MARKS = frozenset(MARKS)
_NO_READING = ((UNKNOWN,),)
_ACCENTS = ("[", "]", UNKNOWN)  # of Japanese, which depend on the phrase


def split(text: str) -> list[Span]:
    """At spaces, but Chinese and Japanese go by character. Marks stay with their word."""
    return [match.span() for match in (_SPACED_WORD if text.isascii() else _WORD).finditer(text)]


class Words(NamedTuple):
    """The words of one prompt."""

    spans: list[Span]  # from the start of its text
    of_phones: NDArray[np.int64]  # each phone's word, counted from 1; a pause has 0

    def part(self, start: int, stop: int) -> Words:
        """Those of a run of the phones. A word that is cut goes to the part where it ends."""

        def ended_by(phone: int) -> int:
            later = self.of_phones[phone:]
            return int(later.min(where=later > 0, initial=len(self.spans) + 1)) - 1

        if start == 0 and stop == len(self.of_phones):
            return self
        first, last = ended_by(start) if start else 0, ended_by(stop)
        own = self.of_phones[start:stop]
        return Words(self.spans[first:last], np.where((own > 0) & (own <= last), own - first, 0))


def locate(text: str, runs: Sequence[Run], front_end: FrontEnd, *, normalize: bool) -> Words:
    """The words of a text that the front end has read as these runs."""
    spans, units = split(text), _units(runs)
    spoken = [unit for unit in units if unit[0] not in _MARKS]
    language = next((run.language for run in runs if run.language != "en"), "en")
    found: Sequence[int] = range(1, len(spans) + 1)
    if len(spoken) != len(spans) or language == "ja" or _NO_LETTERS.search(text):
        readings = [_alone(front_end, text[a:b], language, normalize) for a, b in spans]
        found = _match(readings, spoken)
    owners = iter(found)
    of_units = [0 if unit[0] in _MARKS else next(owners) for unit in units]
    return Words(spans, np.array(of_units, np.int64).repeat(list(map(len, units))))


def _units(runs: Sequence[Run]) -> list[Phones]:
    """The phones of each word or mark. Japanese is grouped by phrase, so it goes by phone."""
    return [
        unit
        for run in runs
        for unit in (zip(run.phones) if run.language == "ja" else filter(None, run.groups))
    ]


@lru_cache(1 << 13)
def _alone(front_end: FrontEnd, word: str, language: str, normalize: bool) -> tuple[Phones, ...]:
    """A word with no reading of its own, such as "&", can match any."""
    units = []
    with suppress(InputError):
        units = _units(front_end.read(word, language, normalize=normalize, padded=False))
    return tuple(filter(_is_sound, units)) or _NO_READING


def _is_sound(unit: Phones) -> bool:
    return unit[0] not in _MARKS and unit[0] not in _ACCENTS


def _match(readings: list[tuple[Phones, ...]], units: list[Phones]) -> list[int]:
    """Each unit's word, counted from 1. One that no reading has joins the word before it."""
    from rapidfuzz.distance import Levenshtein

    expected = [unit for reading in readings for unit in reading]
    owners = np.arange(1, len(readings) + 1).repeat(list(map(len, readings)))
    places = [place for place, unit in enumerate(units) if _is_sound(unit)]
    edits = Levenshtein.opcodes(expected, [units[place] for place in places])
    found = np.ones(len(units), np.int64)
    for kind, first, last, start, stop in edits.as_list():
        if kind in ("equal", "replace"):
            found[places[start:stop]] = owners[first:last]
    matched: list[int] = np.maximum.accumulate(found).tolist()
    # "$5 million" is read in another order. A word that is left out gets the last one's last unit.
    for word, reading in enumerate(readings[1:], 2):
        end = bisect_right(matched, word)
        if reading != _NO_READING and matched[max(end - 2, 0) : end] == [word - 1] * 2:
            matched[end - 1] = word
    return matched
