"""The models, as OpenAI's clients and Open WebUI list them."""

from __future__ import annotations

from fastapi import APIRouter

from stretto.engine import Engine

TASKS = {False: "speech", True: "transcription"}


def listing_routes(engine: Engine) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> dict[str, object]:
        """The models that `model` can name. The first of each task is its default."""
        fixed = {"object": "model", "created": 0, "owned_by": "stretto"}
        entries = [
            {"id": m.name, **fixed, "loaded": m.loaded, "task": TASKS[m.transcribes]}
            for m in await engine.models()
        ]
        return {"object": "list", "data": entries}

    @router.get("/v1/audio/models")
    async def audio_models() -> dict[str, object]:
        """The speech models, in Open WebUI's shape."""
        names = [model.name for model in await engine.models() if not model.transcribes]
        return {"models": [{"id": name, "name": name} for name in names]}

    return router
