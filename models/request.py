"""What a caller asks for, checked once for the Python API and every route."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from stretto.models.errors import InputError
from stretto.models.text import cuts
from stretto.models.text.frontend import Segment, segments
from stretto.models.text.languages import unspoken
from stretto.models.voice import Voice

MAX_TEXT_CHARACTERS = 100_000
SPLIT_METHODS = tuple(cuts.METHODS)
Timestamps = Literal["segment", "word"]

# Each numeric field's lowest and highest value.
RANGES: dict[str, tuple[float, float]] = {
    "speed": (0.25, 4.0),
    "volume": (0.0, 4.0),
    "pause": (0.0, 10.0),
    "temperature": (0.0, 10.0),
    "top_k": (0, 1_000_000),
    "top_p": (0.0, 1.0),
    "repetition_penalty": (0.1, 10.0),
    "noise_scale": (0.0, 2.0),
    "cfg_scale": (0.0, 10.0),
    "cfg_frames": (0, 1_000_000),
    "stop_threshold": (0.0, 1.0),
    "min_new_tokens": (0, 1_000_000),
    "max_new_tokens": (1, 1_000_000),
    "sample_steps": (1, 128),
}
_INTEGERS = ("seed", "top_k", "cfg_frames", "min_new_tokens", "max_new_tokens", "sample_steps")


@dataclass(frozen=True)
class Sampling:
    """A request's settings, with the model's defaults filled in."""

    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    noise_scale: float
    min_new_tokens: int
    max_new_tokens: int


@dataclass(frozen=True, kw_only=True)
class Request:
    """Text to speak, and how. None means the model's default; docs/api.md has each field."""

    text: str
    model: str | None = None
    voice: Voice | None = None
    voices: Mapping[str, Voice | None] | None = None  # for `<voice name>`; None drops that tag
    language: str = "auto"
    speed: float = 1.0
    volume: float = 1.0
    pause: float | None = None  # seconds of silence after each segment
    stream: bool = True
    normalize: bool = True
    split: bool = True
    split_method: str | None = None  # one of api_v2's, in place of ours
    timestamps: Timestamps = "segment"
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    noise_scale: float | None = None
    min_new_tokens: int | None = None
    max_new_tokens: int | None = None
    # Models that have no use for these ignore them.
    instructions: str | None = None
    cfg_scale: float | None = None
    cfg_frames: int | None = None
    stop_threshold: float | None = None
    super_sampling: bool = False  # api_v2's, which GPT-SoVITS v3 refuses
    sample_steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("text", "language"):
            if not isinstance(getattr(self, name), str):
                raise InputError(f"{name} must be a string.", name)
        for name in ("speed", "volume"):
            if getattr(self, name) is None:
                raise InputError(f"{name} must be a number.", name)
        if not self.text.strip():
            raise InputError("The text is empty.", "input")
        if len(self.text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"The text has {len(self.text):,} characters; "
                f"the limit is {MAX_TEXT_CHARACTERS:,}.",
                "input",
            )
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{name} must be between {low:,} and {high:,}.", name)
        for name in _INTEGERS:
            if not isinstance(getattr(self, name), int | None):
                raise InputError(f"{name} must be a whole number.", name)
        voices = self.voice, *(self.voices or {}).values()
        if not all(isinstance(voice, Voice | None) for voice in voices):
            raise InputError("voice must be a Voice, or None for the model's own.", "voice")
        if self.timestamps not in get_args(Timestamps):
            raise InputError('timestamps must be "segment" or "word".', "timestamps")
        if self.split_method not in (None, *SPLIT_METHODS):
            raise InputError(
                f"The split method must be one of {', '.join(SPLIT_METHODS)}.", "split_method"
            )
        if self.max_new_tokens and (self.min_new_tokens or 0) > self.max_new_tokens:
            raise InputError("min_new_tokens is above max_new_tokens.", "min_new_tokens")

    def check_against(self, languages: Sequence[str], *, clones: bool) -> None:
        """Refuse what the model cannot do."""
        if not clones and (self.voice or any((self.voices or {}).values())):
            raise InputError(
                "This model has one voice and cannot clone another. Start the server with one that "
                "can: --model gpt-sovits, cosyvoice2, cosyvoice3 or gepard.",
                "voice",
            )
        if self.language not in languages:
            raise unspoken(self.language, languages)

    def segments(self) -> Iterable[Segment]:
        if not self.split:
            return [Segment(self.text, 0, len(self.text))]
        return segments(self.text, self.language, self.split_method)

    def sampling(self, defaults: Sampling) -> Sampling:
        """This request's settings over a model's. The model's length cap cannot be raised."""
        cap = defaults.max_new_tokens
        if (self.min_new_tokens or 0) > cap:
            raise InputError(f"This model makes at most {cap} tokens a segment.", "min_new_tokens")
        given = {field.name: getattr(self, field.name) for field in fields(Sampling)}
        given["max_new_tokens"] = min(self.max_new_tokens or cap, cap)
        return replace(defaults, **{k: value for k, value in given.items() if value is not None})
