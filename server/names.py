"""What the names of models and voices mean, OpenAI's among them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stretto.engine import AudioStream, Engine, InputError, Request, Voice
from stretto.models.errors import UnknownNameError
from stretto.server.voices.fields import DEFAULT
from stretto.server.voices.store import VoiceStore

# How OpenAI's names for models begin.
OPENAI_SPEAKERS = ("tts-1", "gpt-4o", "gpt-realtime")
OPENAI_RECOGNISERS = ("whisper-1", "gpt-transcribe", "gpt-4o-transcribe", "gpt-4o-mini-transcribe")
OPENAI_VOICES = frozenset(
    "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905
)
# The default voices of LiveKit's Cartesia plugin, and of Cartesia's package.
CARTESIA_VOICES = {"f786b574-daa5-4673-aa0c-cbe3e8534c02", "6ccbfb76-1fc6-48f7-b71d-91ac6298247b"}
STOCK_VOICES = OPENAI_VOICES | CARTESIA_VOICES
DEFAULT_VOICE_SECONDS = 1.0  # how long it is used before its files are looked at again


class DefaultVoice(Voice):
    """`--default-voice`, for a request that names no stored voice."""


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
    """The store is read only in threads, since any look-up may list its whole folder again."""

    def __init__(self, store: VoiceStore, default: str | None) -> None:
        self.store = store
        self._default_name = None if default == DEFAULT else default
        self._default: DefaultVoice | None = None
        self._default_until = 0.0
        # Most clients send one of OpenAI's names, and must not wait behind clips being decoded.
        self._finder = ThreadPoolExecutor(1, "voice-names")

    async def voice(self, name: str | None) -> Voice | None:
        """None is the model's own."""
        if name in STOCK_VOICES and not await self._is_stored(name):
            name = None
        if name and name != DEFAULT:
            return await asyncio.to_thread(self.store.get, name)
        if self._default_name and (now := time.monotonic()) >= self._default_until:
            try:
                voice = await asyncio.to_thread(self.store.get, self._default_name)
            except UnknownNameError as error:
                raise UnknownNameError(f"The default voice is gone. {error}", "voice") from None
            self._default = DefaultVoice(voice.clip, voice.text, voice.language)
            self._default_until = now + DEFAULT_VOICE_SECONDS
        return self._default

    async def _is_stored(self, name: str) -> bool:
        return await asyncio.wrap_future(self._finder.submit(self.store.__contains__, name))


async def start(
    engine: Engine, request: Request, more: AsyncIterable[str] | None = None
) -> AudioStream:
    """`engine.stream`, on the first model that can speak the voice if the request names none.

    A request that names a model with one voice, and no voice, has chosen that model's.
    """
    try:
        return await engine.stream(request, more)
    except InputError as error:  # listing the models reads a folder, so only a refusal does it
        if error.param != "voice" or not (able := await cloning_models(engine)):
            raise
    if request.model is None:
        return await engine.stream(replace(request, model=able[0]), more)
    if isinstance(request.voice, DefaultVoice):
        return await engine.stream(replace(request, voice=None), more)
    message = f"{request.model!r} has one voice and cannot clone another."
    raise InputError(f"{message} These can: {', '.join(able)}.", "voice")


async def cloning_models(engine: Engine) -> list[str]:
    return [model.name for model in await engine.models() if model.clones]
