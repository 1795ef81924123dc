"""The models, as OpenAI's clients and Open WebUI list them."""

from __future__ import annotations

from fastapi import APIRouter
from starlette.responses import JSONResponse

from stretto.engine import Engine, ModelInfo
from stretto.models.errors import UnknownNameError
from stretto.server.names import OPENAI_RECOGNISERS, OPENAI_SPEAKERS, model_named
from stretto.server.voices.cloning import clip_seconds

TASKS = {False: "speech", True: "transcription"}


def routes(engine: Engine) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> JSONResponse:
        """The models that `model` can name. The first of each task is its default."""
        entries = [_entry(model) for model in await engine.models()]
        return JSONResponse({"object": "list", "data": entries})

    @router.get("/v1/models/{model:path}")
    async def one_model(model: str) -> JSONResponse:
        """One entry of that list. OpenAI's names mean the first of their task."""
        if not model:  # the list's path, with a slash at its end
            return await models()
        known, transcribes = await engine.models(), model.startswith(OPENAI_RECOGNISERS)
        name = model_named(engine, model, OPENAI_RECOGNISERS if transcribes else OPENAI_SPEAKERS)
        for each in known:
            if each.name == name or (name is None and each.transcribes == transcribes):
                return JSONResponse(_entry(each))
        raise UnknownNameError.among("model", model, (each.name for each in known))

    @router.get("/v1/audio/models")
    async def audio_models() -> JSONResponse:
        """The speech models, in Open WebUI's shape."""
        names = [model.name for model in await engine.models() if not model.transcribes]
        return JSONResponse({"models": [{"id": name, "name": name} for name in names]})

    return router


def _entry(model: ModelInfo) -> dict[str, object]:
    fixed = {"object": "model", "created": 0, "owned_by": "stretto"}
    return {
        "id": model.name,
        **fixed,
        "loaded": model.loaded,
        "task": TASKS[model.transcribes],
        "clip_seconds": clip_seconds(model) if model.clones else None,
        "languages": model.languages,
    }
