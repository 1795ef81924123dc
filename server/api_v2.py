"""GPT-SoVITS's `api_v2.py` routes, for its existing clients. docs/api-v2.md has the differences."""

from __future__ import annotations

import asyncio
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, field_validator
from starlette.exceptions import HTTPException

from stretto.engine import Engine, InputError, OverloadedError, Request, Voice
from stretto.models.request import SPLIT_METHODS
from stretto.server.encoders import Aac, Encoder, Ogg, Wav
from stretto.server.errors import json_response
from stretto.server.responses import AudioResponse
from stretto.server.selection import Selection
from stretto.server.voices.paths import ClipFolders
from stretto.server.voices.store import VoiceStore

PATHS = ("/", "/tts", "/set_gpt_weights", "/set_sovits_weights", "/set_refer_audio", "/control")
SILLY_TAVERN_FOLDER = "参考音频"  # it names a voice by a path in this folder
MOST_AUXILIARY_CLIPS = 8
SUCCESS = {"message": "success"}


class Raw(Encoder):
    media_type = "audio/raw"
    default_rate = None


class ZeroSizedWav(Wav):
    """Upstream's streamed header says that there is no data."""

    unknown_size = 0


MEDIA: dict[str, type[Encoder]] = {"wav": ZeroSizedWav, "raw": Raw, "ogg": Ogg, "aac": Aac}


class TtsFields(BaseModel):
    """Fields that tune upstream's own batching and chunking are checked, and have no effect."""

    text: str = ""
    text_lang: str = ""
    ref_audio_path: str = Field("", description="Inside --voices or a --clip-dir.")
    aux_ref_audio_paths: list[str] = []
    prompt_text: str = ""
    prompt_lang: str = ""
    top_k: int = 15
    top_p: float = 1
    temperature: float = 1
    repetition_penalty: float = 1.35
    seed: int = -1
    text_split_method: str = "cut5"
    speed_factor: float = 1
    fragment_interval: float = 0.3
    media_type: str = "wav"
    streaming_mode: bool | int = False

    batch_size: int = 1
    batch_threshold: float = 0.75
    split_bucket: bool = True
    parallel_infer: bool = True
    sample_steps: int = 32
    super_sampling: bool = False
    overlap_length: int = 2
    min_chunk_length: int = 16

    model: str = Field("", description="An extra: the model, whatever the weight routes chose.")
    noise_scale: float = Field(0.5, description="An extra: 0 turns the vocoder's noise off.")

    @field_validator("streaming_mode", mode="before")
    @classmethod
    def _misspelling(cls, value: object) -> object:
        """Open-LLM-VTuber's default. It saves the body as a file, so it needs the true sizes."""
        return False if value == "ture" else value

    def check(self) -> None:
        for name in ("ref_audio_path", "text", "text_lang", "prompt_lang"):
            if not getattr(self, name):
                raise InputError(f"{name} is required")
        choices = {
            "media_type": [*MEDIA],
            "text_split_method": SPLIT_METHODS,
            "streaming_mode": range(4),
        }
        for name, known in choices.items():
            if (value := getattr(self, name)) not in known:
                options = ", ".join(map(str, known))
                raise InputError(f"{name}: {str(value)[:40]} is not supported. Choose {options}.")
        if len(self.aux_ref_audio_paths) > MOST_AUXILIARY_CLIPS:
            raise InputError(f"aux_ref_audio_paths takes at most {MOST_AUXILIARY_CLIPS} clips.")

    def voice(self, store: VoiceStore, folders: ClipFolders) -> Voice:
        """Decodes clips, so it is called off the event loop."""
        language, path = self.prompt_lang.lower(), PurePosixPath(self.ref_audio_path)
        others = tuple(
            folders.clip(p, "aux_ref_audio_paths") for p in self.aux_ref_audio_paths if p
        )
        if path.parent.name == SILLY_TAVERN_FOLDER and path.stem in store:
            stored = store.get(path.stem)
            if stored.text:  # SillyTavern sends the voice's name as its transcript
                return Voice(stored.clip, stored.text, stored.language, others)
            return Voice(stored.clip, self.prompt_text, language, others)
        clip = folders.clip(self.ref_audio_path, "ref_audio_path")
        return Voice(clip, self.prompt_text, language, others)

    def request(self, model: str | None, voice: Voice) -> Request:
        return Request(
            text=self.text,
            model=model,
            voice=voice,
            language=self.text_lang.lower(),
            speed=self.speed_factor,
            pause=self.fragment_interval,
            stream=self.streaming_mode >= 2,
            split_method=self.text_split_method,
            seed=None if self.seed == -1 else self.seed,
            temperature=self.temperature,
            top_k=max(self.top_k, 0),
            top_p=self.top_p,
            repetition_penalty=self.repetition_penalty,
            noise_scale=self.noise_scale,
        )


