"""Creating, listing and deleting voices, in OpenAI's shapes."""

from __future__ import annotations

from typing import Annotated

from anyio import from_thread
from fastapi import APIRouter, File, Form, Request, UploadFile
from starlette.responses import JSONResponse, Response

from stretto.engine import Engine
from stretto.models.audio.clips import FORMATS, MAX_BYTES
from stretto.models.errors import InputError
from stretto.server.responses import while_connected
from stretto.server.voices.fields import DEFAULT, MAX_TRANSCRIPT_BYTES, Entry, checked_name
from stretto.server.voices.hearing import hear
from stretto.server.voices.store import VoiceStore

ROUTE = "/v1/audio/voices"
BUILT_IN = Entry(DEFAULT, 0, "built_in")


def routes(engine: Engine, store: VoiceStore) -> APIRouter:
    """The handlers are plain functions, which FastAPI runs in threads, away from the event loop."""
    router = APIRouter()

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
        name, findings = checked_name(name or ""), dict[str, object]()
        if engine.transcribes:
            store.require_room_for(name)  # or it would wait for the recogniser, to be refused
            hearing = hear(engine, audio, text, ref_language)
            text, findings = from_thread.run(while_connected, request.receive, hearing)
        try:
            entry = store.create(
                name, audio, text, ref_language, consent=consent, check=engine.check_voice
            )
        except InputError as error:
            if error.param == "ref_audio":  # the models' name for the clip
                error.param = "audio_sample"
            raise
        return JSONResponse(_shown(entry) | findings)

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
