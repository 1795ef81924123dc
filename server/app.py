"""The web application, around one engine."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse

from stretto.engine import Engine
from stretto.server import api_v2
from stretto.server.errors import handle_errors
from stretto.server.guards import LimitBody, RequireKey
from stretto.server.settings import Settings
from stretto.server.speech import speech_routes
from stretto.server.voices.paths import ClipFolders
from stretto.server.voices.routes import voice_routes
from stretto.server.voices.store import VoiceStore


def create_app(engine: Engine, settings: Settings) -> FastAPI:
    """The app starts and stops the engine, and answers nothing until it is warm."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with engine:
            yield

    app = FastAPI(title="Stretto", lifespan=lifespan, redoc_url=None)
    handle_errors(app, dict.fromkeys(api_v2.PATHS, api_v2.error_shape))
    app.add_middleware(LimitBody)
    if settings.api_key:
        app.add_middleware(RequireKey, key=settings.api_key.get_secret_value())
    store = VoiceStore(settings.voices)
    app.include_router(speech_routes(engine, store))
    app.include_router(voice_routes(store, engine.check_voice))
    app.include_router(
        api_v2.routes(engine, store, ClipFolders(settings.voices, settings.clip_dir))
    )

    @app.get("/health")
    async def health() -> JSONResponse:
        """200 while the engine is warm and running, with what it runs on."""
        report = engine.health()
        return JSONResponse(report, 200 if report["status"] == "ok" else 503)

    return app