# The engine's names for fields, and this interface's.
FIELD_NAMES = {
    "input": "text", "language": "text_lang", "speed": "speed_factor", "pause": "fragment_interval",
    "ref_audio": "ref_audio_path", "ref_text": "prompt_text", "ref_language": "prompt_lang",
}  # fmt: skip


def error_shape(error: Exception) -> Response:
    match error:
        case RequestValidationError():
            keys = ("type", "loc", "msg")
            return json_response(422, {"detail": [{k: e[k] for k in keys} for e in error.errors()]})
        case InputError():
            field = f"{FIELD_NAMES[error.param]}: " if error.param in FIELD_NAMES else ""
            return json_response(400, {"message": f"{field}{error}"})
        case OverloadedError():
            return json_response(429, {"message": str(error)}, {"retry-after": "1"})
        case HTTPException():
            return json_response(error.status_code, {"message": error.detail}, error.headers)
    return json_response(400, {"message": "tts failed", "Exception": str(error)})


def routes(engine: Engine, store: VoiceStore, folders: ClipFolders) -> APIRouter:
    router, selection = APIRouter(tags=["api_v2"]), Selection(engine)

    @router.post("/tts", response_class=Response)
    @router.post("/", include_in_schema=False)
    async def tts(fields: TtsFields) -> Response:
        """Speak a text in the voice of a clip on the server."""
        fields.check()
        model = fields.model or await selection.current()
        request = fields.request(model, await asyncio.to_thread(fields.voice, store, folders))
        return AudioResponse(
            engine, request, MEDIA[fields.media_type], chunked=bool(fields.streaming_mode)
        )

    @router.get("/tts", response_class=Response)
    async def tts_by_query(fields: Annotated[TtsFields, Query()]) -> Response:
        """The same, with the fields in the query string."""
        fields.aux_ref_audio_paths = []
        return await tts(fields)

    @router.get("/set_gpt_weights")
    async def set_gpt_weights(weights_path: str = "") -> dict[str, str]:
        """Make the model that has this file, or this name, the one that later requests get."""
        await selection.choose("gpt", weights_path)
        return SUCCESS

    @router.get("/set_sovits_weights")
    async def set_sovits_weights(weights_path: str = "") -> dict[str, str]:
        """The same, by the SoVITS file."""
        await selection.choose("sovits", weights_path)
        return SUCCESS

    @router.get("/set_refer_audio")
    def set_refer_audio(refer_audio_path: str = "") -> dict[str, str]:
        """Check a clip. As upstream, each request still names its own."""
        engine.check_voice(Voice(folders.clip(refer_audio_path, "refer_audio_path")))
        return SUCCESS

    @router.get("/speakers")
    def speakers() -> list[dict[str, str]]:
        """The stored voices, as SillyTavern lists them."""
        return [{"name": name, "voice_id": name} for name in store.names()]

    @router.api_route("/control", methods=["GET", "POST"], include_in_schema=False)
    async def control() -> None:
        raise HTTPException(403, "This server cannot be restarted or stopped over HTTP.")

    return router
