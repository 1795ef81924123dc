"""HiFT's two Fourier transforms, in float32. Both are centred, with one more spectrum than hops."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.cosyvoice.hift.runs import Frames
from stretto.models.cosyvoice.hift.source import FixedPrecision
from stretto.models.layers.packed_conv import PackedConv
from stretto.models.layers.packing import Layout

FFT, FFT_HOP = 16, 4
BINS = FFT // 2 + 1
LARGEST_MAGNITUDE = 100
KERNEL_WIDTH = 16  # the convolution's kernels take multiples of this many channels
# The decoder's output: log magnitudes, phases, a channel that is 1 within a signal, and silence.
SPECTRUM_WIDTH = 2 * KERNEL_WIDTH


class Stft(FixedPrecision):
    """Spectra of the source, [real, imaginary]. Each frame gets its own copy of those near it."""

    def __init__(self, near: range) -> None:
        super().__init__()
        self.near = near  # counted from the frame's first spectrum
        self.basis = nn.Linear(FFT, 2 * BINS, bias=False)

    def forward(self, source: Tensor, context: Frames, frames: Frames) -> Tensor:
        """[frames, spectra, 2 * BINS], from the source of `context`. Both ends are mirrored."""
        hop, half = source.shape[1], FFT // 2
        first, end = self.near[0] * FFT_HOP - half, self.near[-1] * FFT_HOP + half
        places = frames.places[:, None] * hop + torch.arange(first, end, device=source.device)
        last = frames.lengths[:, None] * hop - 1
        centres = places[:, half : 1 - half : FFT_HOP]
        outside = (centres < 0) | (centres > last + 1)
        distances = places.abs().sub_(last).abs_()
        indices = context.zeros[frames.owners, None] * hop + last - distances
        samples = source.flatten()[indices.clamp_(0, source.numel() - 1)]
        spectra: Tensor = self.basis(samples.unfold(1, FFT, FFT_HOP))
        return spectra.masked_fill_(outside[..., None], 0)


class InverseStft(FixedPrecision):
    """From the decoder's spectra, which lag by `lag`, to [frames, samples], one frame late.

    One convolution overlaps and adds both the windows and, from the channel of ones, their weights.
    """

    def __init__(self, causal: bool, rate: int, lag: int) -> None:
        super().__init__()
        taps = FFT // FFT_HOP
        self.conv = PackedConv(
            SPECTRUM_WIDTH, KERNEL_WIDTH, taps,
            lag=rate, delay=rate - lag - taps // 2, ahead=None if causal else 0,
        )  # fmt: skip

    def forward(self, spectra: Tensor, layout: Layout) -> Tensor:
        logs, angles, rest = spectra.float().tensor_split([BINS, 2 * BINS], 1)
        sizes, angles = logs.exp().clamp_(max=LARGEST_MAGNITUDE).mul_(rest[:, :1]), angles.sin()
        x = self.conv(torch.cat([sizes * angles.cos(), sizes * angles.sin(), rest], 1), layout)
        sums, weights = x[:, : 2 * FFT_HOP].chunk(2, 1)
        samples: Tensor = sums / weights.clamp(min=1e-9)  # There is no weight outside a signal.
        return samples.view(len(layout.owners), -1)


def fourier_weights() -> dict[str, Tensor]:
    """The parameters of a `stft` and an `istft`, which no checkpoint holds."""
    hann = torch.hann_window(FFT, dtype=torch.float64)
    spectra = torch.fft.rfft(hann.diag())
    units = torch.eye(BINS, dtype=torch.complex128)
    windows = torch.fft.irfft(torch.cat([units, 1j * units])) * hann
    # Inputs to windows of samples and windows of weights, then as [outputs, taps, inputs].
    both = torch.block_diag(windows, hann.square()).view(2 * BINS + 1, 2, -1, FFT_HOP)
    inverse = both.flip(2).permute(1, 3, 2, 0).flatten(0, 1)
    silent = 0, SPECTRUM_WIDTH - inverse.shape[2], 0, 0, 0, KERNEL_WIDTH - len(inverse)
    return {
        "stft.basis.weight": torch.cat([spectra.real, spectra.imag], 1).T.contiguous(),
        "istft.conv.weight": F.pad(inverse, silent).contiguous(),
        "istft.conv.bias": torch.zeros(KERNEL_WIDTH),
    }
