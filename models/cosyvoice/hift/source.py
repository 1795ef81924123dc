"""HiFT's signal processing: pitch, the harmonic source, and the two Fourier transforms.

All of it is in float64. Phase is a running sum of pitch, so it keeps every error made on the way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.cosyvoice.hift.windows import Past, WindowedConv, Zeros, scaled, silence
from stretto.models.layers.streaming import Carry, Conv, Signal

MEL_BANDS = 80
FFT, FFT_HOP = 16, 4
BINS = FFT // 2 + 1
PITCH_LAYERS = 5
PITCH_AHEAD, DECODER_AHEAD = 3, 4  # frames that the first layer of each waits for, when causal
OVERLAP_FRAMES = 8  # that CosyVoice 2 makes again at the start of each piece
LARGEST_MAGNITUDE = 100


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


class Pitch(nn.Module):
    """From mel to Hz, [batch, frames, 1]."""

    def __init__(self, causal: bool, width: int) -> None:
        super().__init__()
        first_taps = PITCH_AHEAD + 1 if causal else 3
        self.convs = [WindowedConv(causal, MEL_BANDS, width, first_taps, ahead=PITCH_AHEAD)]
        self.convs += [WindowedConv(causal, width, width, 3) for _ in range(PITCH_LAYERS - 1)]
        self.condnet = nn.ModuleDict({str(2 * i): conv for i, conv in enumerate(self.convs)})
        self.classifier = nn.Linear(width, 1)

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        for conv in self.convs:
            signal = signal.holding(F.elu(conv.over(signal, carry).values))
        return signal.holding(self.classifier(signal.values).abs())


class Harmonics(nn.Module):
    """From pitch and noise, [batch, samples, harmonics], to the source, [batch, samples, 1]."""

    def __init__(self, config: SourceConfig) -> None:
        super().__init__()
        self.config = config
        self.mix = nn.Linear(config.harmonics, 1)
        # One version carries its phase on. The other starts anew, and repeats the old samples.
        overlap = OVERLAP_FRAMES * config.hop
        self.past = Past(config.harmonics, 1, 0) if config.causal else Past(1, overlap, 0)

    def forward(self, pitch: Signal, noise: Tensor, carry: Carry) -> Signal:
        config, (hertz, overrun) = self.config, pitch
        multiples = torch.arange(1, config.harmonics + 1, device=hertz.device)
        turns = pitch.holding(hertz * multiples / config.sample_rate % 1 * config.hop)  # in a frame
        phase = self._held(turns, carry) if config.causal else self._gliding(turns)
        voiced = (hertz > config.lowest_pitch)[..., None].to(hertz.dtype)
        sines = phase.mul_(math.tau).sin_().mul_(config.amplitude * voiced)
        spread = config.voiced_noise * voiced + config.amplitude / 3 * (1 - voiced)
        waves = torch.addcmul(sines, noise.unflatten(1, (-1, config.hop)), spread)
        source = Signal(self.mix(waves).flatten(1, 2).tanh_(), scaled(overrun, config.hop))
        if not config.causal:
            if not carry.opening:
                source.values[:, : self.past.left] = self.past.recall(carry)
            self.past.keep(source, carry)
        return source

    def _held(self, turns: Signal, carry: Carry) -> Tensor:
        """One phase for all the samples of a frame."""
        phase = torch.cat([self.past.recall(carry), turns.values], 1).cumsum(1) % 1
        self.past.keep(turns.holding(phase), carry)
        return phase[:, 1:, None]

    def _gliding(self, turns: Signal) -> Tensor:
        """A straight line between the middles of the frames, level beyond the first and last."""
        (x, overrun), hop = turns, self.config.hop
        slopes = F.pad((x if overrun is None else silence(x, overrun))[:, 1:], (0, 0, 1, 1))
        offsets = (torch.arange(hop, device=x.device, dtype=x.dtype)[:, None] + 0.5) / hop - 0.5
        slope = torch.where(offsets < 0, slopes[:, :-1, None], slopes[:, 1:, None])
        return slope.mul_(offsets).add_(x.cumsum(1)[:, :, None])


class Stft(nn.Module):
    """Centred spectra of the source, [real, imaginary]. A whole signal has one more than hops."""

    def __init__(self, causal: bool, hop: int) -> None:
        super().__init__()
        half = FFT // 2
        # A causal source runs ahead of the decoder, so its newest samples wait in the window.
        self.waiting = (DECODER_AHEAD - PITCH_AHEAD) * hop - half if causal else 0
        self.after_end = -PITCH_AHEAD * hop if causal else half  # samples, other than padding
        self.causal = causal
        self.window = Past(1, half, self.waiting + half - FFT_HOP) if causal else Zeros(half, half)
        self.basis = nn.Linear(FFT, 2 * BINS, bias=False)

    def forward(self, source: Signal, carry: Carry) -> Tensor:
        x, half = self.window(source, carry).values[..., 0], FFT // 2
        places = torch.arange(x.shape[1] - self.waiting, device=x.device).expand(len(x), -1)
        if carry.opening or not self.causal:  # Both ends of a signal are mirrored.
            places = half + (places - half).abs()
        padding = 0 if source.overrun is None else source.overrun[:, None]
        last = x.shape[1] - 1 - self.after_end - padding
        places = (last - (last - places).abs()).clamp_(min=0)
        spectra: Tensor = self.basis(x.gather(1, places).unfold(1, FFT, FFT_HOP))
        return spectra


class InverseStft(nn.Module):
    """From [log magnitude, phase] to samples, without the host sync of `torch.istft`.

    One convolution overlaps and adds both the frames and, from a channel of ones, their weights.
    """

    def __init__(self, causal: bool, hop: int) -> None:
        super().__init__()
        self.lag = DECODER_AHEAD * hop // FFT_HOP if causal else 0  # in spectra
        self.window = Past(2 * BINS + 1, 1, 2) if causal else Zeros(1, 2)
        self.basis = Conv(2 * BINS + 1, 2 * FFT_HOP, FFT // FFT_HOP, bias=False)

    def forward(self, signal: Signal, carry: Carry) -> Tensor:
        logs, angles = signal.values.double().chunk(2, 2)
        size, angles = logs.exp().clamp_(max=LARGEST_MAGNITUDE), angles.sin()
        x = torch.cat([size * angles.cos(), size * angles.sin(), torch.ones_like(size[..., :1])], 2)
        if signal.overrun is not None:
            silence(x, signal.overrun - self.lag)
        sums, weights = self.basis(self.window(signal.holding(x), carry).values).chunk(2, 2)
        samples: Tensor = sums / weights.clamp(min=1e-9)  # Padding has no weight.
        return samples.flatten(1)


def fourier_bases() -> tuple[Tensor, Tensor]:
    """The weights of `Stft` and of `InverseStft`."""
    hann = torch.hann_window(FFT, dtype=torch.float64)
    spectra = torch.fft.rfft(hann.diag())
    units = torch.eye(BINS, dtype=torch.complex128)
    frames = torch.fft.irfft(torch.cat([units, 1j * units])) * hann
    # Inputs to frames of samples and frames of weights, then as [outputs, taps, inputs].
    both = torch.block_diag(frames, hann.square()).view(2 * BINS + 1, 2, -1, FFT_HOP)
    inverse = both.flip(2).permute(1, 3, 2, 0).flatten(0, 1)
    return torch.cat([spectra.real, spectra.imag], 1).T.contiguous(), inverse.contiguous()


class Exact(nn.Module):
    """The parts above. They follow the decoder to its device, but not to its dtype."""

    def __init__(self, config: SourceConfig) -> None:
        super().__init__()
        self.pitch = Pitch(config.causal, config.width)
        self.harmonics = Harmonics(config)
        self.stft = Stft(config.causal, config.hop)
        self.istft = InverseStft(config.causal, config.hop)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children():
            child.to(fn(self.stft.basis.weight).device, torch.float64)
        return self
