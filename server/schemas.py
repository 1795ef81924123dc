"""The bodies of the OpenAI-style routes. Their descriptions and examples are what /docs shows."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from stretto.models.request import MAX_TEXT_CHARACTERS, RANGES, Timestamps

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"]

MODEL = "One of /v1/models. OpenAI's names mean the first."
LANGUAGE = "auto (default), en, zh, ja, ko, yue, or another of the model's modes."
# The fields that the engine takes under the same name.
ENGINE_FIELDS = {
    "speed", "normalize", "split", "seed", "temperature", "top_k", "top_p", "repetition_penalty",
    "noise_scale", "min_new_tokens", "max_new_tokens", "instructions", "cfg_scale", "cfg_frames",
    "stop_threshold", "sample_steps", "timestamps",
}  # fmt: skip


def _optional(description: str, **constraints: Any) -> Any:
    return Field(None, description=description, **constraints)


def _ranged(name: str, description: str) -> Any:
    """The engine checks the range."""
    low, high = RANGES[name]
    return _optional(f"{description} From {low:,} to {high:,}.")


class VoiceId(BaseModel):
    id: str = Field(description="A voice's id or name.")


def voice_name(voice: str | VoiceId | None) -> str | None:
    return voice.id if isinstance(voice, VoiceId) else voice


class SpeechBody(BaseModel):
    """Only `input` is required. Absent or null fields take the defaults, some from the model."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={
            "examples": [{"input": "Hello from Stretto.", "response_format": "wav"}]
        },
    )

    input: str = Field(description=f"The text to speak: up to {MAX_TEXT_CHARACTERS:,} characters.")
    model: str | None = _optional(MODEL)
    voice: str | VoiceId | None = _optional(
        "One of /v1/audio/voices. OpenAI's names mean the default, unless a voice has taken one."
    )
    instructions: str | None = _optional("Ignored by models that take none.")
    response_format: Format | None = _optional("Default: mp3.")
    speed: float | None = _ranged("speed", "2 is twice as fast as the default.")
    stream_format: Literal["audio", "sse"] | None = _optional(
        "audio is the file itself. sse is the file in events, with each segment's timestamp."
    )

    stream: bool | None = _optional(
        "true sends chunks as they are made, and false one file with its true sizes. "
        "Default: true, except for wav and flac with no stream_format."
    )
    sample_rate: int | None = _optional(
        "Default: 24000 for pcm, 8000 for mulaw and alaw, else the model's.", ge=8000, le=96000
    )
    language: str | None = _optional(LANGUAGE)
    seed: int | None = _optional("Makes the result repeatable. Default: a random one.")
    temperature: float | None = _ranged("temperature", "0 always takes the likeliest token.")
    top_k: int | None = _ranged("top_k", "Draw among this many likeliest tokens; 0 is all.")
    top_p: float | None = _ranged("top_p", "Draw among the likeliest tokens that add up to this.")
    repetition_penalty: float | None = _ranged("repetition_penalty", "1 is none.")
    noise_scale: float | None = _ranged("noise_scale", "The vocoder's noise; 0 is none.")
    min_new_tokens: int | None = _ranged("min_new_tokens", "The fewest tokens in a segment.")
    max_new_tokens: int | None = _ranged("max_new_tokens", "The most tokens in a segment.")
    cfg_scale: float | None = _ranged("cfg_scale", "Gepard's guidance; 1 is none.")
    cfg_frames: int | None = _ranged("cfg_frames", "How many of Gepard's frames are guided.")
    stop_threshold: float | None = _ranged("stop_threshold", "How sure Gepard must be to stop.")
    sample_steps: int | None = _ranged("sample_steps", "The flow steps of GPT-SoVITS v3 and v4.")
    ref_audio: str | None = _optional("A clip to clone, as a data: URI. It overrides voice.")
    ref_text: str | None = _optional("What ref_audio or the stored voice says.")
    ref_language: str | None = _optional("The language of ref_text.")
    normalize: bool | None = _optional("false gives the model the text as it is written.")
    split: bool | None = _optional("false speaks the text as one segment.")
    timestamps: Timestamps | None = _optional("word adds an event for each word to sse.")


class PhonemesBody(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "It costs $5."}]})

    input: str = Field(description="The text, read as one segment.")
    language: str | None = _optional(LANGUAGE)
    model: str | None = _optional(MODEL)


class Phonemes(BaseModel):
    normalized: str = Field(description="The text with its numbers and signs spelled out.")
    phones: list[str] = Field(description="The model's symbols for it.")


class Error(BaseModel):
    message: str = Field(description="What went wrong.")
    type: str = Field(description="The kind of error, such as invalid_request_error.")
    param: str | None = Field(description="The field to change.")
    code: str | None = Field(description="A fixed name for the cause, such as voice_not_found.")


class ErrorBody(BaseModel):
    error: Error = Field(description="In OpenAI's shape.")


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    "5XX": {"model": ErrorBody, "description": "The server failed, or is not taking requests."},
}
