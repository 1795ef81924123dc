"""CosyVoice's FastAPI routes, for its existing clients. See docs/cosyvoice-api.md."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, File, Form, Response, UploadFile
from fastapi.exceptions import RequestValidationError

from stretto.engine import Engine, InputError, Request, Voice
from stretto.models.audio.clips import FORMATS, MAX_BYTES, decode_clip
from stretto.models.errors import UnknownNameError
from stretto.server.encoders import Encoder
from stretto.server.errors import openai_error
from stretto.server.names import VoiceNames
from stretto.server.responses import AudioResponse
from stretto.server.routes import api_v2
from stretto.server.voices.fields import checked_transcript
from stretto.server.voices.store import VoiceStore

MODES = ("sft", "zero_shot", "cross_lingual", "instruct", "instruct2")
PATHS = tuple(f"/inference_{mode}" for mode in MODES)
VOCODER_FILE = "hift.pt"  # which no other family has

# The engine's names for fields, and this interface's.
FIELD_NAMES = {
    "input": "tts_text", "voice": "spk_id", "instructions": "instruct_text",
    "ref_audio": "prompt_wav", "ref_text": "prompt_text",
}  # fmt: skip

Text = Annotated[str, Form(description="The text to speak.")]
Speaker = Annotated[str, Form(description="A stored voice's name or id, or `default`.")]
Upload = Annotated[UploadFile, File(description=f"0.5 to 30 s of the voice: {FORMATS}.")]
# Blank, either of these would change the mode without a word.
Transcript = Annotated[str, Form(pattern=r"\S", description="What the clip says.")]
Instruction = Annotated[str, Form(pattern=r"\S", description="How to speak.")]
Stream = Annotated[bool, Form(description="An extra: send audio before its segment is finished.")]


def error_shape(error: Exception) -> Response:
    """Upstream has a shape only for missing fields, FastAPI's."""
    if isinstance(error, RequestValidationError):
        return api_v2.error_shape(error)
    if isinstance(error, InputError) and error.param in FIELD_NAMES:
        error.param = FIELD_NAMES[error.param]
    return openai_error(error)


def routes(engine: Engine, store: VoiceStore, default_voice: str | None) -> APIRouter:
    router, voices = APIRouter(tags=["CosyVoice"]), VoiceNames(store, default_voice)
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
        if any(file.name == VOCODER_FILE for file in model.files):
            return model.name
    message = "This route needs CosyVoice: start the server with --model cosyvoice2 or cosyvoice3."
    raise UnknownNameError(message, "model")


async def _uploaded(upload: UploadFile, transcript: str = "") -> Voice:
    text = checked_transcript(transcript)
    return Voice(await asyncio.to_thread(decode_clip, await upload.read(MAX_BYTES + 1)), text)
