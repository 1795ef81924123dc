"""OpenAI's transcription route."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, File, Form, Request, Response, UploadFile
from starlette.exceptions import HTTPException

from stretto.engine import Engine, InputError
from stretto.models.audio.clips import FORMATS, RECORDING
from stretto.server.errors import json_response
from stretto.server.routes.transcript_formats import AS_JSON, AS_TEXT
from stretto.server.schemas import ERRORS
from stretto.server.transport.observe import NO_ANSWER

log = logging.getLogger(__name__)
Result = TypeVar("Result")

OPENAI_RECOGNISERS = ("whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe")  # and variants
WARNING_HEADER = "x-transcript-warning"
MOST_HEADER_CHARACTERS = 1000

Format = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]


def transcription_routes(engine: Engine) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/audio/transcriptions", responses=ERRORS)
    async def transcriptions(
        request: Request,
        file: Annotated[UploadFile | str | None, File(description=f"Required: {FORMATS}.")] = None,
        model: Annotated[str, Form(description="A recogniser. whisper-1 means the first.")] = "",
        language: Annotated[str, Form(description="A code such as en. Default: detected.")] = "",
        prompt: Annotated[str, Form(description="Names and terms to expect.")] = "",
        response_format: Annotated[Format, Form()] = "json",
        granularities: Annotated[
            list[Literal["segment", "word"]] | None, Form(alias="timestamp_granularities[]")
        ] = None,
        stream: Annotated[bool, Form(description="Only false.")] = False,
    ) -> Response:
        """Write down what is said in a recording."""
        is_default = not model or (model.startswith(OPENAI_RECOGNISERS) and model not in engine)
        name, recogniser = engine.recogniser(None if is_default else model)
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
        transcript, headers = await while_connected(request, work), {}
        if warning := " ".join(transcript.warnings)[:MOST_HEADER_CHARACTERS].strip():
            log.warning("%s", warning)
            headers[WARNING_HEADER] = warning
        if response_format in AS_TEXT:
            media_type, write = AS_TEXT[response_format]
            return Response(write(transcript), 200, headers, media_type)
        warnings = {"warnings": transcript.warnings} if warning else {}
        return json_response(200, AS_JSON[response_format](transcript) | warnings, headers)

    return router


async def while_connected(request: Request, work: Awaitable[Result]) -> Result:
    """Cancels the work if the client leaves. The request's body must have been read."""

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.ensure_future(work), asyncio.create_task(disconnection())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HTTPException(NO_ANSWER, "The client has left.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
