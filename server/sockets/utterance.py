"""One growing text on its way to a client as speech. Each protocol says what is sent."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from starlette.types import Scope

from stretto.engine import AudioStream
from stretto.server.encoders import Encoder
from stretto.server.encoders.streaming import encoded
from stretto.server.events import Part, Progress
from stretto.server.sockets.text import Flush, GrowingText
from stretto.server.transport.observe import observed


class Utterance(ABC):
    """Realtime calls it a response, and Cartesia a context."""

    def __init__(self, identity: str, text: GrowingText) -> None:
        self.id, self.text = identity, text
        self._stream: AudioStream | None = None
        self._cancelled = False
        self._segments_sent = 0
        self._sent = asyncio.Event()

    def begin(self, scope: Scope) -> asyncio.Task[None]:
        """The task ends once the client has been told of the outcome."""
        self._speaking = asyncio.create_task(self._speak(scope))
        return asyncio.create_task(self._finish())

    @property
    def active(self) -> bool:
        # Not `cancelling()`, which is also true while a timeout inside the task fires.
        return not (self._cancelled or self._speaking.done())

    def cancel(self) -> None:
        """Does not wait for the socket, so a client that is behind with reading frees its row."""
        self._cancelled = True
        self._speaking.cancel()

    @abstractmethod
    async def _start(self, text: str, more: AsyncIterator[str] | None) -> AudioStream | None:
        """Given the first piece, and the later ones if there can be any. None says nothing."""

    @abstractmethod
    def _encoder(self, source_rate: int) -> Encoder: ...

    @abstractmethod
    async def _send(self, part: Part) -> None: ...

    async def _flushed(self, requests: int) -> None:  # noqa: B027
        """The client has asked for this many flushes of the pieces so far. The next one waits."""

    @abstractmethod
    async def _end(self, error: BaseException | None) -> None:
        """The error is a `CancelledError` after `cancel`."""

    def _segments_to_come(self) -> int:
        return self._stream.segments - self._segments_sent if self._stream else 0

    async def _all_sent(self) -> None:
        """Wait until the audio of the pieces so far has been sent."""
        segments = self._segments_sent + self._segments_to_come()
        while self._segments_sent < segments:
            self._sent.clear()
            await self._sent.wait()

    async def _speak(self, scope: Scope) -> None:
        pieces = self._pieces()
        first = await anext(pieces)
        self._stream = await self._start(first, None if self.text.is_all(first) else pieces)
        if self._stream is None:
            return
        with observed(scope, self._stream) as stream:
            encoder = self._encoder(stream.sample_rate)
            progress = Progress(stream, encoder)
            async for data in encoded(stream, encoder):
                await self._send(part := progress.part(data))
                self._segments_sent += len(part.timestamps)
                self._sent.set()

    async def _pieces(self) -> AsyncIterator[str]:
        """As the engine takes them: after the first, an empty one is a flush."""
        async for piece in self.text.pieces():
            if not isinstance(piece, Flush):
                yield piece
                continue
            if self._stream:
                yield ""
            if piece.requests:
                await self._flushed(piece.requests)

    async def _finish(self) -> None:
        await asyncio.wait([self._speaking])
        cancelled = self._speaking.cancelled()
        await self._end(asyncio.CancelledError() if cancelled else self._speaking.exception())
