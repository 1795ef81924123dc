"""The way out to one client."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import count

from starlette.websockets import WebSocket, WebSocketDisconnect

from stretto.server import events
from stretto.server.transport.observe import new_id


class Channel:
    """Nothing is queued here. A sender waits while the socket is full, which holds back its
    stream in the engine."""

    def __init__(self, socket: WebSocket) -> None:
        self.scope, self._socket = socket.scope, socket
        prefix = new_id("event")
        self._ids = (f"{prefix}_{number}" for number in count())

    async def send(self, kind: str, **fields: object) -> None:
        await self._write(json.dumps(self._event(kind, fields)))

    async def send_audio(self, data: bytes, **fields: object) -> None:
        for piece in events.pieces(data):
            event = self._event("response.output_audio.delta", fields)
            await self._write(events.with_audio(event, "delta", piece))

    def _event(self, kind: str, fields: events.Event) -> events.Event:
        return {"type": kind, "event_id": next(self._ids), **fields}

    async def _write(self, line: str) -> None:
        # Starlette raises these once the client has gone. The session learns of that by reading.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_text(line)
