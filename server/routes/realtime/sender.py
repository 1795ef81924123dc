"""Numbers one socket's events, and sends them."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from itertools import count

from stretto.server import events
from stretto.server.transport.observe import new_id


class Sender:
    def __init__(self, write: Callable[[str], Awaitable[None]]) -> None:
        self._write = write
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
