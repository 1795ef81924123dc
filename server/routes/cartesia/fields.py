"""What Cartesia's clients send. Fields that are not named here are ignored."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from stretto.engine import Engine, Request
from stretto.models.request import MAX_TEXT_CHARACTERS
from stretto.server.encoders import Alaw, Encoder, Float, Mp3, Mulaw, Wav
from stretto.server.names import OPENAI_SPEAKERS, VoiceNames, model_named
from stretto.server.voices.fields import plain_language

MAX_NAME_CHARACTERS = 512
DEFAULT_MODELS = ("sonic", *OPENAI_SPEAKERS)  # how their names begin
ENCODINGS = {"pcm_s16le": Encoder, "pcm_f32le": Float, "pcm_mulaw": Mulaw, "pcm_alaw": Alaw}
WAVS = {name: Wav.of(kind) for name, kind in ENCODINGS.items()}
SPEEDS = {"slow": 0.8, "normal": 1.0, "fast": 1.2, None: 1.0}
# The engine's names for fields, and this interface's.
FIELD_NAMES: dict[str | None, str] = {
    "input": "transcript", "model": "model_id", "sample_rate": "output_format",
    "speed": "generation_config", "volume": "generation_config",
}  # fmt: skip

Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)]


class RawFormat(BaseModel):
    container: Literal["raw"] = Field(default="raw", description="raw has no header.")
    encoding: Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"] = Field(
        default="pcm_s16le", description="Of each sample."
    )
    sample_rate: int = Field(
        default=24_000, ge=Encoder.rates[0], le=Encoder.rates[-1], description="In hertz."
    )

    @property
    def kind(self) -> type[Encoder]:
        return ENCODINGS[self.encoding]


class FileFormat(RawFormat):
    container: Literal["raw", "wav", "mp3"] = Field(default="raw", description="raw has no header.")  # type: ignore[assignment]
    bit_rate: Literal[32_000, 64_000, 96_000, 128_000, 192_000] | None = Field(
        default=None, description="Of mp3."
    )

    @property
    def kind(self) -> type[Encoder]:
        if self.container == "mp3":
            return Mp3.at(self.bit_rate) if self.bit_rate else Mp3
        return WAVS[self.encoding] if self.container == "wav" else super().kind


class VoiceChoice(BaseModel):
    mode: Literal["id"] = Field(default="id", description="An embedding is refused.")
    id: Name | None = Field(
        default=None, description="One of /v1/audio/voices. null is the default."
    )


def _as_choice(voice: object) -> object:
    return {"id": voice} if isinstance(voice, str) else voice


class Delivery(BaseModel):
    speed: float | None = Field(default=None, description="2 is twice as fast as the default.")
    volume: float | None = Field(default=None, description="2 is twice the amplitude.")
    emotion: Name | None = Field(
        default=None, description="Chooses a character's clip, if it has one."
    )


class Generation(BaseModel):
    transcript: str = Field(
        description=f"The text to speak: up to {MAX_TEXT_CHARACTERS:,} characters."
    )
    model_id: Name | None = Field(
        default=None, description="One of /v1/models. sonic-* is the first."
    )
    voice: Annotated[
        VoiceChoice | None,
        BeforeValidator(_as_choice, json_schema_input_type=VoiceChoice | str | None),
    ] = Field(default=None, description="A voice's name or id. The clients' defaults mean ours.")
    output_format: RawFormat = Field(default=RawFormat(), description="Always mono.")
    language: Name | None = Field(default=None, description="Default: auto. A region is ignored.")
    locale: Name | None = Field(default=None, description="The language, if that is not given.")
    normalization: Name | None = Field(
        default=None, description="off leaves the text as it is written."
    )
    generation_config: Delivery | None = Field(
        default=None, description="Speed, volume and emotion."
    )
    speed: Literal["slow", "normal", "fast"] | None = Field(
        default=None, description="0.8, 1 or 1.2, unless generation_config has a speed."
    )

    async def request(
        self, engine: Engine, voices: VoiceNames, text: str, *, words: bool, stream: bool = True
    ) -> Request:
        delivery = self.generation_config or Delivery()
        return Request(
            text=text,
            model=model_named(engine, self.model_id, DEFAULT_MODELS),
            voice=await voices.voice(
                self.voice.id if self.voice else None, emotion=delivery.emotion
            ),
            language=plain_language(self.language or self.locale),
            speed=SPEEDS[self.speed] if delivery.speed is None else delivery.speed,
            volume=1.0 if delivery.volume is None else delivery.volume,
            normalize=self.normalization != "off",
            timestamps="word" if words else "segment",
            stream=stream,
        )


class CartesiaBytesBody(Generation):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"transcript": "Hello there.", "output_format": {"container": "wav"}}]
        }
    )

    output_format: FileFormat = Field(default=FileFormat(), description="Always mono.")


class CartesiaSseBody(Generation):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"transcript": "Hello there.", "add_timestamps": True}]}
    )

    context_id: Name | None = Field(default=None, description="Echoed in each event.")
    add_timestamps: bool | None = Field(default=None, description="true adds the times of words.")


class Message(CartesiaSseBody):
    """On the socket. Each repeats its context's settings, and only the first one's count."""

    transcript: str = ""
    continues: bool | None = Field(default=None, alias="continue")
    flush: bool | None = None
    max_buffer_delay_ms: int | None = Field(default=None, ge=0, le=5000)
