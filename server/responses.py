"""Sends a request's audio, chunked or whole, and cancels the request if the client leaves."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import IO

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stretto.engine import AudioStream, Engine, InputError, Request, SynthesisError
from stretto.server.encoders import Encoder

log = logging.getLogger(__name__)

SPOOL_BYTES = 4 * 2**20  # a whole body larger than this waits on disk
BLOCK_BYTES = 2**18


async def encoded(stream: AudioStream, encoder: Encoder) -> AsyncIterator[bytes]:
    """The file's bytes as they are made. The header waits for audio, and comes with it."""
    header = encoder.header()
    async for audio in stream:
        if data := await asyncio.to_thread(encoder.encode, audio):
            yield header + data
            header = b""
    yield header + await asyncio.to_thread(encoder.finish)


async def write_whole(stream: AudioStream, encoder: Encoder, file: IO[bytes]) -> int:
    """Write the file with its true sizes, rewind it, and return its length."""
    async for data in encoded(stream, encoder):
        await asyncio.to_thread(file.write, data)
    size = file.tell()
    file.seek(0)
    file.write(encoder.header(final=True))
    file.seek(0)
    return size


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
        self.engine, self.request, self.kind, self.rate = engine, request, kind, rate
        self.chunked = chunked

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send(send))
        watching = asyncio.create_task(_cancel_on_disconnect(receive, sending))
        try:
            await asyncio.wait([sending])
        finally:
            sending.cancel()
            watching.cancel()
        if not sending.cancelled():
            sending.result()

    async def _send(self, send: Send) -> None:
        with await self.engine.stream(self.request) as stream:
            encoder = self.kind(stream.sample_rate, self.rate)
            self.headers["x-sample-rate"] = str(encoder.rate)
            body = encoded(stream, encoder) if self.chunked else self._whole(stream, encoder)
            first = await anext(body)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            try:
                async for data in body:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
            except (SynthesisError, InputError) as error:
                log.error("A stream was broken off: %s", error)
            else:
                await send({"type": "http.response.body"})

    async def _whole(self, stream: AudioStream, encoder: Encoder) -> AsyncIterator[bytes]:
        with SpooledTemporaryFile(SPOOL_BYTES) as file:
            self.headers["content-length"] = str(await write_whole(stream, encoder, file))
            while block := await asyncio.to_thread(file.read, BLOCK_BYTES):
                yield block


async def _cancel_on_disconnect(receive: Receive, task: asyncio.Task[None]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    task.cancel()
