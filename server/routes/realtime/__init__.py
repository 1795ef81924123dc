"""The text-to-speech subset of OpenAI's Realtime protocol. docs/realtime.md is its manual."""

from __future__ import annotations

from fastapi import APIRouter, WebSocket

from stretto.engine import Engine
from stretto.server.names import VoiceNames
from stretto.server.routes.realtime.session import Session

SUBPROTOCOL = "realtime"  # a browser that offers it hangs up unless it is chosen


def routes(engine: Engine, voices: VoiceNames) -> APIRouter:
    router = APIRouter()

    @router.websocket("/v1/realtime")
    async def realtime(socket: WebSocket, model: str | None = None) -> None:
        offered = socket.scope.get("subprotocols", ())
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in offered else None)
        await Session(socket, engine, voices, model).run()

    return router
