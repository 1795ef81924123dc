"""The events that a client sends. Fields that are not named here are ignored."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StringConstraints

from stretto.models.request import RANGES, Timestamps
from stretto.server.encoders import ENCODERS, Encoder
from stretto.server.errors import ProtocolError
from stretto.server.schemas import VoiceId
from stretto.server.sockets.channel import validated

FORMATS = {ENCODERS[name].media_type: ENCODERS[name] for name in ("pcm", "mulaw", "alaw")}

Name = Annotated[str, StringConstraints(max_length=512)]
Metadata = Annotated[dict[Name, Name], Field(max_length=16)]


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = Field(default=None, ge=Encoder.rates[0], le=Encoder.rates[-1])

    def encoder(self, source_rate: int) -> Encoder:
        return FORMATS[self.type](source_rate, self.rate)


class Output(BaseModel):
    format: Format | None = None
    voice: Name | VoiceId | None = None
    speed: float | None = Field(default=None, ge=RANGES["speed"][0], le=RANGES["speed"][1])
    # Ours
    language: Name | None = None
    timestamps: Timestamps | None = None

    def changed_by(self, audio: Audio | None) -> Self:
        given = audio.output if audio and audio.output else Output()
        return self.model_copy(update={name: value for name, value in given if value is not None})

    def shown(self) -> dict[str, Any]:
        kind = self.format or Format()
        shape = {"type": kind.type, "rate": kind.rate or FORMATS[kind.type].default_rate}
        return {"output": self.model_dump(exclude_none=True) | {"format": shape}}


class Audio(BaseModel):
    output: Output | None = None


class Options(BaseModel):
    audio: Audio | None = None
    output_modalities: list[Literal["audio"]] | None = Field(default=None, max_length=100)


class SessionOptions(Options):
    model: Name | None = None


class Part(BaseModel):
    type: Literal["input_text", "output_text", "text"] = "input_text"
    text: str


class Item(BaseModel):
    type: Literal["message"] = "message"
    role: str = "user"
    content: list[Part] = Field(max_length=100)


class ResponseOptions(Options):
    input: list[Item] | None = Field(default=None, max_length=100)
    metadata: Metadata | None = None
    open: bool = False  # ours: text will be appended

    @property
    def text(self) -> str:
        """A system message is a prompt, as `instructions` is."""
        items = (item for item in self.input or () if item.role != "system")
        return "\n".join(part.text for item in items for part in item.content)


class Update(BaseModel):
    session: SessionOptions


class Create(BaseModel):
    response: ResponseOptions = ResponseOptions()


class Append(BaseModel):
    response_id: str | None = None
    text: str = ""
    last: bool = False
    flush: bool = False


class Cancel(BaseModel):
    response_id: str | None = None


Message = Update | Create | Append | Cancel
MESSAGES: dict[str, type[Message]] = {
    "session.update": Update,
    "response.create": Create,
    "response.input_text.append": Append,
    "response.cancel": Cancel,
}


def parsed(event: dict[str, Any]) -> Message:
    name = event.get("type")
    if not isinstance(name, str) or name not in MESSAGES:
        message = f"This server only speaks text, so type must be one of {', '.join(MESSAGES)}."
        raise ProtocolError("unsupported_event", message, "type")
    return validated(MESSAGES[name], event)
