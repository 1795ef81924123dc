"""One request's text on its way to prompts: its pieces, their markup, and how far it is read."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterator
from dataclasses import replace
from math import inf
from random import Random
from typing import NamedTuple

from stretto.engine.sequence import RequestState
from stretto.engine.word_times import WordTimer
from stretto.models.contract import Model, Prompt, Reader
from stretto.models.errors import InputError
from stretto.models.request import RANGES, Request
from stretto.models.text.clean import has_speech
from stretto.models.text.markup import MOST_SILENCE, Break, Parser, Run, Style

SEGMENTS_IN_FLIGHT = 3  # prepared and not yet spoken, for each running request
LONG_PIECE = 1000  # characters; a longer piece is parsed away from the event loop
USUAL_PAUSE = 0.3  # seconds after a segment, which do not count as added silence

Piece = list[Run | Break]  # An empty one is a flush.

_seeds = Random()


class Position(NamedTuple):
    """Of a segment or a break in a request's text."""

    piece: int
    item: int  # within that piece


class SuspendedError(Exception):
    """The request's model is being unloaded."""


class TextInput:
    """One request's text, which may still be arriving, and how far it has been read."""

    def __init__(self, state: RequestState, request: Request, more: AsyncIterable[str] | None):
        self.state, self.request = state, request
        self.seed = _seeds.getrandbits(63) if request.seed is None else request.seed
        self.in_pieces = more is not None
        self.more = None if more is None else aiter(more)  # until it has ended
        self.parser = state.text = Parser(request.voices, enabled=request.normalize)
        if request.timestamps == "word":
            state.word_timer = WordTimer(self.parser, state.model.spec.sample_rate)
        self.pieces: list[Piece] = []
        self.coming: asyncio.Future[str | None] | None = None  # the next piece
        self.waiting_since = inf  # for that
        self.segments = 0  # given to the scheduler
        self.pause_samples = 0  # after the last of those, which count towards a break
        self.position = Position(0, 0)  # of the next one
        self.recent: deque[Position] = deque(maxlen=SEGMENTS_IN_FLIGHT)  # of the last ones
        self.suspended = False
        self._added_pauses = 0.0  # seconds
        self.can_resume = True  # unless its model reads on from piece to piece

    async def add(self, text: str) -> None:
        last = self.more is None
        if len(text) > LONG_PIECE:
            piece = await asyncio.to_thread(self._parse, text, last)
        else:
            piece = self._parse(text, last)
        if piece or not (text or last):
            self.pieces.append(piece)

    def _parse(self, text: str, last: bool) -> Piece:
        """Too much silence is refused before any of the piece is spoken."""
        piece = self.parser.feed(text, last=last)
        if (added := (self.request.pause or 0) - USUAL_PAUSE) > 0:
            runs = (replace(self.request, text=run.text) for run in piece if isinstance(run, Run))
            self._added_pauses += added * sum(1 for run in runs for _ in run.segments())
        if self._added_pauses + self.parser.all_silence > MOST_SILENCE:
            raise InputError(
                f"Pauses and breaks may add {MOST_SILENCE:,g} s at most to one request. "
                "Shorten the pause, or send the text in several requests.",
                "pause",
            )
        return piece

    async def until(self, condition: Callable[[], bool]) -> None:
        """Also returns once the request has ended."""
        while not (self.suspended or self.state.ended or condition()):
            self.state.progressed.clear()
            await self.state.progressed.wait()
        if self.suspended:
            raise SuspendedError

    async def has_piece(self, clock: Callable[[], float]) -> bool:
        """Wait until there is a piece to read at `position`, or there never will be."""
        while self.position.piece == len(self.pieces) and self.more and not self.state.ended:
            if not self.coming:
                self.coming = asyncio.ensure_future(anext(self.more, None))
                self.coming.add_done_callback(lambda _: self.state.progressed.set())
                self.waiting_since = clock()
            await self.until(self.coming.done)
            if self.coming.done():
                text, self.coming, self.waiting_since = self.coming.result(), None, inf
                if text is None:
                    self.more = None
                await self.add(text or "")
        return self.position.piece < len(self.pieces) and not self.state.ended


class RunReader:
    """Has a model read the runs of a request, each with its own speed, volume and voice."""

    def __init__(self, model: Model, text: TextInput) -> None:
        self._model, self._text, self._request = model, text, text.request
        self._reader: Reader | None = None
        self._manner = Style(), self._request.language  # of that reader

    def read(self, piece: Piece) -> Iterator[Prompt | Break]:
        """Lazily, on a text thread."""
        runs, language = [item for item in piece if isinstance(item, Run)], self._request.language
        if len(runs) > 1:  # No audio may go out before a fault in the last run is found.
            whole = self._text.parser.plain[runs[0].start : runs[-1].end]
            language = self._model.check_text(whole, self._request)
        if not piece:
            self.close()
        for item in piece:
            if isinstance(item, Run):
                alone = len(runs) == 1 and not self._text.in_pieces
                yield from (self._finished(p, item) for p in self._prompts(item, language, alone))
            if isinstance(item, Break) or item.cut:
                self.close()
            if isinstance(item, Break):
                yield item

    def close(self) -> None:
        """No segment will read on into what comes next."""
        if self._reader:
            self._reader.close()

    def _prompts(self, run: Run, language: str, alone: bool) -> Iterator[Prompt]:
        if alone:
            return self._model.prompts(self._styled(run.text, run.style, language))
        if not self._reader or (run.style, language) != self._manner:
            self.close()
            first = self._reader.request.text if self._reader else run.text
            self._manner = run.style, language
            self._reader = self._model.reader(self._styled(first, run.style, language))
            self._text.can_resume &= type(self._reader) is Reader
        return self._reader.write(run.text, run.start)

    def _styled(self, text: str, style: Style, language: str) -> Request:
        request, (slowest, fastest) = self._request, RANGES["speed"]
        if (text, style, language) == (request.text, Style(), request.language):
            return request
        voice = request.voice if style.voice is None else (request.voices or {})[style.voice]
        speed = min(max(request.speed * style.speed, slowest), fastest)
        return replace(request, text=text, speed=speed, voice=voice, language=language)

    def _finished(self, prompt: Prompt, run: Run) -> Prompt:
        if (volume := self._request.volume * run.style.volume) != 1:
            prompt = replace(prompt, volume=min(volume, RANGES["volume"][1]))
        if not run.pauses and not has_speech(run.text[max(prompt.text_span[1] - run.start, 0) :]):
            prompt = replace(prompt, pause_samples=0)
        return prompt
