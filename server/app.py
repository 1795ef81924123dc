"""The web application, around one engine."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.cors import CORSMiddleware

from stretto.engine import Engine, InputError
from stretto.server import playground
from stretto.server.errors import handle_errors
from stretto.server.names import VoiceNames, cloning_models
from stretto.server.routes import (
    api_v2,
    cartesia,
    cosyvoice,
    models,
    realtime,
    speech,
    transcription,
    voices,
)
from stretto.server.routes.transcription import WARNING_HEADER
from stretto.server.settings import Settings
from stretto.server.transport.access import Access
from stretto.server.transport.admission import Admit, Door
from stretto.server.transport.bodies import LimitBody
from stretto.server.transport.metrics import Metrics
from stretto.server.transport.observe import Observe
from stretto.server.voices.fields import DEFAULT
from stretto.server.voices.paths import ClipFolders
from stretto.server.voices.store import VoiceStore

EXPOSED_HEADERS = ("x-request-id", "x-sample-rate", "retry-after", "x-should-retry", WARNING_HEADER)


def create_app(engine: Engine, settings: Settings) -> FastAPI:
    """The app starts and stops the engine, and answers nothing until it is warm."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with engine:
            yield

    store = VoiceStore(settings.voices, catalog=engine.catalog)
    metrics, door = Metrics(engine), Door()
    _check_default_voice(engine, store, settings.default_voice)
    app = FastAPI(title="Stretto", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.door = door

    # From the innermost layer out.
    apis = api_v2, cartesia, cosyvoice
    handle_errors(app, {path: api.error_shape for api in apis for path in api.PATHS})
    app.add_middleware(LimitBody)
    key = settings.api_key.get_secret_value() if settings.api_key else None
    app.add_middleware(Access, key=key, origins=settings.cors_origin)
    app.add_middleware(Admit, door=door)
    if settings.cors_origin:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=EXPOSED_HEADERS,
        )
    app.add_middleware(Observe, metrics=metrics)

    names = VoiceNames(store, settings.default_voice)
    for router in (
        speech.routes(engine, names),  # first, since routes are tried in turn
        playground.routes(),
        models.routes(engine),
        realtime.routes(engine, names),
        cartesia.routes(engine, names),
        voices.routes(engine, store),
        transcription.routes(engine),
        api_v2.routes(engine, names, ClipFolders(settings.voices, settings.clip_dir)),
        cosyvoice.routes(engine, names),
    ):
        app.include_router(router)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> JSONResponse:
        """200 while the engine is warm and running, with what it runs on."""
        report = engine.health()
        if door.closed and report["status"] == "ok":
            report["status"] = "stopping"
        return JSONResponse(report, 200 if report["status"] == "ok" else 503)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Counts and timings, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _check_default_voice(engine: Engine, store: VoiceStore, name: str | None) -> None:
    if not name or name == DEFAULT:
        return
    try:
        engine.check_voice(store.get(name))
        with ThreadPoolExecutor(1) as thread:  # Ray builds the app inside a running loop
            if not thread.submit(asyncio.run, cloning_models(engine)).result():
                raise InputError("No model here can clone. Add one, such as --model gpt-sovits.")
    except InputError as error:
        raise InputError(f"--default-voice: {error}", "default_voice") from None
