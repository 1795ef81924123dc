"""Cartesia's text-to-speech API, for its existing clients. docs/realtime.md is its manual."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response, WebSocket
from starlette.types import Receive, Scope, Send

from stretto.engine import AudioStream, Engine, Request
from stretto.server import events
from stretto.server.errors import openai_error
from stretto.server.names import VoiceNames
from stretto.server.responses import AudioResponse, SseResponse
from stretto.server.routes.cartesia.fields import FIELD_NAMES, CartesiaBytesBody, CartesiaSseBody
from stretto.server.routes.cartesia.replies import Replies
from stretto.server.routes.cartesia.session import Session
from stretto.server.schemas import ERRORS

PATHS = ("/tts/bytes", "/tts/sse")
AUDIO: dict[str, Any] = {"description": "The speech.", "content": {"audio/*": {}}}
EVENTS: dict[str, Any] = {"description": "The speech.", "content": {"text/event-stream": {}}}


def error_shape(error: Exception) -> Response:
    """The clients show the body as it is."""
    return openai_error(error, FIELD_NAMES)


def routes(engine: Engine, voices: VoiceNames) -> APIRouter:
    router = APIRouter(tags=["Cartesia"])

    @router.websocket("/tts/websocket")
    async def websocket(socket: WebSocket) -> None:
        await socket.accept()
        await Session(socket, engine, voices).run()

    @router.post("/tts/bytes", response_class=Response, responses={200: AUDIO, **ERRORS})
    async def tts_bytes(body: CartesiaBytesBody) -> Response:
        """Speak a text, as headerless samples or a file."""
        kind, rate = body.output_format.kind, body.output_format.sample_rate
        chunked = kind.streams_by_default
        request = await body.request(engine, voices, body.transcript, words=False, stream=chunked)
        return AudioResponse(engine, request, kind, rate, chunked=chunked)

    @router.post("/tts/sse", response_class=Response, responses={200: EVENTS, **ERRORS})
    async def tts_sse(body: CartesiaSseBody) -> Response:
        """Speak a text, in the socket's messages."""
        words = bool(body.add_timestamps)
        return Events(
            engine, await body.request(engine, voices, body.transcript, words=words), body
        )

    return router


class Events(SseResponse):
    def __init__(self, engine: Engine, request: Request, body: CartesiaSseBody) -> None:
        output = body.output_format
        super().__init__(engine, request, output.kind, output.sample_rate, chunked=True)
        self._context_id = body.context_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._replies = Replies(scope, self._context_id)
        await super().__call__(scope, receive, send)

    def _events(self, part: events.Part) -> Iterator[str]:
        yield from self._replies.timestamps(part.words)
        yield from map(self._replies.chunk, events.pieces(part.data))

    def _done_event(self, stream: AudioStream) -> str:
        return self._replies.done()

    def _error_event(self, error: Exception) -> str:
        return self._replies.error(error)
