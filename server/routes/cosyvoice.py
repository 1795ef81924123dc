"""CosyVoice's FastAPI routes, for its existing clients. See docs/migrating.md."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, File, Form, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator

from stretto.engine import Engine, Request, Voice
from stretto.models.audio.clips import FORMATS, MAX_BYTES, decode_clip
from stretto.models.errors import UnknownNameError
from stretto.server.encoders import Encoder
from stretto.server.errors import fastapi_error, openai_error
from stretto.server.names import VoiceNames
from stretto.server.responses import AudioResponse
from stretto.server.voices.fields import checked_transcript

MODES = ("sft", "zero_shot", "cross_lingual", "instruct", "instruct2")
PATHS = tuple(f"/inference_{mode}" for mode in MODES)

# The engine's names for fields, and this interface's.
FIELD_NAMES: dict[str | None, str] = {
    "input": "tts_text", "voice": "spk_id", "instructions": "instruct_text",
    "ref_audio": "prompt_wav", "ref_text": "prompt_text",
}  # fmt: skip


def _as_utf_8(field: str) -> str:
    """`curl -d` does not percent-encode, and the form parser reads bare bytes as Latin-1."""
    try:
        return field.encode("latin-1").decode()
    except UnicodeError:
        return field


Words = Annotated[str, AfterValidator(_as_utf_8)]
Text = Annotated[Words, Form(description="The text to speak.")]
Speaker = Annotated[Words, Form(description="A stored voice's name or id, or `default`.")]
Upload = Annotated[UploadFile, File(description=f"0.5 to 30 s of the voice: {FORMATS}.")]
# Blank, either of these would change the mode without a word.
Transcript = Annotated[str, Form(pattern=r"\S", description="What the clip says.")]
Instruction = Annotated[Words, Form(pattern=r"\S", description="How to speak.")]
Stream = Annotated[bool, Form(description="An extra: send audio before its segment is finished.")]


def error_shape(error: Exception) -> Response:
    """Upstream has a shape only for missing fields, FastAPI's."""
    if isinstance(error, RequestValidationError):
        return fastapi_error(error)
    return openai_error(error, FIELD_NAMES)


def routes(engine: Engine, voices: VoiceNames) -> APIRouter:
    router = APIRouter(tags=["CosyVoice"])
    model: str | None = None

    async def speak(text: str, voice: Voice | None, stream: bool, how: str = "") -> Response:
        nonlocal model
        model = model or await _first_cosyvoice(engine)
        request = Request(text=text, model=model, voice=voice, stream=stream, instructions=how)
        return AudioResponse(engine, request, Encoder, chunked=True)

    async def sft(tts_text: Text, spk_id: Speaker, stream: Stream = False) -> Response:
        """Speak in a stored voice."""
        return await speak(tts_text, await voices.voice(spk_id), stream)

    async def zero_shot(
        tts_text: Text, prompt_text: Transcript, prompt_wav: Upload, stream: Stream = False
    ) -> Response:
        """Carry on from a clip and its transcript."""
        return await speak(tts_text, await _uploaded(prompt_wav, prompt_text), stream)

    async def cross_lingual(tts_text: Text, prompt_wav: Upload, stream: Stream = False) -> Response:
        """Speak in the voice of a clip, whatever its language."""
        return await speak(tts_text, await _uploaded(prompt_wav), stream)

    async def instruct(
        tts_text: Text, spk_id: Speaker, instruct_text: Instruction, stream: Stream = False
    ) -> Response:
        """Follow an instruction, in a stored voice."""
        return await speak(tts_text, await voices.voice(spk_id), stream, instruct_text)

    async def instruct2(
        tts_text: Text, instruct_text: Instruction, prompt_wav: Upload, stream: Stream = False
    ) -> Response:
        """Follow an instruction, in the voice of a clip."""
        return await speak(tts_text, await _uploaded(prompt_wav), stream, instruct_text)

    handlers: list[Callable[..., object]] = [sft, zero_shot, cross_lingual, instruct, instruct2]
    for path, handler in zip(PATHS, handlers, strict=True):
        router.post(path, response_class=Response)(handler)
        # Upstream's client sends GET with a body, which OpenAPI's tools and browsers cannot.
        router.get(path, include_in_schema=False)(handler)
    return router


async def _first_cosyvoice(engine: Engine) -> str:
    for model in await engine.models():  # the default comes first
        if model.family == "cosyvoice":
            return model.name
    message = "This route needs CosyVoice: start the server with --model cosyvoice2 or cosyvoice3."
    raise UnknownNameError(message, "model")


async def _uploaded(upload: UploadFile, transcript: str = "") -> Voice:
    text = checked_transcript(transcript)
    return Voice(await asyncio.to_thread(decode_clip, await upload.read(MAX_BYTES + 1)), text)
