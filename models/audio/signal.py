"""Resamplers and spectra of mono float32 audio, each in the exact form that models train on."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

ZERO_CROSSINGS, ROLLOFF = 6, 0.99  # torchaudio's defaults
BLOCK = 8192  # output samples at a time, which bounds the sinc resampler's memory


def resample_soxr(samples: Tensor, rate: int, new_rate: int) -> Tensor:
    """soxr at high quality with the length rounded up, as librosa does it. CPU tensors only."""
    if rate == new_rate:
        return samples
    import soxr

    resampled = torch.from_numpy(soxr.resample(samples.numpy(), rate, new_rate, "HQ"))
    return F.pad(resampled, (0, _resampled_length(samples, rate, new_rate) - len(resampled)))


def resample_sinc(samples: Tensor, rate: int, new_rate: int) -> Tensor:
    """A Hann-windowed sinc filter, as torchaudio does it.

    Each output is a dot product with its own few inputs. The usual strided convolution needs a
    kernel of gigabytes when the rates have no common factor, as 44,099 and 32,000 Hz have none.
    """
    if rate == new_rate or not len(samples):
        return samples
    common = math.gcd(rate, new_rate)
    down, up = rate // common, new_rate // common
    cutoff = ROLLOFF * min(up / down, 1)  # as a share of the input's Nyquist frequency
    reach = math.ceil(ZERO_CROSSINGS / cutoff)

    # Row p of the filters is for outputs that lie p / up of the way from one input to the next.
    phases = torch.arange(up, dtype=torch.float64)[:, None] / up
    time = cutoff * (torch.arange(-reach, reach + 1) - phases)
    hann = torch.cos(time.clamp(-ZERO_CROSSINGS, ZERO_CROSSINGS) * math.pi / ZERO_CROSSINGS / 2)
    filters = (cutoff * torch.sinc(time) * hann**2).to(samples)

    windows = F.pad(samples, (reach, reach)).unfold(0, 2 * reach + 1, 1)
    places = down * torch.arange(_resampled_length(samples, rate, new_rate), device=samples.device)
    resampled = samples.new_empty(len(places))
    for block, at in zip(resampled.split(BLOCK), places.split(BLOCK), strict=True):
        torch.linalg.vecdot(windows[at // up], filters[at % up], out=block)
    return resampled


def spectrogram(samples: Tensor, fft_size: int, hop: int, floor: float = 1e-8) -> Tensor:
    """Linear magnitudes, [frames, bins], one frame for each whole hop. `floor` is added to power.

    The ends are reflected, which takes more than `(fft_size - hop) / 2` samples.
    """
    margin = (fft_size - hop) // 2
    frames = F.pad(samples[None], (margin, margin), "reflect")[0].unfold(0, fft_size, hop)
    window = torch.hann_window(fft_size, device=samples.device)
    return (_power(frames * window, fft_size) + floor).sqrt()


def kaldi_fbank(samples: Tensor, rate: int, bins: int = 80) -> Tensor:
    """Kaldi's log mel energies with no dither, [frames, bins]: whole 25 ms frames, 10 ms apart."""
    size = rate * 25 // 1000
    fft_size = 1 << (size - 1).bit_length()
    frames = samples.unfold(0, size, rate // 100)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    povey = torch.hann_window(size, periodic=False, device=samples.device) ** 0.85
    energies = _power(frames * povey, fft_size) @ _mel_triangles(rate, fft_size, bins).to(samples)
    return energies.clamp_min(torch.finfo(torch.float32).eps).log()


def slaney_filters(rate: int, fft_size: int, bands: int, highest: float) -> Tensor:
    """[FFT bins, bands]: triangles of equal area, on a scale that turns logarithmic at 1 kHz."""
    step = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(highest / 1000) / step, bands + 2, dtype=torch.float64)
    edges = torch.where(mels < 15, mels * 200 / 3, 1000 * (step * (mels - 15)).exp())
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    pitches = torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64)[:, None]
    triangles = ((pitches - low) / (middle - low)).minimum((high - pitches) / (high - middle))
    return (triangles.clamp_min(0) * 2 / (high - low)).float()


def _resampled_length(samples: Tensor, rate: int, new_rate: int) -> int:
    return -(-len(samples) * new_rate // rate)


def _power(frames: Tensor, fft_size: int) -> Tensor:
    spectrum = torch.fft.rfft(frames, fft_size)
    return spectrum.real.square() + spectrum.imag.square()


def _mel_triangles(rate: int, fft_size: int, bins: int) -> Tensor:
    """[FFT bins, mel bins], from 20 Hz to Nyquist. Kaldi's slopes are straight in mels, not Hz."""
    pitches = torch.log1p(torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64) / 700)
    lowest = math.log1p(20 / 700)
    places = (pitches - lowest) / (pitches[-1] - lowest) * (bins + 1)
    return (1 - (places[:, None] - torch.arange(1, bins + 1)).abs()).clamp_min(0)
