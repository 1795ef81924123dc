"""What the names of models and voices mean, OpenAI's among them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterable
from dataclasses import replace

from stretto.engine import AudioStream, Engine, InputError, Request, Voice
from stretto.models.errors import UnknownNameError
from stretto.server.voices.fields import DEFAULT
from stretto.server.voices.store import VoiceStore

# How OpenAI's names for models begin.
OPENAI_SPEAKERS = ("tts-1", "gpt-4o", "gpt-realtime")
OPENAI_RECOGNISERS = ("whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe")
OPENAI_VOICES = frozenset(
    "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905
)
DEFAULT_VOICE_SECONDS = 1.0  # how long it is used before its files are looked at again


class Preferred(Voice):
    """A voice that clients get without choosing it. A model that cannot clone goes without."""


def model_named(
    engine: Engine, name: str | None, openais: tuple[str, ...] = OPENAI_SPEAKERS
) -> str | None:
    """None, the default, for OpenAI's names, unless a model here has taken that name."""
    return None if not name or (name.startswith(openais) and name not in engine) else name


async def check_model(engine: Engine, name: str | None) -> None:
    """Refuse a name that no speech model has, without loading any."""
    if name := model_named(engine, name):
        known = [model.name for model in await engine.models() if not model.transcribes]
        if name not in known:
            raise UnknownNameError.among("model", name, known)


class VoiceNames:
    """Only a voice whose clip may need decoding costs a hop to a thread."""

    def __init__(self, store: VoiceStore, default: str | None) -> None:
        self.store = store
        self._default_name = None if default == DEFAULT else default
        self._default: Preferred | None = None
        self._default_until = 0.0

    async def voice(self, name: str | None) -> Voice | None:
        """None is the model's own."""
        if name in OPENAI_VOICES:
            return await self._preferred(name) if name in self.store else await self.voice(None)
        if name and name != DEFAULT:
            return await asyncio.to_thread(self.store.get, name)
        if self._default_name and (now := time.monotonic()) >= self._default_until:
            try:
                self._default = await self._preferred(self._default_name)
            except UnknownNameError as error:
                raise UnknownNameError(f"The default voice is gone. {error}", "voice") from None
            self._default_until = now + DEFAULT_VOICE_SECONDS
        return self._default

    async def _preferred(self, name: str) -> Preferred:
        voice = await asyncio.to_thread(self.store.get, name)
        return Preferred(voice.clip, voice.text, voice.language)


async def start(
    engine: Engine, request: Request, more: AsyncIterable[str] | None = None
) -> AudioStream:
    """`engine.stream`, less a preferred voice if the model, which may just have loaded, refuses."""
    try:
        return await engine.stream(request, more)
    except InputError as error:
        if error.param != "voice" or not isinstance(request.voice, Preferred):
            raise
    return await engine.stream(replace(request, voice=None), more)
