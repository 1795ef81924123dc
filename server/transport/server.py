"""The server's life: from a bound socket to an exit status."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from functools import partial
from typing import cast

import uvicorn

from stretto.engine import READER_TIMEOUT_SECONDS, Engine
from stretto.server.app import create_app
from stretto.server.settings import Settings
from stretto.server.transport.admission import Door
from stretto.server.transport.connections import (
    KEEP_ALIVE_SECONDS,
    Connection,
    Sweeper,
    WebSocketConnection,
    room_for,
)

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 4 * 2**20  # of a WebSocket: above the routes' limit, which gets an error
PARTING_SECONDS = 1.0  # for errors and close frames to reach their clients


class Server(uvicorn.Server):
    """Serves until it is told to stop, or its engine fails. Signals are the caller's business."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        app = create_app(engine, settings)
        protocol = partial(Connection, room_for(settings.max_connections))
        config = uvicorn.Config(
            app,
            http=cast(type[Connection], protocol),
            ws=cast(type[WebSocketConnection], partial(WebSocketConnection, app.state.door)),
            lifespan="on",
            log_config=None,
            log_level=logging.WARNING,  # at INFO it logs query strings, which can hold the text
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_ping_timeout=READER_TIMEOUT_SECONDS,  # a ping queues behind unread audio
            ws_per_message_deflate=False,  # audio gains little, and it would take the core
        )
        super().__init__(config)
        self._engine, self._settings, self._sweeper = engine, settings, Sweeper()
        self._door: Door = app.state.door
        self.failed = False

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        await self._serve(sockets)  # without uvicorn's handlers, which end in death by the signal

    async def main_loop(self) -> None:
        host, port = self._settings.host, self.servers[0].sockets[0].getsockname()[1]
        log.info("Stretto is ready at http://%s:%d", f"[{host}]" if ":" in host else host, port)
        await super().main_loop()

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # each second
            self._sweeper.sweep(self.server_state.connections)
        return await super().on_tick(counter) or self._has_failed()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open meanwhile, so that newcomers and probes get a 503, not a reset."""
        self._door.closed = True
        grace = self._settings.grace
        if self._has_failed():
            await asyncio.sleep(PARTING_SECONDS)
        else:
            log.info("Stopping. Live requests have %g s, or until a second Ctrl-C.", grace)
        if not await self._finishes_within(grace):
            log.warning("Ending the requests that are unfinished: %d.", len(self._door.live))
            stopping = asyncio.create_task(self._engine.stop())
            await self._finishes_within(PARTING_SECONDS)
            await asyncio.wait([stopping], timeout=PARTING_SECONDS)

        for listener in self.servers:
            listener.close()
        connections = self.server_state.connections
        for connection in list(connections):
            connection.shutdown()
        await asyncio.sleep(0.05)
        for connection in list(connections):
            connection.transport.abort()
        if tasks := self.server_state.tasks:
            await asyncio.wait(tasks, timeout=PARTING_SECONDS)
        await self.lifespan.shutdown()

    async def _finishes_within(self, seconds: float) -> bool:
        deadline, connections = time.monotonic() + seconds, self.server_state.connections
        while self._door.live or any(c.transport.get_write_buffer_size() for c in connections):
            if time.monotonic() > deadline or self.force_exit or self._has_failed():
                return False
            await asyncio.sleep(0.05)
        return True

    def _has_failed(self) -> bool:
        self.failed |= self._engine.health()["failure"] is not None
        return self.failed
