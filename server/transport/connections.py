"""Limits on sockets, which the app never sees: their number, their headers and their idleness."""

from __future__ import annotations

import asyncio
import logging
import resource
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from stretto.engine import READER_TIMEOUT_SECONDS
from stretto.server.errors import RETRY_SOON, error_response
from stretto.server.transport.admission import CROWDED, FULL, Door, Share
from stretto.server.transport.observe import log_line, new_id

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 2**16 - 1  # the longest URL that httptools parses
HEAD_SECONDS = 30.0
KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep theirs, so that they close first
# What waits in a socket counts as heard, and the kernel would take megabytes: minutes of MP3.
SEND_AHEAD_BYTES = 2**14
MAX_UNSENT_BYTES = 64 * 2**20  # the app waits long before, but answers to pings do not
SPARE_SOCKETS = 256  # past the limit, to say 503 on and to answer probes
SPARE_FILES = 256


def room_for(connections: int) -> int:
    """Raise the open-file limit, and return how many of `connections` it allows."""
    spare = SPARE_SOCKETS + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * connections + spare  # each may have a body that waits on disk
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard % 2**64), hard))
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if soft < wanted:
            connections = max(soft // 8, (soft - spare) // 2)
            log.warning("With `ulimit -n` at %d, only %d connections fit.", soft, connections)
    return connections


class Connection(HttpToolsProtocol):
    """Uvicorn by itself waits for ever for a request's headers, and keeps any amount of them."""

    def __init__(self, limit: int, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._limit = limit
        self._head_bytes: int | None = 0  # None while a body is being read
        self.expecting_since = time.monotonic()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(SEND_AHEAD_BYTES)
        with suppress(OSError):  # not every kernel has the option
            peer = transport.get_extra_info("socket")
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, SEND_AHEAD_BYTES)
        if len(self.connections) > self._limit + SPARE_SOCKETS:
            self._refuse(503, "The server has too many connections.")
        elif len(self.connections) > self._limit:
            self.app_state = {**self.app_state, CROWDED: True}

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:  # the first bytes after a rest
            self.expecting_since = time.monotonic()
        if self._head_bytes is not None:
            room = MAX_HEAD_BYTES - self._head_bytes
            self._head_bytes += len(data)
            if len(data) > room:  # the rest may be a body, if the headers end in time
                head, data = data[:room], data[room:]
                super().data_received(head)
                if self.transport.is_closing() or self not in self.connections:
                    return
                if (self._head_bytes or 0) > MAX_HEAD_BYTES:
                    self._refuse(431, "The URL and headers are larger than the limit of 64 KiB.")
                    return
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP. Is its URL percent-encoded?")

    def close_if_overdue(self, now: float) -> None:
        """This also ends a body that goes on arriving after it was refused."""
        waiting = self.cycle is None or self.cycle.response_complete
        if (
            waiting
            and not self.timeout_keep_alive_task
            and now > self.expecting_since + HEAD_SECONDS
        ):
            self.transport.close()

    def _refuse(self, status: int, message: str) -> None:
        headers = {"connection": "close", "x-request-id": new_id()}
        if status == 503:
            headers |= RETRY_SOON
        response = error_response(status, message, headers=headers)
        lines = [b"%s: %s\r\n" % header for header in response.raw_headers]
        self.transport.write(b"".join([STATUS_LINE[status], *lines, b"\r\n", response.body]))
        self.transport.close()
        client = self.client[0] if self.client else None
        log_line(logging.INFO, id=headers["x-request-id"], client=client, status=status)


class WebSocketConnection(WebSocketsSansIOProtocol):
    """Counts each message from its first byte until the app has handled it."""

    def __init__(self, door: Door, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._share = Share(door)
        self._whole_bytes = 0  # of that share, in messages that have ended

    def data_received(self, data: bytes) -> None:
        if self.handshake_complete and not self.close_sent:
            if not self._share.fits(len(data)):
                self.conn.fail(CloseCode.TRY_AGAIN_LATER, FULL)
                return self.handle_parser_exception()  # as for a message that is too large
            self._share.add(len(data))
        return super().data_received(data)

    def send_receive_event_to_app(self) -> None:
        self._whole_bytes = self._share.size
        super().send_receive_event_to_app()

    async def receive(self) -> Any:
        if self.queue.empty():
            self._share.add(-self._whole_bytes)
            self._whole_bytes = 0
        return await super().receive()

    def connection_lost(self, exc: Exception | None) -> None:
        self._share.add(-self._share.size)
        self._whole_bytes = 0
        super().connection_lost(exc)


class Sweeper:
    """Looks at every socket now and then, which costs a stream's chunks nothing."""

    def __init__(self) -> None:
        self._stuck: dict[object, tuple[int, float]] = {}  # unsent bytes, and since when

    def sweep(self, connections: Iterable[Any]) -> None:
        now, before, self._stuck = time.monotonic(), self._stuck, {}
        for connection in list(connections):
            if unsent := connection.transport.get_write_buffer_size():
                was, since = before.get(connection, (0, now))
                self._stuck[connection] = unsent, (since := since if unsent == was else now)
                if now > since + READER_TIMEOUT_SECONDS or unsent > MAX_UNSENT_BYTES:
                    connection.transport.abort()
            elif isinstance(connection, Connection):
                connection.close_if_overdue(now)
