"""Sends a request's audio over HTTP, and cancels the request if the client leaves."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator
from contextlib import aclosing, suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stretto.engine import AudioStream, Engine, Request
from stretto.server import events
from stretto.server.encoders import Encoder
from stretto.server.encoders.streaming import encoded, whole
from stretto.server.names import start
from stretto.server.transport.observe import observed

T = TypeVar("T")
Body = AsyncGenerator[bytes, None]

DELTA = {"type": "speech.audio.delta"}


class AudioResponse(Response):
    """Nothing is sent before there is audio, so an early failure still gets its own status.

    A later one leaves the chunked body unfinished, which every HTTP client reports.
    """

    def __init__(
        self,
        engine: Engine,
        request: Request,
        kind: type[Encoder],
        rate: int | None = None,
        *,
        chunked: bool,
    ) -> None:
        super().__init__(media_type=kind.media_type)
        del self.headers["content-length"]
        if kind is Encoder and rate not in (None, kind.default_rate):
            self.headers["content-type"] += f";rate={rate}"  # Open WebUI converts by this
        if chunked:
            self.headers["x-accel-buffering"] = "no"  # or nginx would collect the chunks
        self.engine, self.request, self.kind, self.rate = engine, request, kind, rate
        self.chunked = chunked

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            await while_connected(receive, self._speak(scope, send))

    async def _speak(self, scope: Scope, send: Send) -> None:
        with observed(scope, await start(self.engine, self.request)) as stream:
            encoder = self.kind(stream.sample_rate, self.rate)
            self.headers["x-sample-rate"] = str(encoder.rate)
            async with aclosing(self._body(stream, encoder)) as body:
                await self._send(body, send)

    async def _send(self, body: Body, send: Send) -> None:
        data: bytes | None = await anext(body)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while data is not None:
            await send({"type": "http.response.body", "body": data, "more_body": True})
            try:
                data = await anext(body, None)
            except Exception as error:
                notice = self._notice(error)
                return await send({"type": "http.response.body", "body": notice, "more_body": True})
        return await send({"type": "http.response.body"})

    def _body(self, stream: AudioStream, encoder: Encoder) -> Body:
        return encoded(stream, encoder) if self.chunked else whole(stream, encoder, self._measured)

    def _measured(self, size: int) -> None:
        self.headers["content-length"] = str(size)

    def _notice(self, error: Exception) -> bytes:
        """Log the failure of a body, and return its last bytes."""
        events.failure(error)
        return b""


class SseResponse(AudioResponse):
    """The same file, in server-sent events: OpenAI's, unless a subclass has others.

    After an error event the transfer is still left broken, since LiveKit skips such events.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers.update({"content-type": "text/event-stream", "cache-control": "no-cache"})
        await super().__call__(scope, receive, send)

    def _events(self, part: events.Part) -> Iterator[str]:
        for word in part.words:
            yield json.dumps({"type": "speech.audio.word", **events.word_timing(word)})
        for piece in events.pieces(part.data):
            yield events.with_audio(DELTA, "audio", piece)
        for timestamp in part.timestamps:
            timing = events.timing(timestamp, self.request.text)
            yield json.dumps({"type": "speech.audio.timestamp", **timing})

    def _done_event(self, stream: AudioStream) -> str:
        usage = events.usage(self.request.text, stream.audio_seconds)
        return json.dumps({"type": "speech.audio.done", "usage": usage})

    def _error_event(self, error: Exception) -> str:
        return json.dumps({"type": "speech.audio.error", "error": events.failure(error)})

    async def _body(self, stream: AudioStream, encoder: Encoder) -> Body:
        progress = events.Progress(stream, encoder)
        async with aclosing(super()._body(stream, encoder)) as file:
            async for data in file:
                yield _framed(self._events(progress.part(data)))
        yield _framed([self._done_event(stream)])

    def _measured(self, size: int) -> None:
        """The file's size is not the body's."""

    def _notice(self, error: Exception) -> bytes:
        return _framed([self._error_event(error)])


def _framed(lines: Iterable[str]) -> bytes:
    return "".join(f"data: {line}\n\n" for line in lines).encode()


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Cancel the work, and raise ClientDisconnect, if the client leaves after sending its body."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        connected.reschedule(0)

    watching = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(None) as connected:
            return await work
    except TimeoutError:
        if connected.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()
