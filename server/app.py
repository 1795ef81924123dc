"""The web application, around one engine."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse

from stretto.engine import Engine
from stretto.server.errors import handle_errors
from stretto.server.guards import LimitBody, RequireKey
from stretto.server.speech import speech_routes


def create_app(engine: Engine, api_key: str | None = None) -> FastAPI:
    """The app starts and stops the engine, and answers nothing until it is warm."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with engine:
            yield

    app = FastAPI(title="Stretto", lifespan=lifespan, redoc_url=None)
    handle_errors(app)
    app.add_middleware(LimitBody)
    if api_key:
        app.add_middleware(RequireKey, key=api_key)
    app.include_router(speech_routes(engine))

    @app.get("/health")
    async def health() -> JSONResponse:
        """200 while the engine is warm and running, with what it runs on."""
        report = engine.health()
        return JSONResponse(report, 200 if report["status"] == "ok" else 503)

    return app
