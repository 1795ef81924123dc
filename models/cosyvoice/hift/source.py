"""HiFT's source: pitch from mel, and from that a mix of harmonics and noise.

Phase is a running sum of pitch, which keeps every error made on the way. So pitch is in float64,
and the sum is in integers. Both have one value for a frame. What has one for a sample is float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.noise import normal
from stretto.models.cosyvoice.hift.runs import Frames, Runs, neighbourhoods

MEL_BANDS = 80
PITCH_LAYERS = 5
TURN = 2**48  # a whole turn of phase; 2**15 of them add up within an int64


@dataclass(frozen=True)
class SourceConfig:
    causal: bool
    width: int  # of the pitch network
    hop: int  # samples in a frame
    sample_rate: int
    harmonics: int  # with the fundamental
    amplitude: float
    voiced_noise: float
    lowest_pitch: float  # of a voiced frame


class FixedPrecision(nn.Module):
    """Follows the rest of a network to its device, but not to its dtype."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)
        return self


class Pitch(FixedPrecision):
    """From mel to Hz. It keeps no state: a run brings `before` and `after` frames of context.

    Its convolutions are matrix products, since `packed_conv` has no kernel for float64.
    """

    def __init__(self, causal: bool, width: int) -> None:
        super().__init__()
        first, later = ((0, 3), (2, 0)) if causal else ((1, 1), (1, 1))
        self.reaches = [first, *[later] * (PITCH_LAYERS - 1)]  # of each layer: back and ahead
        self.before, self.after = map(sum, zip(*self.reaches, strict=True))
        self.layers = nn.ModuleList(
            nn.Linear((back + 1 + ahead) * (width if index else MEL_BANDS), width)
            for index, (back, ahead) in enumerate(self.reaches)
        )
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor, context: Frames, frames: Frames) -> Tensor:
        """[frames, 1], from the mel of `context`. It is 0 outside a signal."""
        x, outside = mel.double(), context.outside()
        for layer, (back, ahead) in zip(self.layers, self.reaches, strict=True):
            x = layer(neighbourhoods(x, back + 1 + ahead).contiguous())
            outside = outside[back : back + len(x)]
            F.elu_(x).masked_fill_(outside, 0)
        hertz: Tensor = self.classifier(x).abs_().masked_fill_(outside, 0)
        return hertz[frames.among(context) - self.before]


class Harmonics(FixedPrecision):
    """From pitch to the source, [frames, samples]. Each run comes with one frame before it."""

    def __init__(self, config: SourceConfig) -> None:
        super().__init__()
        self.config = config
        self.mix = nn.Linear(config.harmonics, 1)

    def forward(self, hertz: Tensor, phase: Tensor, noise: Tensor, frames: Frames) -> Tensor:
        """CosyVoice 3 holds one phase for all the samples of a frame."""
        config = self.config
        multiples = torch.arange(1, config.harmonics + 1, device=hertz.device)
        turns = (phase[:, None] * multiples % TURN).float().div_(TURN)[:, None]
        if not config.causal:
            turns = self._glide(hertz * multiples, frames).add_(turns)
        voiced = (hertz > config.lowest_pitch)[..., None].float()
        unvoiced_noise = config.amplitude / 3
        spread = voiced * (config.voiced_noise - unvoiced_noise) + unvoiced_noise
        waves = (noise * spread).addcmul_(
            turns.mul_(math.tau).sin_(), voiced, value=config.amplitude
        )
        source: Tensor = self.mix(waves)
        return source[..., 0].tanh_()

    def phase(self, hertz: Tensor, runs: Runs, frames: Frames, carried: Tensor) -> Tensor:
        """The fundamental's, in parts of `TURN`. `carried` is a pool, and is brought up to date.

        One sum goes through all the runs. It is exact, so what the earlier ones put in comes out
        again exactly, even if they are NaN.
        """
        turns = hertz[:, 0] * (self.config.hop / self.config.sample_rate) % 1
        sums = ((turns * TURN).long() % TURN).cumsum(0)
        firsts = frames.packing.firsts
        shifts = carried[runs.reads].masked_fill_(runs.starts <= 0, 0) - sums[firsts]
        phase = (sums + shifts[frames.owners]) % TURN
        carried.index_copy_(0, runs.writes, phase[firsts + runs.advances])
        return phase

    def noise(self, runs: Runs, frames: Frames, scales: Tensor) -> Tensor:
        """[frames, samples, harmonics]: Gaussian, or for CosyVoice 3 uniform in [0, 1)."""
        config, owners = self.config, frames.owners
        firsts = (runs.origins[owners] + frames.places)[:, None] * config.hop
        samples = firsts + torch.arange(config.hop, device=owners.device)
        values = normal(runs.keys[owners], samples, config.harmonics)
        values = torch.special.ndtr(values) if config.causal else values
        return values.mul_(scales[owners, None, None])

    def _glide(self, hertz: Tensor, frames: Frames) -> Tensor:
        """A straight line between the middles of the frames, level beyond the first and last."""
        hop, places = self.config.hop, frames.places[:, None]
        turns = (hertz / self.config.sample_rate % 1).float()  # in a sample
        into = turns.masked_fill(places <= 0, 0)
        onward = turns.roll(-1, 0).masked_fill_(places + 1 >= frames.lengths[:, None], 0)
        offsets = torch.arange(hop, device=hertz.device)[:, None] + (1 - hop) / 2
        return torch.where(offsets < 0, into[:, None], onward[:, None]).mul_(offsets)
