"""From a request's text to the ids that the talker reads."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text import segment
from stretto.models.text.clean import clean, has_speech
from stretto.models.text.joining import joined
from stretto.models.text.lexicon import Lexicon

# Of one segment. The characters take about 40 s, as did the longest clips in training.
MOST_TOKENS, MOST_CHARACTERS = 256, 600
FEWEST_TOKENS = 13  # a shorter sentence joins a neighbour; upstream takes it for too short as well
_SURROGATE = re.compile("[\ud800-\udfff]")

# (text, whether a special token's spelling is that token) -> ids
Tokenize = Callable[[str, bool], list[int]]


@dataclass(frozen=True)
class Template:
    """What stands around a text's ids. The talker was trained to see a short text several times."""

    start_of_text: int
    end_of_text: int
    start_of_speech: int
    apply_below: int = 0  # tokens
    target_text_tokens: int = 1
    max_repeats: int = 1

    def repeats(self, tokens: int) -> int:
        if not 0 < tokens < self.apply_below:
            return 1
        return min(self.max_repeats, math.ceil(self.target_text_tokens / tokens))

    def __call__(self, ids: Sequence[int]) -> list[int]:
        text = [self.start_of_text, *ids, self.end_of_text]
        return [*text * self.repeats(len(ids)), self.start_of_speech]


class Line(NamedTuple):
    """One segment as it is read, and where it stands in the request's text."""

    text: str
    ids: list[int]
    span: tuple[int, int]


class Script:
    def __init__(self, tokenize: Tokenize, lexicon: Lexicon | None = None) -> None:
        self.tokenize, self.lexicon = tokenize, lexicon or Lexicon()

    def lines(self, request: Request) -> Iterator[Line]:
        if not has_speech(request.text):
            raise InputError("The text has nothing to speak: no words or numbers.", "input")
        if not request.normalize and _SURROGATE.search(request.text):
            raise InputError("The text is not valid Unicode: it has half a character.", "input")
        return joined(
            self._sentences(request),
            lambda line: len(line.ids) < FEWEST_TOKENS,
            partial(self._join, request),
        )

    def _sentences(self, request: Request) -> Iterator[Line]:
        # By their spans, since a segment's own text may have a mark that only GPT-SoVITS wants.
        for _, start, end in request.segments():
            yield from self._fitted(request, start, end)

    def _join(self, request: Request, first: Line, second: Line) -> Line | None:
        (start, end), (resumes, stop) = first.span, second.span
        gap, text = request.text[end:resumes], request.text[start:stop]
        if request.normalize:  # A heading or an item of a list has no mark to end it.
            mark = "." if "\n" in gap and first.text[-1].isalnum() else ""
            text = first.text + mark + " " * bool(gap) + second.text
        ids = self.tokenize(text, not request.normalize)
        return Line(text, ids, (start, stop)) if _fits(text, ids) else None

    def _fitted(self, request: Request, start: int, end: int) -> Iterator[Line]:
        """The span's line, or those of its parts if it is too long."""
        text = written = request.text[start:end]
        if request.normalize:
            text = self.lexicon.respell(clean(written)).replace("\n", " ")
        ids = self.tokenize(text, not request.normalize)
        if _fits(text, ids):
            if ids:
                yield Line(text, ids, (start, end))
        elif not request.split or len(written) == 1:
            raise InputError(
                f"The text has {len(ids):,} tokens in {len(text):,} characters, and one segment of "
                f"this model holds {MOST_TOKENS} in {MOST_CHARACTERS}. "
                "Leave split on, or send less.",
                "split",
            )
        else:
            parts = [part[1:] for part in segment.split(written, segment.size(written) // 2)]
            if parts == [(0, len(written))]:  # an address, which the segmenter keeps whole
                parts = [(0, len(written) // 2), (len(written) // 2, len(written))]
            for first, last in parts:
                yield from self._fitted(request, start + first, start + last)


def _fits(text: str, ids: Sequence[int]) -> bool:
    return len(ids) <= MOST_TOKENS and segment.size(text) <= MOST_CHARACTERS
