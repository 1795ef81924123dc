"""OpenAI's transcription route."""

from __future__ import annotations

import logging
from typing import Annotated, Literal

from fastapi import APIRouter, File, Form, Request, Response, UploadFile
from starlette.exceptions import HTTPException

from stretto.engine import Engine, InputError
from stretto.models.audio.clips import FORMATS, RECORDING
from stretto.server.errors import json_response
from stretto.server.names import OPENAI_RECOGNISERS, model_named
from stretto.server.responses import while_connected
from stretto.server.routes.transcription.formats import AS_JSON, AS_TEXT
from stretto.server.schemas import ERRORS

log = logging.getLogger(__name__)

WARNING_HEADER = "x-transcript-warning"
MOST_HEADER_CHARACTERS = 1000

Format = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]


def routes(engine: Engine) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/audio/transcriptions", responses=ERRORS)
    async def transcriptions(
        request: Request,
        file: Annotated[UploadFile | str | None, File(description=f"Required: {FORMATS}.")] = None,
        model: Annotated[
            str, Form(description="A recogniser. OpenAI's names mean the first.")
        ] = "",
        language: Annotated[str, Form(description="A code such as en. Default: detected.")] = "",
        prompt: Annotated[str, Form(description="Names and terms to expect.")] = "",
        response_format: Annotated[Format, Form()] = "json",
        granularities: Annotated[
            list[Literal["segment", "word"]] | None, Form(alias="timestamp_granularities[]")
        ] = None,
        stream: Annotated[bool, Form(description="Only false.")] = False,
    ) -> Response:
        """Write down what is said in a recording."""
        name, recogniser = engine.recogniser(model_named(engine, model, OPENAI_RECOGNISERS))
        if file is None or isinstance(file, str):
            message = "Send the recording as a multipart file, as in curl -F file=@talk.mp3."
            raise InputError(message, "file")
        if stream:
            raise InputError("Transcripts are sent whole: leave stream off.", "stream")
        if "word" in (granularities or ()):
            raise InputError("Times are given for segments, not words.", "timestamp_granularities")
        if response_format == "diarized_json" and not recogniser.names_speakers:
            message = f"{name!r} does not tell speakers apart. Use verbose_json, or vibevoice-asr."
            raise InputError(message, "response_format")

        audio = await file.read(RECORDING.most_bytes + 1)
        if len(audio) > RECORDING.most_bytes:
            raise HTTPException(413, f"The recording {RECORDING.too_large}.")
        work = engine.transcribe(audio, model=name, language=language, prompt=prompt)
        transcript, headers = await while_connected(request.receive, work), {}
        if warning := " ".join(transcript.warnings)[:MOST_HEADER_CHARACTERS].strip():
            log.warning("%s", warning)
            headers[WARNING_HEADER] = warning
        if response_format in AS_TEXT:
            media_type, write = AS_TEXT[response_format]
            return Response(write(transcript), 200, headers, media_type)
        warnings = {"warnings": transcript.warnings} if warning else {}
        return json_response(200, AS_JSON[response_format](transcript) | warnings, headers)

    return router
