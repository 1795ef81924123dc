"""A voice to clone: a reference clip, and what is said in it."""

from __future__ import annotations

import hashlib
import wave
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stretto.models.errors import InputError

# Where files share a name, the earliest of these wins.
CLIP_EXTENSIONS = (
    ".wav",
    ".flac",
    ".m4a",
    ".mp4",
    ".ogg",
    ".oga",
    ".opus",
    ".webm",
    ".aac",
    ".mp3",
)
DEFAULT_CLIP = Path(__file__).parent / "data" / "default_voice.wav"
DEFAULT_TRANSCRIPT = (
    "The morning was bright and calm, so we walked down to the harbor to watch the boats."
)


@dataclass(frozen=True, eq=False)
class Clip:
    """Mono float32 samples at the rate they were recorded at, each model resampling its own way."""

    samples: NDArray[np.float32]
    sample_rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate

    def check(self, family: str, shortest: float, longest: float) -> None:
        """Refuse a reference clip that this family cannot clone. The limits are in seconds."""
        if not shortest <= self.seconds <= longest:
            raise InputError(
                f"The clip is too {'short' if self.seconds < shortest else 'long'}: it lasts "
                f"{self.seconds:.2f} s, and {family} needs {shortest:g} to {longest:g} s.",
                "ref_audio",
            )
        if not np.isfinite(self.samples).all():
            raise InputError("The clip has samples that are not finite.", "ref_audio")

    @cached_property
    def digest(self) -> str:
        """Names the content, so that features are never cached under a file's or a voice's name."""
        return f"{hashlib.sha256(self.samples.tobytes()).hexdigest()}@{self.sample_rate}"


@dataclass(frozen=True)
class Voice:
    clip: Clip
    text: str = ""  # the transcript, if there is one
    language: str = "auto"  # of the transcript
    auxiliary: tuple[Clip, ...] = ()  # more of the speaker, to blend into the timbre


@cache
def default_voice() -> Voice:
    """Spoken by the starter's teacher; see training/default_voice.py."""
    with wave.open(str(DEFAULT_CLIP)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return Voice(
            Clip((samples / 32768).astype(np.float32), file.getframerate()),
            DEFAULT_TRANSCRIPT,
            "en",
        )
