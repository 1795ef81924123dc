"""What the names of models and voices mean, OpenAI's among them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stretto.engine import AudioStream, Engine, InputError, Request, Voice
from stretto.models.errors import UnknownNameError, some
from stretto.server.voices.characters import CharacterClip, members, voice_of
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
        models = await engine.models(refresh=name not in engine)
        if name not in (known := [model.name for model in models if not model.transcribes]):
            raise UnknownNameError.among("model", name, known)


def character_of(voice: Voice | None) -> str | None:
    """The model that a voice belongs to, if it is a character's."""
    return voice.clip.model if voice and isinstance(voice.clip, CharacterClip) else None


class VoiceNames:
    """The store is read only in threads, since any look-up may list its whole folder again."""

    def __init__(self, store: VoiceStore, default: str | None) -> None:
        self.store = store
        self._default_name = None if default == DEFAULT else default
        self._default: DefaultVoice | None = None
        self._default_until = 0.0
        # Most clients send one of OpenAI's names, and must not wait behind clips being decoded.
        self._finder = ThreadPoolExecutor(1, "voice-names")

    async def voice(self, name: str | None, emotion: str | None = None) -> Voice | None:
        """None is the model's own. An `emotion` that the voice lacks is ignored."""
        if name and emotion and await self._is_stored(f"{name}/{emotion}"):
            name = f"{name}/{emotion}"
        if name in STOCK_VOICES and not await self._is_stored(name):
            name = None
        if name and name != DEFAULT:
            return await self._get(name)
        if self._default_name and (now := time.monotonic()) >= self._default_until:
            try:
                voice = await self._get(self._default_name)
            except UnknownNameError as error:
                raise UnknownNameError(f"The default voice is gone. {error}", "voice") from None
            self._default = DefaultVoice(voice.clip, voice.text, voice.language)
            self._default_until = now + DEFAULT_VOICE_SECONDS
        return self._default

    async def refresh(self) -> None:
        """Look for new characters."""
        if self.store.catalog:
            await self.store.catalog.refresh()

    async def _get(self, name: str) -> Voice:
        """A name that is unknown, or a character whose folder has changed, is looked up again."""
        if (catalog := self.store.catalog) is None:
            return await asyncio.to_thread(self.store.get, name)
        seen = catalog.collection
        try:
            voice = await asyncio.to_thread(self.store.get, name)
        except InputError:
            await catalog.refresh()
            if catalog.collection is seen:
                raise
        else:
            if model := character_of(voice):
                await catalog.find(model)
            if catalog.collection is seen:
                return voice
        return await asyncio.to_thread(self.store.get, name)

    async def _is_stored(self, name: str) -> bool:
        return await asyncio.wrap_future(self._finder.submit(self.store.__contains__, name))


async def resolved(engine: Engine, request: Request) -> Request:
    """With the first model that can speak its voice, if it names none.

    A character's voice is its own model's. A request that names a character, and no voice, has
    chosen that character's.
    """
    model, voice = request.model, request.voice
    if model is None and voice is not None:
        model = character_of(voice) or await engine.model_for(voice)
        if model is None:  # unless one has been put in --models-dir since
            await engine.catalog.refresh()
            model = await engine.model_for(voice)
    elif voice is None or isinstance(voice, DefaultVoice):
        voice = await _own_voice(engine, model or engine.catalog.default) or voice
    return replace(request, model=model, voice=voice)


async def start(
    engine: Engine, request: Request, more: AsyncIterable[str] | None = None
) -> AudioStream:
    """`engine.stream`, once `resolved`. A model with one voice uses it in place of the default."""
    chosen = await resolved(engine, request)
    try:
        return await engine.stream(chosen, more)
    except InputError as error:
        if error.param != "voice" or not (able := await cloning_models(engine)):
            raise
    if isinstance(chosen.voice, DefaultVoice):
        return await engine.stream(replace(request, voice=None), more)
    message = f"{chosen.model!r} has one voice and cannot clone another."
    raise InputError(f"{message} These can: {some(able)}.", "voice")


async def cloning_models(engine: Engine) -> list[str]:
    return [model.name for model in await engine.models(refresh=False) if model.clones]


async def _own_voice(engine: Engine, model: str | None) -> Voice | None:
    """A character's default voice."""
    if not model or (model in engine and model not in engine.catalog.collection.models):
        return None
    entry = await engine.catalog.find(model)
    default = next(members(model, entry), None) if entry else None
    return await asyncio.to_thread(voice_of, default) if default else None
