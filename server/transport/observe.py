"""Gives each request an id, one log line and its place in the metrics."""

from __future__ import annotations

import json
import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

if TYPE_CHECKING:
    from stretto.engine import AudioStream
    from stretto.server.transport.metrics import Metrics

log = logging.getLogger("stretto.requests")

RECORD = "stretto.record"  # its key in the scope
PROBES = ("/health", "/metrics")
CALLERS_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
NO_ANSWER = 499  # nginx's status for a client that left first
ANSWERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")


@contextmanager
def observed(scope: Scope, stream: AudioStream) -> Iterator[AudioStream]:
    """However the block ends, close the stream and add it to the request's record."""
    try:
        yield stream
    finally:
        stream.close()
        if record := scope.get(RECORD):
            record.add(stream)


def new_id(kind: str = "req") -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def request_id(scope: Scope) -> str:
    return scope[RECORD].id


def route_path(scope: Scope) -> str:
    """The path as the routes see it, wherever the app is mounted."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def log_line(level: int, **fields: object) -> None:
    """JSON in ASCII, so that no caller's string can start a line or reach a terminal."""
    if log.isEnabledFor(level):
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        shown = {k: round(v, 4) if isinstance(v, float) else v for k, v in fields.items()}
        log.log(level, json.dumps({"time": now, **shown}))


class Record:
    """One request, or one WebSocket with all its streams. It stands between them and the server."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, metrics: Metrics) -> None:
        self._scope, self._receive, self._send, self._metrics = scope, receive, send, metrics
        theirs = Headers(scope=scope).get("x-request-id", "")
        self.id = theirs if CALLERS_ID.fullmatch(theirs) else new_id()
        self._began = time.monotonic()
        self._status, self._bytes = NO_ANSWER, 0
        self._outcome: str | None = None
        self._cause: dict[str, str | None] = {}
        self._speech: dict[str, Any] = {}

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._outcome = self._outcome or "disconnected"
        elif message["type"] == "websocket.disconnect":
            self._outcome = "complete"
        return message

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind.endswith("http.response.body"):
            self._bytes += len(body := message.get("body", b""))
            if self._status >= 400 and body.startswith(b'{"error"'):
                error = json.loads(body)["error"]  # its message may quote the caller's text
                self._cause = {name: error[name] for name in ("code", "param")}
            if not message.get("more_body"):
                self._outcome = self._outcome or "complete"
        elif kind == "websocket.send":
            self._bytes += len(message.get("text") or message.get("bytes") or "")
        elif kind == "websocket.close":
            self._outcome = "complete"
        elif kind in ANSWERS:
            self._status = message.get("status", 101)
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id.encode())]
        await self._send(message)

    def add(self, stream: AudioStream) -> None:
        self._metrics.add(stream)
        self._speech = speech = self._speech or {
            "model": stream.model,
            "queue_seconds": stream.queued_seconds,
            "first_audio_seconds": stream.first_audio_seconds,
            "audio_seconds": 0.0,
            "streams": 0,
            "events": Counter(),
        }
        speech["audio_seconds"] += stream.audio_seconds
        speech["streams"] += 1
        speech["events"].update(stream.events)

    def close(self) -> None:
        scope, outcome = self._scope, self._outcome or "broken"
        route = getattr(scope.get("route"), "path", "none")
        self._metrics.requests.labels(route, self._status, outcome).inc()
        log_line(
            logging.DEBUG if route_path(scope) in PROBES else logging.INFO,
            id=self.id,
            client=(scope.get("client") or [None])[0],
            method=scope.get("method", "WEBSOCKET"),
            path=scope["path"][:200],  # never the query string, where api_v2 has the text
            status=self._status,
            **self._cause,
            outcome=outcome,
            seconds=time.monotonic() - self._began,
            bytes=self._bytes,
            **self._speech,
        )


class Observe:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        scope[RECORD] = record = Record(scope, receive, send, self.metrics)
        try:
            return await self.app(scope, record.receive, record.send)
        finally:
            record.close()
            del scope[RECORD]  # a cycle would keep the request until the collector ran
