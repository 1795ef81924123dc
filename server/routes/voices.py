"""Creating, listing, reading, correcting and deleting voices, in OpenAI's shapes."""

from __future__ import annotations

import io
from functools import partial
from typing import Annotated, Any

import soundfile
from anyio import from_thread
from fastapi import APIRouter, File, Form, Request, UploadFile
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import JSONResponse, Response

from stretto.engine import Engine, ModelInfo, Voice
from stretto.models.audio.clips import FORMATS, MAX_BYTES
from stretto.models.errors import InputError
from stretto.models.voice import Clip
from stretto.server.responses import while_connected
from stretto.server.voices.cloning import NO_MODEL_CLONES, models_for, uploaded_clip
from stretto.server.voices.fields import (
    DEFAULT,
    MAX_TRANSCRIPT_BYTES,
    Entry,
    checked_consent,
    checked_language,
    checked_name,
    checked_transcript,
)
from stretto.server.voices.hearing import hear
from stretto.server.voices.store import VoiceStore

ROUTE = "/v1/audio/voices"
CLIP_ROUTE = "/v1/audio/voice_clips"  # not under the voice's path, since a name may end in /clip
BUILT_IN = Entry(DEFAULT, 0, "built_in")
PRIVATE = {"cache-control": "no-store"}


class Correction(BaseModel):
    """A field that is left out keeps its value."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"ref_text": "What the clip says."}]}
    )

    ref_text: str | None = Field(None, description="What the clip says.")
    ref_language: str | None = Field(None, description="The transcript's language.")


def routes(engine: Engine, store: VoiceStore) -> APIRouter:
    """The handlers are plain functions, which FastAPI runs in threads, away from the event loop."""
    router = APIRouter()

    def models() -> list[ModelInfo]:
        return from_thread.run(partial(engine.models, refresh=False))

    def in_full(entry: Entry, voice: Voice) -> dict[str, object]:
        return _shown(entry) | {
            "ref_text": voice.text,
            "ref_language": voice.language,
            "seconds": round(voice.clip.seconds, 3),
            "models": models_for(engine, models(), voice),
        }

    @router.get(ROUTE)
    def list_voices() -> Response:
        """The built-in voice, then the others by name."""
        if store.catalog:
            from_thread.run(store.catalog.refresh)
        return JSONResponse({"voices": [_shown(entry) for entry in (BUILT_IN, *store.entries())]})

    @router.post(ROUTE)
    def create_voice(
        request: Request,
        name: Annotated[str | None, Form(description="Required.")] = None,
        audio_sample: Annotated[
            UploadFile | str | None, File(description=f"Required: {FORMATS}.")
        ] = None,
        ref_text: Annotated[
            UploadFile | str, Form(description="What the clip says, as text or a text file.")
        ] = "",
        ref_language: Annotated[str, Form(description="The transcript's language.")] = "auto",
        consent: Annotated[str, Form(description="Stored with the voice, and not verified.")] = "",
        kind: Annotated[str, Form(alias="type")] = "audio_sample",
    ) -> Response:
        """Keep a clip as a voice, to be used by its name or its id."""
        if kind != "audio_sample":
            raise InputError("Voices are made only from clips: type must be audio_sample.", "type")
        if audio_sample is None or isinstance(audio_sample, str):
            message = "Send the clip as a multipart file, as in curl -F audio_sample=@clip.wav."
            raise InputError(message, "audio_sample")
        audio, text = audio_sample.file.read(MAX_BYTES + 1), _transcript(ref_text)
        name, consent = checked_name(name or ""), checked_consent(consent)
        text, language = checked_transcript(text), checked_language(ref_language)
        store.require_room_for(name)  # Every refusal comes before the wait for the recogniser.
        served = models()
        voice = Voice(uploaded_clip(audio, served), text, language)
        try:
            engine.check_voice(voice)
        except InputError as error:
            if error.param == "ref_audio":  # the models' name for the clip
                error.param = "audio_sample"
            raise
        findings: dict[str, Any] = {"warnings": []}
        if engine.transcribes:
            voice, findings = from_thread.run(while_connected, request.receive, hear(engine, voice))
        if not any(model.clones for model in served):
            findings["warnings"].append(NO_MODEL_CLONES)
        entry = store.create(name, audio, voice.text, language, consent=consent)
        return JSONResponse(in_full(entry, voice) | findings)

    @router.get(ROUTE + "/{voice:path}")
    def read_voice(voice: str) -> Response:
        """One voice, with its transcript and the models that can speak in it."""
        if not voice:  # the list's path, with a slash at its end
            return list_voices()
        if voice == DEFAULT:
            speakers = [model.name for model in models() if not model.transcribes]
            return JSONResponse(_shown(BUILT_IN) | {"models": speakers})
        stored = store.get(voice)
        return JSONResponse(in_full(store.entry(voice), stored), headers=PRIVATE)

    @router.post(ROUTE + "/{voice:path}")
    def correct_voice(voice: str, body: Correction) -> Response:
        """Change an uploaded voice's transcript, or its language."""
        store.correct(voice, body.ref_text, body.ref_language, engine.check_voice)
        return read_voice(voice)

    @router.get(CLIP_ROUTE + "/{voice:path}", response_class=Response)
    def read_clip(voice: str) -> Response:
        """A voice's clip, as a mono WAV file."""
        if voice == DEFAULT:
            raise InputError("The built-in voice has no clip.", "voice")
        return Response(_wav(store.get(voice).clip), headers=PRIVATE, media_type="audio/wav")

    @router.delete(ROUTE + "/{voice:path}")  # A name may hold slashes.
    def delete_voice(voice: str) -> Response:
        """Delete an uploaded voice, by its id or its name."""
        identity = store.delete(voice)
        return JSONResponse({"id": identity, "object": "audio.voice.deleted", "deleted": True})

    return router


def _transcript(field: UploadFile | str) -> str | bytes:
    if not isinstance(field, str):
        return field.file.read(MAX_TRANSCRIPT_BYTES + 1)
    # `curl -F 'ref_text=<file'` sends a UTF-16 file as a field, and the parser reads it as Latin-1.
    if field.startswith(("\xff\xfe", "\xfe\xff")) and max(field) <= "\xff":
        return field.encode("latin-1")
    return field


def _wav(clip: Clip) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, clip.samples.clip(-1, 1), clip.sample_rate, "PCM_16", format="WAV")
    return file.getvalue()


def _shown(entry: Entry) -> dict[str, object]:
    """Without the transcript, because some clients need the listing to be open to anyone."""
    return {
        "id": entry.id,
        "object": "audio.voice",
        "name": entry.name,
        "created_at": entry.created_at,
        "type": "audio_sample",
        "source": entry.source,
    }
