"""The fields of api_v2's `/tts`, and the request that they mean."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from stretto.engine import InputError, Request, Voice
from stretto.models.request import SPLIT_METHODS
from stretto.models.voice import CLIP_EXTENSIONS, Clip
from stretto.server.encoders import Aac, Encoder, Ogg, Wav
from stretto.server.names import VoiceNames, character_of
from stretto.server.voices.fields import DEFAULT, checked_transcript
from stretto.server.voices.paths import ClipFolders
from stretto.server.voices.store import VoiceStore

SILLY_TAVERN_FOLDER = "参考音频"  # it names a voice by a path in this folder
MOST_AUXILIARY_CLIPS = 8
NO_EFFECT = "Accepted, and has no effect."
EXAMPLE: dict[str, Any] = {
    "text": "Hello from Stretto.",
    "text_lang": "en",
    "ref_audio_path": DEFAULT,
    "prompt_lang": "en",
}


class Raw(Encoder):
    media_type = "audio/raw"
    default_rate = None


MEDIA: dict[str, type[Encoder]] = {"wav": Wav, "raw": Raw, "ogg": Ogg, "aac": Aac}


def clip_or_name(path: str, param: str, store: VoiceStore, folders: ClipFolders) -> Clip | str:
    """The file's clip, or else the name of the voice that a bare `ann` or `ann.wav` means."""
    try:
        return folders.clip(path, param)
    except InputError:
        stem, dot, extension = path.rpartition(".")
        is_bare_file = dot + extension.lower() in CLIP_EXTENSIONS and not {"/", "\\"} & set(stem)
        if path == DEFAULT or path in store:
            return path
        if is_bare_file and stem in store:
            return stem
        if name := store.character_like(path):  # AstrBot lower-cases it
            return name
        raise


class TtsFields(BaseModel):
    """Fields that tune upstream's own batching and chunking are checked, and have no effect."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    text: str = Field("", description="Required. The text to speak.")
    text_lang: str = Field("", description="Required. auto, en, zh, ja, ko, yue, all_zh, ...")
    ref_audio_path: str = Field("", description="Required. A clip's path, or a voice's name.")
    aux_ref_audio_paths: list[str] = Field(
        [], fail_fast=True, description="More clips, to blend the timbre."
    )
    prompt_text: str = Field("", description="What the clip says.")
    prompt_lang: str = Field("", description="Required. The language of prompt_text.")
    top_k: int = Field(15, description="Draw among this many likeliest tokens.")
    top_p: float = Field(1, description="Draw among the likeliest tokens that add up to this.")
    temperature: float = Field(1, description="0 always takes the likeliest token.")
    repetition_penalty: float = Field(1.35, description="1 is none.")
    seed: int = Field(-1, description="-1 is a random one.")
    text_split_method: str = Field("cut5", description="cut0 to cut5.")
    speed_factor: float = Field(1, description="0.25 to 4.")
    fragment_interval: float = Field(0.3, description="Seconds of silence after each segment.")
    media_type: str = Field("wav", description="wav, raw, ogg or aac.")
    streaming_mode: bool | int = Field(
        False, description="0 is one body, 1 sends whole segments, and 2 or 3 smaller chunks."
    )
    sample_steps: int = Field(32, description="For v3 and v4: the flow's steps, 1 to 128.")
    super_sampling: bool = Field(False, description="v3 refuses it, and other models ignore it.")

    batch_size: int = Field(1, description=NO_EFFECT)
    batch_threshold: float = Field(0.75, description=NO_EFFECT)
    split_bucket: bool = Field(True, description=NO_EFFECT)
    parallel_infer: bool = Field(True, description=NO_EFFECT)
    overlap_length: int = Field(2, description=NO_EFFECT)
    min_chunk_length: int = Field(16, description=NO_EFFECT)

    model: str = Field("", description="An extra: the model, whatever the weight routes chose.")
    noise_scale: float | None = Field(
        None, description="An extra: 0 turns the vocoder's noise off."
    )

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

    async def voice(self, voices: VoiceNames, folders: ClipFolders) -> Voice | None:
        """None is the model's own."""
        language, text = self.prompt_lang.lower(), checked_transcript(self.prompt_text)
        main, others = await asyncio.to_thread(self._clips, voices.store, folders)
        if not isinstance(main, str):
            return Voice(main, text, language, others)
        if (voice := await voices.voice(main)) is None:
            if others:
                raise InputError(
                    "aux_ref_audio_paths needs a clip or a stored voice to blend with."
                )
            return None
        # SillyTavern sends the voice's name as its transcript.
        if (voice.text or character_of(voice)) and (not text or self._silly_tavern_name):
            text, language = voice.text, voice.language
        if others:  # they ask for cloning, so the result is never a `DefaultVoice`
            return Voice(voice.clip, text, language, others)
        return replace(voice, text=text, language=language)

    @property
    def _silly_tavern_name(self) -> str | None:
        """A character's voice has a slash in its name."""
        _, found, file = f"/{self.ref_audio_path}".rpartition(f"/{SILLY_TAVERN_FOLDER}/")
        return (file.rpartition(".")[0] or file) if found else None

    def _clips(
        self, store: VoiceStore, folders: ClipFolders
    ) -> tuple[Clip | str, tuple[Clip, ...]]:
        """Decodes them, so it is called off the event loop."""
        others = tuple(
            folders.clip(p, "aux_ref_audio_paths") for p in self.aux_ref_audio_paths if p
        )
        if (name := self._silly_tavern_name) and name in store:
            return name, others
        return clip_or_name(self.ref_audio_path, "ref_audio_path", store, folders), others

    def request(self, model: str | None, voice: Voice | None) -> Request:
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
            sample_steps=self.sample_steps,
            super_sampling=self.super_sampling,
        )


class SillyTavernFields(TtsFields):
    """Its CosyVoice provider names a stored voice, and sends little else."""

    speaker: str = ""
    streaming: bool = False
