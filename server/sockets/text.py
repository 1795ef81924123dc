"""A text that a chat model may still be writing, and when each piece of it can be spoken."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from math import inf
from typing import NamedTuple

from stretto.models.request import MAX_TEXT_CHARACTERS
from stretto.models.text.clean import CJK, has_speech
from stretto.models.text.markup import complete, masked
from stretto.server.errors import ProtocolError

SILENCE_SECONDS = 0.3  # from the writer, after which a finished sentence is spoken
LONG_SILENCE_SECONDS = 1.0  # the same for one that may be finished, as at "$3." or "5 p.m."
IDLE_SECONDS = 60.0  # from the writer, after which the text is taken to have ended
WINDOW = 4000  # characters searched for a cut at a time
# A search costs too much to repeat for every token. One is due around a mark, until the next word
# has shown what the mark means, and otherwise after every few words.
MARK, MARK_REACH, STRIDE = re.compile(r"[^\w ]"), 8, 40
NUMBER_AND_DOT = re.compile(r"(?<=\d)\.\Z")
WHOLE_WORDS = re.compile(rf"(?:.*[\s{CJK}])?", re.DOTALL)

Rule = Callable[[str], int]  # how much of the waiting text to speak


class Flush(NamedTuple):
    """The pieces so far are to be spoken to their end, without waiting for more."""

    requests: int  # of the client's, that are to be answered then


class GrowingText:
    def __init__(self, longest_wait: float = inf) -> None:
        """After `longest_wait` seconds, even part of a sentence is spoken."""
        self.text = ""
        self.open = True
        self.timed_out = False
        self._longest_wait = longest_wait
        self._flushes: dict[int, int] = {}  # the requests at each offset, in order
        self._applied: set[Rule] = set()  # since the text last grew
        self._changed = asyncio.Event()
        self._changed_at = time.monotonic()

    def append(self, text: str, *, last: bool, flush: bool = False) -> None:
        if len(self.text) + len(text) > MAX_TEXT_CHARACTERS:
            message = f"The whole text is limited to {MAX_TEXT_CHARACTERS:,} characters."
            raise ProtocolError("text_too_long", message, "text")
        self.text += text
        self.open = not last
        if text:
            self._changed_at = time.monotonic()
            self._applied.clear()
        if flush or (self.open and not self._longest_wait):
            self._flushes[len(self.text)] = self._flushes.get(len(self.text), 0) + flush
        self._changed.set()

    def is_all(self, piece: str) -> bool:
        """Whether nothing can follow this first piece."""
        return not self.open and not self._flushes and piece == self.text

    async def pieces(self) -> AsyncIterator[str | Flush]:
        """The first clause, then whole sentences, then the rest. Joined, they are the text.

        The first has something to say, unless it is the last or fills a window.
        """
        given = seen = searched = 0
        waiting_since = inf
        while self.open or self._flushes:
            self._changed.clear()
            if (stop := next(iter(self._flushes), None)) is not None:
                window = self.text[given:stop]
                size = await asyncio.to_thread(_flushable, window, not given)
            else:
                window, size = self.text[given : given + WINDOW], 0
                near_mark, seen = MARK.search(window, max(seen - MARK_REACH, 0)), len(window)
                if near_mark or len(window) >= min(searched + STRIDE, WINDOW):
                    size = await asyncio.to_thread(_speakable, window, not given)
                    searched = len(window)
            if size:
                given, seen, searched, waiting_since = given + size, 0, 0, inf
                yield window[:size]
            if stop is not None:
                yield Flush(self._flushes.pop(stop))
            elif not size:
                if window.strip():
                    waiting_since = min(waiting_since, self._changed_at)
                await self._wait(given, waiting_since)
        yield self.text[given:]

    async def _wait(self, given: int, waiting_since: float) -> None:
        """Wait for more text. If none comes in time, flush some of what there is, or end it."""
        silent = self._changed_at + SILENCE_SECONDS
        overdue = waiting_since + self._longest_wait
        due: dict[Rule | None, float] = {
            _finished_sentences: silent,
            _likely_sentences: self._changed_at + LONG_SILENCE_SECONDS,
            _whole_words: overdue,
            len: max(silent, overdue),
            None: self._changed_at + IDLE_SECONDS,
        }
        rule = min((each for each in due if each not in self._applied), key=due.__getitem__)
        with suppress(TimeoutError):
            async with asyncio.timeout(due[rule] - time.monotonic()):
                await self._changed.wait()
        if self._changed.is_set():
            return
        if rule is None:
            self.open, self.timed_out = False, True
            return
        size = await asyncio.to_thread(rule, self.text[given:])
        if not self._changed.is_set():
            self._applied.add(rule)
            self._flushes[given + size] = 0


def _speakable(window: str, first: bool) -> int:
    return complete(window, first) or (WINDOW if len(window) == WINDOW else 0)  # it must move on


def _flushable(window: str, first: bool) -> int:
    """All but an unfinished tag."""
    plain = masked(window)
    return 0 if first and len(plain) < WINDOW and not has_speech(plain) else len(plain)


def _finished_sentences(waiting: str) -> int:
    """Those that no name or digit could go on with."""
    return _sentences_before(" Reyes ", NUMBER_AND_DOT.sub("", waiting))


def _likely_sentences(waiting: str) -> int:
    return _sentences_before(" The ", waiting)


def _sentences_before(word: str, waiting: str) -> int:
    settled = waiting[: len(masked(waiting))]
    return min(complete(settled + word, False), len(settled))


def _whole_words(waiting: str) -> int:
    words = WHOLE_WORDS.match(waiting)
    assert words
    return words.end()
