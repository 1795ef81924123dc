"""HiFT, which turns mel into audio by filtering a harmonic source.

CosyVoice 2's is centred, and takes each piece as a whole signal. CosyVoice 3's is causal.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stretto.kernels.noise import normal
from stretto.models.checkpoints.weights import fold_weight_norm, load_weights, rename
from stretto.models.cosyvoice.hift.decoder import Decoder, DecoderConfig, Up
from stretto.models.cosyvoice.hift.source import (
    DECODER_AHEAD,
    FFT,
    FFT_HOP,
    MEL_BANDS,
    OVERLAP_FRAMES,
    PITCH_AHEAD,
    Exact,
    SourceConfig,
    fourier_bases,
)
from stretto.models.cosyvoice.hift.windows import scaled
from stretto.models.errors import LoadError
from stretto.models.layers.streaming import Carry, Signal, lay_out_tails


class Carries(NamedTuple):
    """The state of the two halves, which differ in dtype."""

    exact: Carry
    decoder: Carry


class Noise(NamedTuple):
    """Each field is a [batch] tensor."""

    keys: Tensor
    starts: Tensor  # of the mel, in frames from its segment's start
    scales: Tensor


class Hift(nn.Module):
    def __init__(self, source: SourceConfig, decoder: DecoderConfig, limit: float) -> None:
        super().__init__()
        self.causal, self.hop, self.limit = source.causal, source.hop, limit
        self.exact, self.decoder = Exact(source), Decoder(decoder)
        self.lag = DECODER_AHEAD * self.hop + FFT_HOP if self.causal else 0  # in samples
        self.tail_sizes = lay_out_tails(self.exact), lay_out_tails(self.decoder)

    @classmethod
    def load(cls, version: int, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Hift:
        """Build from the `hift` entry of a checkpoint's YAML and the tensors of its `hift.pt`."""
        tensors = {name.removeprefix("generator."): tensor for name, tensor in weights.items()}
        tensors = fold_weight_norm(tensors)
        try:
            source, decoder = _configs(version == 3, config, tensors)
            limit = float(config["audio_limit"])
        except KeyError as error:
            raise LoadError(f"The checkpoint's HiFT lacks {error.args[0]}.") from error
        tensors = _converted(decoder, rename(tensors, _names(decoder)))
        hift = load_weights(lambda: cls(source, decoder, limit), tensors)
        hift.exact.double()
        return hift

    def new_tails(self, rows: int) -> tuple[Tensor, Tensor]:
        """Room for the `Carries` of `rows` streams."""
        (exact, decoder), weight = self.tail_sizes, self.decoder.pre.weight
        return weight.new_zeros(rows, exact, dtype=torch.float64), weight.new_zeros(rows, decoder)

    @property
    def slot_bytes(self) -> int:
        """A stream's tails, and the mel that may wait with them."""
        exact, decoder = self.tail_sizes
        waiting = 2 * OVERLAP_FRAMES * MEL_BANDS
        return 8 * exact + self.decoder.pre.weight.itemsize * decoder + 4 * waiting

    def working_bytes(self, frames: int) -> int:
        """The most that `forward` holds: a dozen of the widest signal, and three of the source."""
        widest = self.decoder.post.weight.shape[2] * self.hop // FFT_HOP
        source = self.exact.harmonics.config.harmonics * self.hop
        return frames * (12 * widest * self.decoder.pre.weight.itemsize + 3 * source * 8)

    def forward(self, mel: Signal, noise: Noise, carries: Carries) -> Tensor:
        """From [batch, frames, bands] to [batch, samples], `lag` late. Padding must be zeros."""
        pitch = self.exact.pitch(mel.holding(mel.values.double()), carries.exact)
        values = self._noise(noise, pitch.values.shape[1], carries.exact.opening)
        return self.render(mel, self.exact.harmonics(pitch, values, carries.exact), carries)

    def render(self, mel: Signal, source: Signal, carries: Carries) -> Tensor:
        dtype, overrun = self.decoder.pre.weight.dtype, scaled(mel.overrun, self.hop // FFT_HOP)
        spectra = Signal(self.exact.stft(source, carries.exact).to(dtype), overrun)
        speech = self.decoder(mel.holding(mel.values.to(dtype)), spectra, carries.decoder)
        samples: Tensor = self.exact.istft(speech, carries.exact)
        return samples.clamp_(-self.limit, self.limit).float()

    def _noise(self, noise: Noise, frames: int, opening: bool) -> Tensor:
        """Gaussian, or for CosyVoice 3 uniform in [0, 1), as each was trained."""
        starts = noise.starts - PITCH_AHEAD if self.causal and not opening else noise.starts
        places = starts[:, None] * self.hop + torch.arange(frames * self.hop, device=starts.device)
        values = normal(noise.keys, places, self.exact.harmonics.config.harmonics)
        return (torch.special.ndtr(values) if self.causal else values) * noise.scales[:, None, None]


def _configs(
    causal: bool, config: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[SourceConfig, DecoderConfig]:
    if config["istft_params"] != {"n_fft": FFT, "hop_len": FFT_HOP}:
        raise LoadError(f"HiFT's istft_params must have n_fft {FFT} and hop_len {FFT_HOP}.")
    blocks, source_blocks = (
        list(zip(config[f"{kind}_kernel_sizes"], config[f"{kind}_dilation_sizes"], strict=False))
        for kind in ("resblock", "source_resblock")
    )
    rates, kernels = config["upsample_rates"], config["upsample_kernel_sizes"]
    if not len(rates) == len(kernels) == len(source_blocks):
        raise LoadError("HiFT needs an upsample kernel and a source block for each upsample rate.")
    source = SourceConfig(
        causal=causal,
        width=len(tensors["f0_predictor.condnet.0.bias"]),
        hop=math.prod(rates) * FFT_HOP,
        sample_rate=config["sampling_rate"],
        harmonics=config["nb_harmonics"] + 1,
        amplitude=float(config["nsf_alpha"]),
        voiced_noise=float(config["nsf_sigma"]),
        lowest_pitch=float(config["nsf_voiced_threshold"]),
    )
    width, slope = len(tensors["conv_pre.bias"]), float(config["lrelu_slope"])
    return source, DecoderConfig(causal, width, slope, rates, kernels, blocks, source_blocks)


def _names(config: DecoderConfig) -> dict[str, str]:
    """Parts of the checkpoint's tensor names, and ours."""
    names = {"f0_predictor.": "exact.pitch.", "m_source.l_linear.": "exact.harmonics.mix."}
    names |= {"conv_pre.": "decoder.pre.", "conv_post.": "decoder.post.", ".alpha": ""}
    stages, blocks = len(config.rates), len(config.blocks)
    for theirs, ours in (("ups", "up.conv"), ("source_downs", "down.linear")):
        names |= {f"{theirs}.{i}.": f"decoder.stages.{i}.{ours}." for i in range(stages)}
    names |= {f"source_resblocks.{i}.": f"decoder.stages.{i}.source." for i in range(stages)}
    for index in range(stages * blocks):
        names[f"resblocks.{index}."] = f"decoder.stages.{index // blocks}.blocks.{index % blocks}."
    return names


def _converted(config: DecoderConfig, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convolution weights in our layouts, and the Fourier bases, which no checkpoint holds."""
    for name, tensor in tensors.items():
        if tensor.ndim == 3 and ".up." not in name:
            tensors[name] = tensor.flatten(1) if ".down." in name else tensor.mT.contiguous()
    for index, rate in enumerate(config.rates):
        weight, bias = (f"decoder.stages.{index}.up.conv.{kind}" for kind in ("weight", "bias"))
        if weight in tensors and bias in tensors:
            converted = Up.convert(config.causal, tensors[weight], tensors[bias], rate)
            tensors[weight], tensors[bias] = converted
    tensors["exact.stft.basis.weight"], tensors["exact.istft.basis.weight"] = fourier_bases()
    return tensors
