"""The models, as OpenAI's clients and Open WebUI list them."""

from __future__ import annotations

from fastapi import APIRouter

from stretto.engine import Engine


def listing_routes(engine: Engine) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> dict[str, object]:
        """The models that `model` can name. The first is the default."""
        fixed = {"object": "model", "created": 0, "owned_by": "stretto"}
        entries = [{"id": m.name, **fixed, "loaded": m.loaded} for m in await engine.models()]
        return {"object": "list", "data": entries}

    @router.get("/v1/audio/models")
    async def audio_models() -> dict[str, object]:
        """The same models, in Open WebUI's shape."""
        return {"models": [{"id": m.name, "name": m.name} for m in await engine.models()]}

    return router
