"""OpenAI's speech route, with our extra fields."""

from __future__ import annotations

import asyncio
import logging
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from stretto.engine import Engine, InputError, Request, Voice
from stretto.models.clips import clip_from_data_uri
from stretto.server.encoders import ENCODERS
from stretto.server.responses import AudioResponse
from stretto.server.voices.store import VoiceStore

log = logging.getLogger(__name__)

OPENAI_MODELS = ("tts-1", "gpt-4o", "gpt-realtime")  # how their names begin
OPENAI_VOICES = frozenset(
    "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905
)
# The fields that the engine takes under the same name.
ENGINE_FIELDS = {
    "language", "speed", "normalize", "split", "seed", "temperature", "top_k", "top_p",
    "repetition_penalty", "noise_scale", "min_new_tokens", "max_new_tokens",
}  # fmt: skip


class VoiceId(BaseModel):
    id: str


class SpeechBody(BaseModel):
    """Only `input` is required. A field that is absent or null takes its default."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"input": "Hello from Stretto."}]}
    )

    input: str = Field(description="The text to speak.")
    model: str | None = Field(None, description="OpenAI's names mean the default model.")
    voice: str | VoiceId | None = Field(None, description="OpenAI's names mean the default voice.")
    instructions: str | None = Field(None, description="Ignored by models that take none.")
    response_format: Literal["mp3", "wav", "pcm"] | None = Field(None, description="Default: mp3.")
    speed: float | None = Field(None, description="0.25 to 4.")
    stream_format: Literal["audio"] | None = None

    stream: bool | None = Field(None, description="Default: true, except for wav.")
    sample_rate: int | None = Field(None, ge=8000, le=96000)
    language: str | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    noise_scale: float | None = None
    min_new_tokens: int | None = None
    max_new_tokens: int | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    ref_language: str | None = None
    normalize: bool | None = None
    split: bool | None = None

    def chosen_voice(self, store: VoiceStore) -> Voice | None:
        """Decodes a clip, so it is called off the event loop."""
        name = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        if self.ref_audio:
            voice = Voice(clip_from_data_uri(self.ref_audio))
        elif name and name != "default" and (name not in OPENAI_VOICES or name in store):
            voice = store.get(name)
        elif self.ref_text:
            raise InputError("ref_text needs ref_audio or a stored voice.", "ref_text")
        else:
            return None
        text = voice.text if self.ref_text is None else self.ref_text
        return Voice(voice.clip, text, self.ref_language or voice.language)


class PhonemesBody(BaseModel):
    input: str = Field(description="The text, read as one segment.", examples=["It costs $5."])
    language: str | None = None
    model: str | None = None


def speech_routes(engine: Engine, store: VoiceStore, default_voice: str | None) -> APIRouter:
    router = APIRouter()
    audio: dict[str, object] = {encoder.media_type: {} for encoder in ENCODERS.values()}

    def model_for(name: str | None) -> str | None:
        """None, the default, for OpenAI's names, unless a model here has taken that name."""
        return None if not name or (name.startswith(OPENAI_MODELS) and name not in engine) else name

    @router.post("/v1/audio/speech", response_class=Response, responses={200: {"content": audio}})
    async def speech(body: SpeechBody) -> Response:
        """Speak a text."""
        if body.model_extra:  # Clients add fields for other servers, so these are no error.
            log.warning("Ignoring unknown fields: %.200r", list(body.model_extra))
        kind = ENCODERS[body.response_format or "mp3"]
        chunked = body.stream
        if chunked is None:
            chunked = kind.streams_by_default or body.stream_format is not None
        request = Request(
            text=body.input,
            model=model_for(body.model),
            voice=await asyncio.to_thread(body.chosen_voice, store),
            stream=chunked,
            **body.model_dump(include=ENGINE_FIELDS, exclude_none=True),
        )
        return AudioResponse(engine, request, kind, body.sample_rate, chunked=chunked)

    @router.post("/v1/text/phonemes")
    async def phonemes(body: PhonemesBody) -> dict[str, str | list[str]]:
        """Show what would be said."""
        language = body.language or "auto"
        request = Request(text=body.input, model=model_for(body.model), language=language)
        normalized, phones = await engine.phonemes(request)
        return {"normalized": normalized, "phones": phones}

    @router.get("/v1/models")
    async def models() -> dict[str, object]:
        """The models that `model` can name. The first is the default."""
        entries = [
            {
                "id": m.name,
                "object": "model",
                "created": 0,
                "owned_by": "stretto",
                "loaded": m.loaded,
            }
            for m in await engine.models()
        ]
        return {"object": "list", "data": entries}

    return router
