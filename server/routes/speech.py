"""OpenAI's speech route, with our extra fields."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import replace
from functools import lru_cache
from typing import Any

from fastapi import APIRouter, Response

from stretto.engine import Engine, InputError, Request, Voice
from stretto.models.audio.clips import clip_from_data_uri
from stretto.server.encoders import ENCODERS
from stretto.server.names import VoiceNames, model_named
from stretto.server.responses import AudioResponse, SseResponse
from stretto.server.schemas import (
    ENGINE_FIELDS,
    ERRORS,
    Phonemes,
    PhonemesBody,
    SpeechBody,
    voice_name,
)
from stretto.server.voices.fields import checked_language, checked_transcript, plain_language

log = logging.getLogger(__name__)

MEDIA_TYPES = [*(kind.media_type for kind in ENCODERS.values()), "text/event-stream"]
AUDIO: dict[str, Any] = {"description": "The speech.", "content": {t: {} for t in MEDIA_TYPES}}


def routes(engine: Engine, voices: VoiceNames) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/audio/speech", response_class=Response, responses={200: AUDIO, **ERRORS})
    async def speech(body: SpeechBody) -> Response:
        """Speak a text."""
        if body.model_extra:  # Clients add fields for other servers, so these are no error.
            _warn_of_fields(f"{list(body.model_extra)!r:.200}")
        kind = ENCODERS[body.response_format or "mp3"]
        chunked = body.stream
        if chunked is None:
            chunked = kind.streams_by_default or body.stream_format is not None
        request = Request(
            text=body.input,
            model=model_named(engine, body.model),
            voice=await _voice(body, voices),
            stream=chunked,
            language=plain_language(body.language),
            **body.model_dump(include=ENGINE_FIELDS, exclude_none=True),
        )
        if body.stream_format != "sse":  # nothing would carry the words
            request = replace(request, timestamps="segment")
        respond = SseResponse if body.stream_format == "sse" else AudioResponse
        return respond(engine, request, kind, body.sample_rate, chunked=chunked)

    @router.post("/v1/text/phonemes", responses=ERRORS)
    async def phonemes(body: PhonemesBody) -> Phonemes:
        """Show what would be said."""
        model, language = model_named(engine, body.model), plain_language(body.language)
        request = Request(text=body.input, model=model, language=language)
        normalized, phones = await engine.phonemes(request)
        return Phonemes(normalized=normalized, phones=phones)

    return router


async def _voice(body: SpeechBody, voices: VoiceNames) -> Voice | None:
    changes: dict[str, Any] = {}
    if body.ref_text is not None:
        changes["text"] = checked_transcript(body.ref_text)
    if body.ref_language:
        changes["language"] = checked_language(body.ref_language)
    if body.ref_audio is not None:
        return Voice(await asyncio.to_thread(clip_from_data_uri, body.ref_audio), **changes)
    if voice := await voices.voice(voice_name(body.voice)):
        # A transcript asks for cloning, so with one the result is never a `DefaultVoice`.
        chosen = Voice(voice.clip, voice.text, voice.language) if body.ref_text else voice
        return replace(chosen, **changes)
    if changes.get("text"):
        raise InputError("ref_text needs ref_audio or a stored voice.", "ref_text")
    return None


@lru_cache(maxsize=256)
def _warn_of_fields(names: str) -> None:
    """Once, since a client sends the same ones every time."""
    log.warning("Ignoring unknown fields: %s", names)
