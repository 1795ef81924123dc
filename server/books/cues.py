"""Subtitles that can be read: a passage's words, cut into cues and lines at the best places."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel

from stretto.engine import Passage as Cue
from stretto.engine import Word
from stretto.models.text.clean import HAN, KANA, without_markup
from stretto.models.text.markup import without_tags
from stretto.models.text.tables import word_set

LINE = 42  # columns; a CJK character takes two
SHORTEST, LONGEST = 1.0, 7.0  # seconds
_LONGEST_SILENCE = 1.5  # seconds, within a cue

# What a line may end with: a word, or a CJK character with its marks. A longer word is cut.
_TOKEN = re.compile(
    rf"\s*(?:[「『（《“‘]{{0,4}}[{HAN}{KANA}][^\w\s「『（《“‘]{{0,8}}"
    rf"|[^\s{HAN}{KANA}가-힣]{{1,{LINE}}}(?![가-힣])|[^\s{HAN}{KANA}]{{1,{LINE // 2}}})"
)
_SENTENCE_END = re.compile(r"[.!?…。！？]\W*\Z")
_CLAUSE_END = re.compile(r"[,;:—–，、；：)]\W*\Z")
_TITLES = word_set("mr. mrs. ms. dr. st. prof.")
_LEANING = _TITLES | word_set("a an the of to in on at for with by from and or my his her their")
_OPENERS = word_set("and but or because that which who when while if with")


class _Token(NamedTuple):
    text: str  # with the space before it
    start: float
    end: float


def of_passage(text: str, words: Sequence[Word], start: float, end: float) -> Iterator[Cue]:
    """`start` and `end` are the seconds between which the passage and its pause lie."""
    tokens = _tokens(text, words)
    cuts = _cuts(tokens, end - start)
    for first, last in pairwise(cuts):
        begins, ends = tokens[first].start, tokens[last - 1].end
        following = tokens[last].start if last < len(tokens) else end - start
        ends = min(max(ends, begins + SHORTEST), following)
        yield Cue(start + begins, start + ends, _lines(tokens[first:last]))


def _tokens(text: str, words: Sequence[Word]) -> list[_Token]:
    """What the reader sees, with no markup, timed by aligning its characters with the words'."""
    shown = without_markup(without_tags(text))
    written = [without_tags(word.text) for word in words]
    times = [
        (word.start + index * step, word.start + (index + 1) * step)
        for word, letters in zip(words, written, strict=True)
        for step in [(word.end - word.start) / (len(letters) or 1)]
        for index in range(len(letters))
    ]
    matched = {
        block.a + index: times[block.b + index]
        for block in Indel.opcodes(shown, "".join(written)).as_matching_blocks()
        for index in range(block.size)
    }
    tokens, clock = [], 0.0
    for token in _TOKEN.finditer(shown):
        spans = [matched[i] for i in range(*token.span()) if i in matched and shown[i] != " "]
        begins, clock = (spans[0][0], spans[-1][1]) if spans else (clock, clock)
        tokens.append(_Token(token[0], begins, clock))
    return tokens


def _cuts(tokens: list[_Token], seconds: float) -> list[int]:
    """The first token of each cue, and then their number: the division that costs least."""
    best: list[tuple[float, int]] = [(0.0, 0)]
    for last in range(1, len(tokens) + 1):
        is_last = last == len(tokens)
        following = seconds if is_last else tokens[last].start
        cost = 0.0 if is_last else _cut_cost(tokens[last - 1], tokens[last])
        choices, width = [], 0
        for first in reversed(range(last)):
            width += _width(tokens[first].text)
            if first < last - 1:
                lasts = tokens[last - 1].end - tokens[first].start
                silence = tokens[first + 1].start - tokens[first].end
                if lasts > LONGEST or silence > _LONGEST_SILENCE:
                    break
                if width > LINE and not _fits(tokens[first:last]):
                    break
                cost += 2 * (not _cut_cost(tokens[first], tokens[first + 1]))  # a second sentence
            is_brief = following - tokens[first].start < SHORTEST
            choices.append((best[first][0] + cost + 1 + 20 * is_brief + _unevenness(width), first))
        best.append(min(choices))
    cuts = [len(tokens)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][1])
    return cuts[::-1]


def _unevenness(width: int) -> float:
    """Between equal places to cut, this prefers cues of equal length."""
    return (width / (2 * LINE)) ** 2


def _cut_cost(before: _Token, after: _Token) -> float:
    """Nothing after a sentence, and most after a word that leans on the next."""
    if before.text.strip().lower() in _LEANING or not any(map(str.isalnum, after.text)):
        return 8
    if _SENTENCE_END.search(before.text) and not after.text.strip()[0].islower():
        return 0
    if _CLAUSE_END.search(before.text) or _SENTENCE_END.search(before.text):
        return 1
    return 3 if after.text.strip() in _OPENERS else 5


def _fits(tokens: list[_Token]) -> bool:
    return any(True for _ in _line_breaks(tokens))


def _line_breaks(tokens: list[_Token]) -> Iterator[tuple[int, int]]:
    """Each token that could begin a second line, and the difference of the lines' widths."""
    widths = [_width(token.text) for token in tokens]
    upper, total = -tokens[0].text.startswith(" "), sum(widths)
    total += upper
    for index in range(1, len(tokens)):
        upper += widths[index - 1]
        lower = total - upper - tokens[index].text.startswith(" ")
        if upper <= LINE and lower <= LINE:
            yield index, abs(upper - lower)


def _lines(tokens: list[_Token]) -> str:
    def joined(some: list[_Token]) -> str:
        return "".join(token.text for token in some).strip()

    if len(tokens) == 1 or _width(joined(tokens)) <= LINE:
        return joined(tokens)
    _, index = min(
        (_cut_cost(tokens[index - 1], tokens[index]) + difference / 8, index)
        for index, difference in _line_breaks(tokens)
    )
    return f"{joined(tokens[:index])}\n{joined(tokens[index:])}"


@lru_cache(maxsize=1 << 12)
def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in ("W", "F")) for char in text)
