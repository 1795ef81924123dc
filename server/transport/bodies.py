"""Limits on request bodies, applied while they are read."""

from __future__ import annotations

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stretto.server.errors import RETRY_SOON, openai_error
from stretto.server.transport.observe import route_path

MAX_BODY_BYTES = 16 * 2**20
LARGER_BODIES = {"/v1/audio/transcriptions": 26 * 2**20}  # a file of 25 MiB, and its form
MAX_HELD_BYTES = 256 * 2**20  # for all bodies together
SMALL_BODY_BYTES = 2**16  # never refused for the others' sake
# Parsed, `[[],[],...` takes 25 times its size. This leaves room for a longest text of commas.
MARKS, MAX_MARKS = (b",", b"[", b"{", b"&"), 120_000
BODY_SECONDS, LEAST_BYTES_A_SECOND = 30.0, 2**14


class LimitBody:
    """Refuses by the declared length if there is one, and otherwise while reading."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._held = 0  # a body stays in memory until its response ends

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        declared = int(headers.get("content-length", 0))
        limit = LARGER_BODIES.get(route_path(scope), MAX_BODY_BYTES)
        try:
            _check(declared, limit, self._held + declared)
        except HTTPException as refusal:
            return await openai_error(refusal)(scope, receive, send)

        parsed = not headers.get("content-type", "").lower().startswith("multipart/")
        began = asyncio.get_running_loop().time()
        size, marks, more = 0, 0, bool(declared) or "transfer-encoding" in headers

        async def limited() -> Message:
            nonlocal size, marks, more
            if not more:  # only a disconnect is left to wait for
                return await receive()
            try:
                async with asyncio.timeout_at(began + BODY_SECONDS + size / LEAST_BYTES_A_SECOND):
                    message = await receive()
            except TimeoutError:
                too_slow = "The body did not arrive in time."
                raise HTTPException(408, too_slow, {"connection": "close"}) from None
            data, more = message.get("body", b""), message.get("more_body", False)
            size += len(data)
            self._held += len(data)
            _check(size, limit, self._held)
            if parsed and (marks := marks + sum(map(data.count, MARKS))) > MAX_MARKS:
                raise HTTPException(413, f"The body has more than {MAX_MARKS:,} values.")
            return message

        try:
            return await self.app(scope, limited, send)
        finally:
            self._held -= size


def _check(size: int, limit: int, total: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The body is larger than the limit of {limit // 2**20} MiB.")
    if size > SMALL_BODY_BYTES and total > MAX_HELD_BYTES:
        raise HTTPException(503, "Too many large requests are under way.", RETRY_SOON)
