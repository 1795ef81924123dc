"""What differs between v3 and v4: their mels, their rates, and the length of a window."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stretto.models.audio.signal import resample_sinc, slaney_filters, spectrogram
from stretto.models.gpt_sovits.prior import FRAMES_PER_TOKEN
from stretto.models.gpt_sovits.versions import FlowVersion
from stretto.models.program import Ints
from stretto.models.voice import Clip

BANDS = 100
MEL_SCALE, MEL_OFFSET = 7, -5  # a log mel is `MEL_SCALE * x + MEL_OFFSET`, where the flow makes `x`


@dataclass(frozen=True)
class Format:
    """A frame is one of the mel's. A window is a prompt and the chunk that the flow adds to it."""

    version: FlowVersion
    sample_rate: int
    hop: int
    mel_rate: int  # of the audio that the prompt's mel is taken from
    mel_fft: int
    upsampling: Fraction  # frames for each of the prior's
    masked_after: float  # frames for each token, after which upstream zeroes the features
    most_prompt: int
    window: int
    default_steps: int  # as in upstream's web UI

    @property
    def token_frames(self) -> float:
        return float(FRAMES_PER_TOKEN * self.upsampling)

    def lengths(self, tokens: Ints, speeds: NDArray[np.float64]) -> tuple[Ints, Ints, Ints]:
        """The frames of each segment's prior, of its mel, and of those that have features."""
        priors = (FRAMES_PER_TOKEN * tokens / speeds).astype(np.int64) + (speeds != 1)
        frames = priors * self.upsampling.numerator // self.upsampling.denominator
        unmasked = (self.masked_after * tokens / speeds).astype(np.int64) + (speeds != 1)
        return priors, frames, np.minimum(frames, unmasked)

    def prior_frames(self, frames: Tensor) -> Tensor:
        """The prior's frame that each of these repeats."""
        return frames * self.upsampling.denominator // self.upsampling.numerator

    def mel(self, clip: Clip) -> Tensor:
        """[frames, BANDS], in the flow's scale."""
        samples = resample_sinc(torch.tensor(clip.samples), clip.sample_rate, self.mel_rate)
        magnitudes = spectrogram(samples, self.mel_fft, self.mel_fft // 4)
        filters = slaney_filters(self.mel_rate, self.mel_fft, BANDS, self.mel_rate / 2)
        return ((magnitudes @ filters).clamp_min(1e-5).log() - MEL_OFFSET) / MEL_SCALE


FORMATS = {
    "v3": Format(
        "v3", sample_rate=24_000, hop=256, mel_rate=24_000, mel_fft=1024,
        upsampling=Fraction(15, 8), masked_after=3.875, most_prompt=468, window=934,
        default_steps=32,
    ),
    "v4": Format(
        "v4", sample_rate=48_000, hop=480, mel_rate=32_000, mel_fft=1280,
        upsampling=Fraction(2), masked_after=4, most_prompt=500, window=1000,
        default_steps=8,
    ),
}  # fmt: skip
LONGEST_WINDOW = max(each.window for each in FORMATS.values())
