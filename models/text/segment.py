"""Cuts text into segments of about a sentence, the unit that the engine batches.

A size counts a CJK character as three, since it takes about as long to say as three letters.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stretto.models.text import boundaries
from stretto.models.text.clean import CJK, has_speech

LIMIT = 200
_CJK_SIZE = 3
_SHORT_OPENING = 60  # a first sentence up to this size stays whole
_SHORTEST_CLAUSE = 10
_LONGEST_WAIT = 100  # for the first piece of a text that is still being written

_CJK = re.compile(f"[{CJK}]")
_NOT_SPACE = re.compile(r"\S")
# What could come next, and would undo a cut: more of a word or number, a word, a link's address.
_CONTINUATIONS = ("x", " x", "The ", "1", "21", "021", "2021", " 2021", " 5. ", "](x)", "(x)", "x)")

Span = tuple[int, int]


class Segment(NamedTuple):
    """What to read, and where it stands in the caller's text."""

    text: str
    start: int
    end: int


def split(text: str, limit: int = LIMIT) -> Iterator[Segment]:
    """Slices of the text, in order, each with something to say. The first is kept short."""
    if limit < 1:
        raise ValueError(f"The limit must be at least 1, not {limit}.")
    segments = spoken(text, _sentences(text, limit), limit)
    for first in segments:
        cut = _opening_end(text, first.start, first.end)
        if cut and size(first.text) > _SHORT_OPENING and _is_clause(text[cut : first.end]):
            yield from (_trimmed(text, first.start, cut), _trimmed(text, cut, first.end))
        else:
            yield first
        yield from segments


def complete(text: str, first: bool) -> int:
    """How many characters of a text that is still being written can be spoken now.

    That is the first clause if nothing has been spoken yet, and otherwise every whole sentence.
    A cut counts only if it would be made whatever comes next.
    """
    limit = _LONGEST_WAIT if first else LIMIT

    def cuts(longer: str) -> set[int]:
        spans = list(_sentences(longer, limit))
        openings = (_opening_end(longer, *span) for span in spans if first)
        return {*(end for _, end in spans), *filter(None, openings)}

    certain = set.intersection(*(cuts(text + more) for more in _CONTINUATIONS))
    ends = sorted((end for end in certain if end <= len(text)), reverse=not first)
    return next((end for end in ends if has_speech(text[:end])), 0)


def spoken(text: str, spans: Iterable[Span], limit: int) -> Iterator[Segment]:
    """A span with nothing to say joins a neighbour, or is left out if neither has room."""
    held_start = held_end = 0
    held_speaks = False
    for start, end in spans:
        speaks = has_speech(text[start:end])
        if held_end and not (held_speaks and speaks) and end <= reach(text, held_start, limit):
            held_end, held_speaks = end, held_speaks or speaks
            continue
        if held_speaks:
            yield _trimmed(text, held_start, held_end)
        held_start, held_end, held_speaks = start, end, speaks
    if held_speaks:
        yield _trimmed(text, held_start, held_end)


def size(text: str) -> int:
    return len(text) + (0 if text.isascii() else (_CJK_SIZE - 1) * len(_CJK.findall(text)))


def reach(text: str, start: int, limit: int) -> int:
    """The furthest end of a slice from `start` whose size is within the limit."""
    stop = start + limit
    for wide in _CJK.finditer(text, start, stop):
        if wide.end() > stop:
            break
        stop = max(stop - (_CJK_SIZE - 1), wide.start())
    return max(stop, start + 1)


def _sentences(text: str, limit: int) -> Iterator[Span]:
    end = 0
    while first := _NOT_SPACE.search(text, end):
        start = first.start()
        stop = reach(text, start, limit)
        end = boundaries.sentence_end(text, start, stop) or (
            len(text) if stop >= len(text) else boundaries.forced_end(text, start, stop)
        )
        yield start, end


def _opening_end(text: str, start: int, stop: int) -> int | None:
    ends = boundaries.clause_ends(text, start, stop)
    return next((end for end in ends if _is_clause(text[start:end])), None)


def _is_clause(text: str) -> bool:
    return size(text.strip()) >= _SHORTEST_CLAUSE and has_speech(text)


def _trimmed(text: str, start: int, end: int) -> Segment:
    piece = text[start:end].lstrip()
    start = end - len(piece)
    piece = piece.rstrip()
    return Segment(piece, start, start + len(piece))
