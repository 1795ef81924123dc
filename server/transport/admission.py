"""Turns new work away when the server is crowded or stopping, and knows what is still live."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stretto.server.errors import RETRY_SOON, error_response
from stretto.server.transport.observe import PROBES, new_id, route_path

CROWDED = "stretto.crowded"  # in the state of a connection that came past the limit
STOPPING = "The server is shutting down."


@dataclass
class Door:
    closed: bool = False
    live: set[object] = field(default_factory=set)  # requests, and WebSockets that are speaking


class Admit:
    def __init__(self, app: ASGIApp, door: Door) -> None:
        self.app, self.door = app, door

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Probes are always answered, or a busy server would be taken for a dead one.
        if scope["type"] == "lifespan" or route_path(scope) in PROBES:
            return await self.app(scope, receive, send)
        if self.door.closed or CROWDED in scope.get("state", ()):
            crowded = "The server has too many connections.", "too_many_connections"
            message, code = (STOPPING, "shutting_down") if self.door.closed else crowded
            refusal = error_response(503, message, None, code, RETRY_SOON | {"connection": "close"})
            return await refusal(scope, receive, send)
        if scope["type"] == "http":
            visit = object()
            self.door.live.add(visit)
        else:
            visit = session = Session(self.door, receive, send)
            receive, send = session.receive, session.send
        try:
            return await self.app(scope, receive, send)
        finally:
            self.door.live.discard(visit)


class Session:
    """A Realtime socket may idle for hours, so it is live only while a response is open."""

    def __init__(self, door: Door, receive: Receive, send: Send) -> None:
        self._door, self._receive, self._send = door, receive, send
        self._responses = 0
        self._refusing = False

    async def receive(self) -> Message:
        while True:
            message = await self._receive()
            event = _event(message) if self._door.closed else {}
            creates = event.get("type") == "response.create"
            # Text for the latest response must not reach the one before a refused one.
            strays = self._refusing and "text" in event and not event.get("response_id")
            if not (creates or strays):
                return message
            self._refusing = True
            error = {"type": "server_error", "code": "shutting_down", "message": STOPPING}
            cause = {"param": None, "event_id": event.get("event_id")}
            refusal = {"type": "error", "event_id": new_id("event"), "error": error | cause}
            await self._send({"type": "websocket.send", "text": json.dumps(refusal)})

    async def send(self, message: Message) -> None:
        await self._send(message)
        if '"response.output_audio.delta"' in (message.get("text") or "")[:100]:
            return  # nearly every message, and not worth parsing
        kind = _event(message).get("type")
        self._responses += (kind == "response.created") - (kind == "response.done")
        if self._responses > 0:
            self._door.live.add(self)
        else:
            self._door.live.discard(self)


def _event(message: Message) -> dict[str, object]:
    try:
        event = json.loads(message.get("text") or message.get("bytes") or "")
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}
