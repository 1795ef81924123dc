"""OpenAI's speech route, with our extra fields."""

from __future__ import annotations

import logging
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from stretto.engine import Engine, InputError, Request
from stretto.server.encoders import ENCODERS
from stretto.server.responses import AudioResponse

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

    def request(self, *, stream: bool, models: list[str]) -> Request:
        if self.ref_audio:
            raise InputError("This model has one voice, and cannot clone another.", "ref_audio")
        model, voice = self.model, self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        if model and model not in models and model.startswith(OPENAI_MODELS):
            model = None
        return Request(
            text=self.input,
            model=model or None,
            voice=None if not voice or voice in OPENAI_VOICES else voice,
            stream=stream,
            **self.model_dump(include=ENGINE_FIELDS, exclude_none=True),
        )


def speech_routes(engine: Engine) -> APIRouter:
    router = APIRouter()
    audio: dict[str, object] = {encoder.media_type: {} for encoder in ENCODERS.values()}

    @router.post("/v1/audio/speech", responses={200: {"content": audio}})
    async def speech(body: SpeechBody) -> AudioResponse:
        """Speak a text."""
        if body.model_extra:  # Clients add fields for other servers, so these are no error.
            log.warning("Ignoring unknown fields: %.200r", list(body.model_extra))
        kind = ENCODERS[body.response_format or "mp3"]
        chunked = body.stream
        if chunked is None:
            chunked = kind.streams_by_default or body.stream_format is not None
        stream = engine.stream(body.request(stream=chunked, models=engine.models))
        try:
            return AudioResponse(
                stream, kind(stream.sample_rate, body.sample_rate), chunked=chunked
            )
        except BaseException:
            stream.close()
            raise

    return router
