"""A response's text, which a chat model may still be writing."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator

from stretto.models.request import MAX_TEXT_CHARACTERS
from stretto.models.text.segment import complete
from stretto.server.routes.realtime.messages import ProtocolError

IDLE_SECONDS = 60.0
WINDOW = 4000  # characters searched for a cut at a time
# A search costs too much to repeat for every token. One is due around a mark, until the next word
# has shown what the mark means, and otherwise after every few words.
MARK, MARK_REACH, STRIDE = re.compile(r"[^\w ]"), 8, 40


class GrowingText:
    def __init__(self) -> None:
        self.text = ""
        self.open = True
        self.timed_out = False
        self._changed = asyncio.Event()
        self._changed_at = time.monotonic()

    def append(self, text: str, *, last: bool) -> None:
        if len(self.text) + len(text) > MAX_TEXT_CHARACTERS:
            message = f"A response's text is limited to {MAX_TEXT_CHARACTERS:,} characters."
            raise ProtocolError("text_too_long", message, "text")
        self.text += text
        self.open = not last
        if text:
            self._changed_at = time.monotonic()
        self._changed.set()

    async def pieces(self) -> AsyncIterator[str]:
        """The first clause, then whole sentences, then the rest. Joined, they are the text."""
        given = seen = searched = 0
        while self.open:
            self._changed.clear()
            window, size = self.text[given : given + WINDOW], 0
            near_mark, seen = MARK.search(window, max(seen - MARK_REACH, 0)), len(window)
            if near_mark or len(window) >= min(searched + STRIDE, WINDOW):
                size, searched = await _speakable(window, first=not given), len(window)
            if size:
                given, seen, searched = given + size, 0, 0
                yield window[:size]
            else:
                await self._wait()
        yield self.text[given:]

    async def _wait(self) -> None:
        """A writer who falls silent is taken to have finished, so that no text is lost."""
        try:
            async with asyncio.timeout(self._changed_at + IDLE_SECONDS - time.monotonic()):
                await self._changed.wait()
        except TimeoutError:
            if time.monotonic() >= self._changed_at + IDLE_SECONDS and self.open:
                self.open, self.timed_out = False, True


async def _speakable(window: str, *, first: bool) -> int:
    size = await asyncio.to_thread(complete, window, first)
    return size or (WINDOW if len(window) == WINDOW else 0)  # a full window must move on
