"""When each word is heard: by the model's alignment, or else by an estimate.

A word is given with the chunk that ends it, so most are timed before their segment's end is known.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from stretto.engine import alignment
from stretto.models.contract import Prompt
from stretto.models.text import segment, words
from stretto.models.text.markup import Parser
from stretto.models.text.segment import Span

# What an estimate allows at normal speed, until the request's own pace is known.
PHONE_SECONDS, LETTER_SECONDS, DIGIT_SECONDS, PAUSE_SECONDS = 0.08, 0.07, 0.35, 0.2
PAUSE_MARKS = tuple(",.!?;:…—，。、！？；：")
LEAST_LEFT_SECONDS = 0.1  # of a segment that has not ended


class Word(NamedTuple):
    """When it is heard, in seconds, and where it is in the caller's text, in characters."""

    start: float
    end: float
    text_start: int
    text_end: int
    text: str
    estimated: bool


class Progress(NamedTuple):
    """How far a segment has got. Times are in the request's audio."""

    prompt: Prompt
    text_span: Span  # in the plain text; it grows while the text is being written
    evidence: alignment.Evidence | None
    tokens: int  # drawn so far
    has_all_tokens: bool
    origin: float  # where the segment begins
    start: float  # where its newest chunk begins
    end: float
    last: bool


class WordTimer:
    """Times one request's words, a segment at a time."""

    def __init__(self, text: Parser, sample_rate: int) -> None:
        self._text, self._sample_seconds = text, 1 / sample_rate
        self._expected = self._actual = 1.0  # seconds at normal speed, for the request's pace
        self._given = 0  # the end of the last word given, in the caller's text
        self._time = 0.0  # when the last word that was timed ends
        self._begin_segment()

    def advance(self, at: Progress) -> list[Word]:
        """The words that end in the newest chunk."""
        if at.text_span != self._text_span:
            self._read(at)
        self._time = max(self._time, at.origin)
        found = []
        if self._done < len(self._spans):
            aligned = self._aligned(at)
            for start, end in self._estimated(at) if aligned is None else aligned:
                # New evidence cannot move a word's end into audio that has gone without it.
                start = max(start, self._time)
                end = max(start, end, at.start + self._sample_seconds)
                if end > at.end and not at.last:
                    break
                found += self._give(min(start, at.end), min(end, at.end), aligned is None)
        if at.last:
            if self._estimates:
                self._expected += sum(self._estimates)
                self._actual += (at.end - at.origin) * at.prompt.cadence.speed
            self._begin_segment()
        return found

    def _begin_segment(self) -> None:
        self._text_span: Span | None = None
        self._estimates: list[float] = []  # each word's seconds, and those of the pause after it
        self._done = 0  # words that have been timed
        self._held: Word | None = None  # the beginning of an element that is one word

    def _read(self, at: Progress) -> None:
        (first, end), own = at.text_span, at.prompt.words
        spans = own.spans if own else words.split(self._text.plain[first:end])
        self._spans, self._sources = spans, self._text.source_spans(spans, first)
        self._text_span, self._estimates = at.text_span, []
        if own:
            self._phones = np.bincount(own.of_phones, minlength=1 + len(spans))[1:].tolist()

    def _aligned(self, at: Progress) -> list[tuple[float, float]] | None:
        """The times of the next words, as far as the evidence goes."""
        if not (evidence := at.evidence):
            return None
        cadence, phones = at.prompt.cadence, self._phones[self._done :]
        step, whole = cadence.token_seconds, at.has_all_tokens and evidence.tokens == at.tokens
        stretches: alignment.Stretches | None = []
        if spoken := [word for word, count in enumerate(phones, self._done + 1) if count]:
            first, counts = round((self._time - at.origin) / step), list(filter(None, phones))
            stretches = alignment.search(
                evidence, first, spoken, counts, cadence.model_seconds, whole=whole
            )
        if stretches is None:
            return None
        if stretches and not whole and stretches[-1][1] == evidence.tokens:
            stretches.pop()  # It may go on.

        times = [(at.origin + step * start, at.origin + step * end) for start, end in stretches]
        for index, count in enumerate(phones):
            if not count and index <= len(times):  # It takes no time.
                end = times[index - 1][1] if index else self._time
                times.insert(index, (end, end))
        return times

    def _estimated(self, at: Progress) -> list[tuple[float, float]]:
        """The rest of the words share the time that is thought to be left."""
        self._estimates = self._estimates or self._estimate(at)
        cadence, end = at.prompt.cadence, at.end
        if not at.last:
            end = max(end, at.origin + at.tokens * cadence.token_seconds)
            if not at.has_all_tokens:
                expected = sum(self._estimates) * self._actual / self._expected / cadence.speed
                end = max(end + LEAST_LEFT_SECONDS, at.origin + expected)
        # It begins with the pause after the last word given.
        shares = list(accumulate([0, *self._estimates][2 * self._done :]))
        start, total = self._time, shares[-1] or 1
        if start + (end - start) * shares[1] / total <= at.start:  # The end is nearer than it was.
            start = at.start
        edges = [start + (end - start) * share / total for share in shares]
        edges[0] -= start - self._time
        return list(zip(edges[::2], edges[1::2], strict=False))

    def _estimate(self, at: Progress) -> list[float]:
        estimates = []
        for index, (start, end) in enumerate(self._spans):
            word = self._text.plain[at.text_span[0] + start : at.text_span[0] + end]
            if at.prompt.words:
                seconds = PHONE_SECONDS * self._phones[index]
            else:
                letters = segment.size("".join(filter(str.isalpha, word)))
                seconds = LETTER_SECONDS * letters + DIGIT_SECONDS * sum(map(str.isdigit, word))
            estimates += [seconds, PAUSE_SECONDS * word.rstrip("\"')”’」").endswith(PAUSE_MARKS)]
        return estimates

    def _give(self, start: float, end: float, estimated: bool) -> list[Word]:
        """The next word of the plain text. Those that stand for one of the caller's are joined."""
        (first, last), held = self._sources[self._done], self._held
        self._done, self._time, self._held = self._done + 1, end, None
        if held:
            start, first, estimated = held.start, held.text_start, estimated or held.estimated
        first = max(first, self._given)  # An earlier segment may have had the same text.
        word = Word(start, end, first, last, self._text.source[first:last], estimated)
        if self._done < len(self._sources) and self._sources[self._done][0] < last:
            self._held = word
        elif first < last:
            self._given = last
            return [word]
        return []
