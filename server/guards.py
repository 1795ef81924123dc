"""Checks that come before a request's body is read."""

from __future__ import annotations

import secrets

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stretto.server.errors import error_response

MAX_BODY_BYTES = 16 * 2**20
TOO_LARGE = f"The body is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB."
OPEN_PATHS = ("/health", "/docs", "/openapi.json")


class RequireKey:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app, self.key = app, key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] != "lifespan" and scope["path"] not in OPEN_PATHS:
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            right = secrets.compare_digest(token.strip().encode("latin-1"), self.key)
            if scheme.lower() != "bearer" or not right:
                message = "Send this server's key as `Authorization: Bearer KEY`."
                challenge = {"www-authenticate": "Bearer"}
                app = error_response(401, message, None, "invalid_api_key", challenge)
        await app(scope, receive, send)


class LimitBody:
    """Refuses by the declared length if there is one, and otherwise while reading."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > MAX_BODY_BYTES:
            return await error_response(413, TOO_LARGE)(scope, receive, send)
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        return await self.app(scope, counted, send)
