"""A voice to clone: a reference clip, and what is said in it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Clip:
    """Mono float32 samples at the rate they were recorded at, each model resampling its own way."""

    samples: NDArray[np.float32]
    sample_rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate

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
