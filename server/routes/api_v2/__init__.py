"""GPT-SoVITS's `api_v2.py` routes, for its existing clients. See docs/migrating.md."""

from __future__ import annotations

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from stretto.engine import Engine, InputError, OverloadedError, Request, Voice
from stretto.server.encoders import Wav
from stretto.server.errors import RETRY_SOON, fastapi_error, json_response
from stretto.server.names import VoiceNames, model_named
from stretto.server.responses import AudioResponse
from stretto.server.routes.api_v2.fields import MEDIA, SillyTavernFields, TtsFields, clip_or_name
from stretto.server.routes.api_v2.weights import Selection
from stretto.server.voices.paths import ClipFolders

PATHS = ("/", "/tts", "/set_gpt_weights", "/set_sovits_weights", "/set_refer_audio", "/control")
SUCCESS = {"message": "success"}

WeightsPath = Annotated[str, Query(description="A served model's file of any epoch, or its name.")]
ClipPath = Annotated[str, Query(description="A clip in --voices or a --clip-dir.")]


# The engine's names for fields, and this interface's.
FIELD_NAMES = {
    "input": "text", "language": "text_lang", "speed": "speed_factor", "pause": "fragment_interval",
    "ref_audio": "ref_audio_path", "ref_text": "prompt_text", "ref_language": "prompt_lang",
}  # fmt: skip


def error_shape(error: Exception) -> Response:
    match error:
        case RequestValidationError():
            return fastapi_error(error)
        case InputError():
            field = f"{FIELD_NAMES[error.param]}: " if error.param in FIELD_NAMES else ""
            return json_response(400, {"message": f"{field}{error}"})
        case OverloadedError():
            return json_response(429, {"message": str(error)}, RETRY_SOON)
        case HTTPException():
            return json_response(error.status_code, {"message": error.detail}, error.headers)
    return json_response(400, {"message": "tts failed", "Exception": str(error)})


def routes(engine: Engine, voices: VoiceNames, folders: ClipFolders) -> APIRouter:
    router, selection = APIRouter(tags=["api_v2"]), Selection(engine)

    @router.post("/tts", response_class=Response)
    async def tts(fields: TtsFields) -> Response:
        """Speak a text in the voice of a clip on the server, or in a stored voice."""
        fields.check()
        try:
            voice = await fields.voice(voices, folders)
        except InputError as error:
            if error.param != "ref_audio_path":
                raise
            await voices.refresh()  # It may name a character that has only now been added.
            voice = await fields.voice(voices, folders)
        model = model_named(engine, fields.model) or await selection.model_for(voice)
        request = fields.request(model, voice)
        return AudioResponse(
            engine, request, MEDIA[fields.media_type], chunked=bool(fields.streaming_mode)
        )

    @router.get("/tts", response_class=Response)
    async def tts_by_query(fields: Annotated[TtsFields, Query()]) -> Response:
        """The same, with the fields in the query string."""
        return await tts(fields)

    @router.post("/", include_in_schema=False)
    async def silly_tavern(fields: SillyTavernFields) -> Response:
        if fields.ref_audio_path or not fields.speaker:
            return await tts(fields)
        voice = await voices.voice(fields.speaker)
        model = model_named(engine, fields.model) or await selection.model_for(voice)
        request = Request(text=fields.text, model=model, voice=voice, stream=fields.streaming)
        return AudioResponse(engine, request, Wav, chunked=fields.streaming)

    @router.get("/set_gpt_weights")
    async def set_gpt_weights(weights_path: WeightsPath = "") -> dict[str, str]:
        """Choose the GPT half that later requests get: this file, or this model's."""
        await selection.choose("gpt", weights_path)
        return SUCCESS

    @router.get("/set_sovits_weights")
    async def set_sovits_weights(weights_path: WeightsPath = "") -> dict[str, str]:
        """The same for the SoVITS half."""
        await selection.choose("sovits", weights_path)
        return SUCCESS

    @router.get("/set_refer_audio")
    async def set_refer_audio(refer_audio_path: ClipPath = "") -> dict[str, str]:
        """Check a clip. As upstream, each request still names its own."""
        path, param = refer_audio_path, "refer_audio_path"
        found = await asyncio.to_thread(clip_or_name, path, param, voices.store, folders)
        if voice := await voices.voice(found) if isinstance(found, str) else Voice(found):
            await asyncio.to_thread(engine.check_voice, voice)
        return SUCCESS

    @router.get("/speakers")
    async def speakers() -> Response:
        """The stored voices and the characters', as SillyTavern lists them."""
        await voices.refresh()
        return await asyncio.to_thread(
            lambda: json_response(200, [{"name": n, "voice_id": n} for n in voices.store.names()])
        )

    @router.api_route("/control", methods=["GET", "POST"], include_in_schema=False)
    async def control() -> None:
        raise HTTPException(403, "This server cannot be restarted or stopped over HTTP.")

    return router
