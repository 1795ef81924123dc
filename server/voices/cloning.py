"""Which clips a server's models can clone, and which of them can speak in a voice."""

from __future__ import annotations

from collections.abc import Sequence

from stretto.engine import Engine, InputError, ModelInfo, Voice, decode_clip
from stretto.models.audio.clips import MAX_SECONDS, MIN_SECONDS, ClipLengthError
from stretto.models.voice import Clip
from stretto.server.voices.characters import CharacterClip

NO_MODEL_CLONES = (
    "No model here clones, so this voice cannot be used yet, and its clip was not checked against "
    "any. Start the server with one, such as --model gpt-sovits."
)


def clip_seconds(*models: ModelInfo) -> tuple[float, float]:
    """The shortest and the longest clip that can be stored and that one of the models takes."""
    ranges = [model.clip_seconds for model in models if model.clones]
    shortest = min((shortest for shortest, _ in ranges), default=MIN_SECONDS)
    longest = max((longest for _, longest in ranges), default=MAX_SECONDS)
    return max(shortest, MIN_SECONDS), min(longest, MAX_SECONDS)


def uploaded_clip(audio: bytes, models: Sequence[ModelInfo]) -> Clip:
    """A clip of any wrong length is refused with the same range."""
    shortest, longest = clip_seconds(*models)
    try:
        clip = decode_clip(audio, "audio_sample")
    except ClipLengthError as error:
        fault = "short" if error.is_short else "long"
    else:
        if shortest <= clip.seconds <= longest:
            return clip
        fault = f"{'short' if clip.seconds < shortest else 'long'}, at {clip.seconds:.2f} seconds"
    message = f"The clip is too {fault}. Use one of {shortest:g} to {longest:g} seconds."
    raise InputError(message, "audio_sample")


def models_for(engine: Engine, models: Sequence[ModelInfo], voice: Voice) -> list[str]:
    """A character's own model comes first. One that is not loaded is judged by the length alone."""

    def takes(model: ModelInfo) -> bool:
        try:
            engine.check_voice(voice, model.name)
        except InputError:
            return False
        shortest, longest = model.clip_seconds
        return shortest <= voice.clip.seconds <= longest

    own = voice.clip.model if isinstance(voice.clip, CharacterClip) else None
    names = (model.name for model in models if model.clones and takes(model))
    return sorted(names, key=lambda name: name != own)
