"""The words of a caller's text, and which of a segment's phones belong to each.

Nothing here depends on how a text is normalised: each word is read alone, and those readings are
matched to the segment's by edit distance.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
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
_MARKS = frozenset(MARKS)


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
    spans, groups = split(text), [group for run in runs for group in run.groups if group]
    is_spoken = np.array([group[0] not in _MARKS for group in groups], bool)
    sizes = list(map(len, groups))
    # Japanese has a group for each phrase. The other languages nearly always have one for a word.
    languages = [run.language for run in runs if run.language != "en"] or ["en"]
    if is_spoken.sum() == len(spans) and "ja" not in languages and _all_speak(text, spans):
        return Words(spans, (is_spoken.cumsum() * is_spoken).repeat(sizes))

    phones = [phone for group in groups if group[0] not in _MARKS for phone in group]
    readings = [_alone(front_end, text[a:b], languages[0], normalize) for a, b in spans]
    of_phones = np.zeros(sum(sizes), np.int64)
    of_phones[is_spoken.repeat(sizes)] = _match(readings, phones)
    return Words(spans, of_phones)


@lru_cache(1 << 13)
def _alone(front_end: FrontEnd, word: str, language: str, normalize: bool) -> Phones:
    try:
        runs = front_end.read(word, language, normalize=normalize, padded=False)
    except InputError:  # such as a kanji that has a reading only in its compound
        return (UNKNOWN,)
    return tuple(phone for run in runs for phone in run.phones if phone not in _MARKS)


def _all_speak(text: str, spans: list[Span]) -> bool:
    """A dash that says nothing could make up the count for a number that says two words."""
    return all(text[start].isalnum() or text[start:end].lower().islower() for start, end in spans)


def _match(readings: list[Phones], phones: list[str]) -> NDArray[np.int64]:
    """Each phone's word, counted from 1. A phone that no reading has joins the word before it."""
    from rapidfuzz.distance import Levenshtein

    expected = [phone for reading in readings for phone in reading]
    owners = np.arange(1, len(readings) + 1).repeat(list(map(len, readings)))
    found = np.zeros(len(phones), np.int64)
    for kind, first, last, start, stop in Levenshtein.opcodes(expected, phones).as_list():
        if kind in ("equal", "replace"):
            found[start:stop] = owners[first:last]
    return np.maximum.accumulate(found).clip(min=owners[0] if expected else 1)
