"""api_v2's ways of cutting text, `cut0` to `cut5`.

They cut where upstream's do, but never inside a number, abbreviation or address, and keep every
mark. Each method chooses among the text's marks; then all go through the same steps.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from stretto.models.text import boundaries
from stretto.models.text.clean import URL
from stretto.models.text.segment import Segment, Span, reach, spoken

LEAD = ". "  # put before a very short opening, which the model would otherwise swallow

_SPLIT_MARKS = "，。？！,.?!~:：—…"
_SHORTEST_OPENING, _SHORTEST_PIECE, _LONGEST_PIECE = 4, 5, 510
_MARKS = re.compile(
    rf"{URL}|(?<=\d)[.,:：~](?=\d)|(?<=[０-９])，(?=[０-９])|(?<![.…])\.(?=[A-Za-z\d])|~~|!\["
    rf"|(?P<marks>[{_SPLIT_MARKS};、]++){boundaries.CLOSERS}",
    re.ASCII,
)


class _Mark(NamedTuple):
    marks: str
    start: int
    end: int

    def has(self, wanted: str) -> bool:
        return any(mark in wanted for mark in self.marks)


def _every_fourth(text: str, marks: list[_Mark]) -> list[int]:
    ends = _clause_ends(text, marks)
    return ends[3:-1:4][:-1]  # the last two groups are one


def _past_fifty(text: str, marks: list[_Mark]) -> list[int]:
    cuts = [0]
    for end in _clause_ends(text, marks):
        if end - cuts[-1] > 50 and len(text) - end >= 50:
            cuts.append(end)
    return cuts


def _clause_ends(text: str, marks: list[_Mark]) -> list[int]:
    ends = [mark.end for mark in marks if mark.has(_SPLIT_MARKS)]
    return ends if ends and not text[ends[-1] :].strip() else [*ends, len(text)]


def _at_dots(text: str, marks: list[_Mark]) -> list[int]:
    return [m.end for m in marks if m.has(".") and not text[m.start - 1 : m.start].isdigit()]


def _at(wanted: str) -> Callable[[str, list[_Mark]], list[int]]:
    return lambda _, marks: [mark.end for mark in marks if mark.has(wanted)]


METHODS = {
    "cut0": _at(""),
    "cut1": _every_fourth,
    "cut2": _past_fifty,
    "cut3": _at("。"),
    "cut4": _at_dots,
    "cut5": _at(",.;?!、，。？！：…"),
}


def split(text: str, method: str, *, english: bool) -> Iterator[Segment]:
    """Slices of the text. The first may have `LEAD` in front, which its span does not cover."""
    marks = list(_marks(text))
    opening = next((mark.start for mark in marks if mark.has(_SPLIT_MARKS)), len(text))
    leads = 0 < len(text[:opening].strip()) < _SHORTEST_OPENING
    # Upstream adds its mark before cutting, so the mark is counted, and lost if it is cut off.
    lead = [_Mark("." if english else "。", 0, 0)] * leads
    chosen = METHODS[method](text, lead + marks)
    leads = leads and method != "cut5" and method != ("cut4" if english else "cut3")

    newlines = (match.start() for match in re.finditer("\n", text))
    spans = _long_enough(text, sorted({0, *chosen, *newlines, len(text)}))
    ends = [mark.end for mark in marks]
    pieces = (piece for span in spans for piece in _short_enough(text, *span, ends))
    for index, segment in enumerate(spoken(text, pieces, _LONGEST_PIECE)):
        yield segment._replace(text=LEAD + segment.text) if leads and not index else segment


def _marks(text: str) -> Iterator[_Mark]:
    for match in _MARKS.finditer(text):
        marks = match["marks"]
        if not marks or not boundaries.is_open(text, match.end()):
            continue
        if marks != "." or boundaries.is_full_stop(text, match.start()):
            yield _Mark(marks, *match.span())


def _long_enough(text: str, cuts: list[int]) -> Iterator[Span]:
    """A short piece joins the next, and a short tail the one before."""
    kept, length = [0], 0
    for start, end in pairwise(cuts):
        length += len(text[start:end].strip("\r\n"))
        if length >= _SHORTEST_PIECE:
            kept.append(end)
            length = 0
    return pairwise([0, *kept[1:-1], len(text)])


def _short_enough(text: str, start: int, end: int, mark_ends: list[int]) -> Iterator[Span]:
    while (stop := reach(text, start, _LONGEST_PIECE)) < end:
        index = bisect_right(mark_ends, stop)
        cut = mark_ends[index - 1] if index else 0
        if cut < start + _SHORTEST_PIECE:
            cut = min(boundaries.forced_end(text, start, stop), end)
        yield start, cut
        start = cut
    yield start, end
