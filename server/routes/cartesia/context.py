"""One context of the socket: its text, spoken and sent as chunks."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import numpy as np
from starlette.types import Scope

from stretto.engine import AudioStream
from stretto.models.text.markup import Parser, Run
from stretto.server import events
from stretto.server.encoders import Encoder
from stretto.server.routes.cartesia.fields import Message
from stretto.server.routes.cartesia.replies import Replies
from stretto.server.sockets.channel import Channel
from stretto.server.sockets.text import GrowingText
from stretto.server.sockets.utterance import Utterance

BUFFER_DELAY_MS = 3000
KEEP_ALIVE_SECONDS = 2.0  # Pipecat gives a context up after 3 with no chunk, and LiveKit after 10
FILLER_SECONDS = 0.08  # of silence in one chunk
FILLER_LEAD_SECONDS = 0.1  # it is sent this long before the audio would run out, to cover jitter

Start = Callable[[Message, str, AsyncIterator[str] | None], Awaitable[AudioStream]]


class Context(Utterance):
    """A context that is written in pieces is kept alive while it waits for text or in the queue.

    The plugins time words by the clock, from the first chunk, and other clients by the samples. So
    a context with word times fills each wait with silence, and both ways are right.
    """

    def __init__(
        self,
        identity: str,
        channel: Channel[Context],
        start: Start,
        settings: Message,
        on_failure: Callable[[str], None],
    ) -> None:
        """`on_failure` is given the id, if the context fails while more text is to come."""
        delay = settings.max_buffer_delay_ms
        super().__init__(
            identity, GrowingText((BUFFER_DELAY_MS if delay is None else delay) / 1000)
        )
        self._write, self._replies = channel.write, Replies(channel.scope, identity)
        self._start_stream, self._settings, self._on_failure = start, settings, on_failure
        self._keeping_alive: asyncio.Task[None] | None = None
        self._played_until: float | None = None  # if the client plays each chunk as soon as it can
        self._filled_seconds = 0.0

    async def _speak(self, scope: Scope) -> None:
        self._begin_wait(between_segments=True)
        try:
            await super()._speak(scope)
        except Exception:
            if self.text.open:
                self._on_failure(self.id)
            raise
        finally:
            self._end_wait()

    async def _start(self, text: str, more: AsyncIterator[str] | None) -> AudioStream | None:
        """A turn may end with nothing to say, which is no error."""
        if more is None and not await asyncio.to_thread(self._has_speech, text):
            return None
        return await self._start_stream(self._settings, text, more)

    def _has_speech(self, text: str) -> bool:
        items = Parser(enabled=self._settings.normalization != "off").feed(text, last=True)
        return any(isinstance(item, Run) for item in items)

    def _encoder(self, source_rate: int) -> Encoder:
        output = self._settings.output_format
        return output.kind(source_rate, output.sample_rate)

    async def _send(self, part: events.Part) -> None:
        self._end_wait()
        for line in self._replies.timestamps(part.words, self._filled_seconds):
            await self._write(line)
        self._play(part.seconds)
        for piece in events.pieces(part.data):
            await self._write(self._replies.chunk(piece))
        # A break's silence can come by itself, with no timestamp.
        self._begin_wait(between_segments=bool(part.timestamps) or not self._segments_to_come())

    async def _flushed(self, requests: int) -> None:
        await self._all_sent()
        for _ in range(requests):
            await self._write(self._replies.flush_done())

    async def _end(self, error: BaseException | None) -> None:
        """A cancel gets no reply: Cartesia's package would hand it to another context."""
        if isinstance(error, Exception):
            await self._write(self._replies.error(error))
        elif error is None:
            await self._write(self._replies.done())

    def _begin_wait(self, *, between_segments: bool) -> None:
        if self._settings.continues:
            fill = between_segments and bool(self._settings.add_timestamps)
            self._keeping_alive = asyncio.create_task(self._keep_alive(fill=fill))

    def _end_wait(self) -> None:
        if self._keeping_alive:
            self._keeping_alive.cancel()

    async def _keep_alive(self, *, fill: bool) -> None:
        rate = self._settings.output_format.sample_rate
        samples = round(FILLER_SECONDS * rate) if fill else 0
        while True:
            wait = KEEP_ALIVE_SECONDS
            if fill and self._played_until is not None:
                wait = min(wait, self._played_until - FILLER_LEAD_SECONDS - time.monotonic())
            await asyncio.sleep(wait)
            self._filled_seconds += samples / rate
            self._play(samples / rate)
            silence = self._encoder(rate).encode(np.zeros(samples, np.float32))
            await self._write(self._replies.chunk(silence))

    def _play(self, seconds: float) -> None:
        self._played_until = max(self._played_until or 0, time.monotonic()) + seconds
