"""Turns new work away when the server is crowded or stopping, and knows what is still live."""

from __future__ import annotations

from dataclasses import dataclass, field

from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.server.errors import RETRY_SOON, error_response
from stretto.server.transport import bodies
from stretto.server.transport.observe import PROBES, route_path

CROWDED = "stretto.crowded"  # in the state of a connection that came past the limit
STOPPING = "The server is shutting down."
FULL = "The server's WebSockets hold too much text. Try again soon."


@dataclass
class Door:
    closed: bool = False
    live: set[object] = field(default_factory=set)  # requests, and WebSockets' utterances
    socket_bytes: int = 0  # that all WebSockets hold


@dataclass
class Share:
    """Bytes that one WebSocket holds. All together have the same limit as bodies."""

    door: Door
    size: int = 0

    def fits(self, more: int) -> bool:
        is_small = self.size + more <= bodies.SMALL_BODY_BYTES
        return is_small or self.door.socket_bytes + more <= bodies.MAX_HELD_BYTES

    def add(self, size: int) -> None:
        self.size += size
        self.door.socket_bytes += size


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
        if scope["type"] == "websocket":  # its channel says when it is live
            return await self.app(scope, receive, send)
        self.door.live.add(visit := object())
        try:
            return await self.app(scope, receive, send)
        finally:
            self.door.live.discard(visit)
