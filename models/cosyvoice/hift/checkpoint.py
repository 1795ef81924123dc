"""Reads HiFT's settings, and brings its tensors to our names and layouts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from stretto.models.checkpoints.weights import rename, tensor_in
from stretto.models.cosyvoice.hift.decoder import POST_TAPS, DecoderConfig, down_taps, width_for
from stretto.models.cosyvoice.hift.fourier import (
    BINS,
    FFT,
    FFT_HOP,
    SPECTRUM_WIDTH,
    fourier_weights,
)
from stretto.models.cosyvoice.hift.source import PITCH_LAYERS, SourceConfig
from stretto.models.errors import LoadError
from stretto.models.layers.packed_conv import from_transposed


def configs(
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


def converted(config: DecoderConfig, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    tensors = rename(weights, _names(config))
    for name, tensor in tensors.items():
        if tensor.ndim == 3 and ".up." not in name:
            tensors[name] = tensor.mT.contiguous()
        if tensor.ndim == 3 and name.startswith("pitch."):
            tensors[name] = tensors[name].flatten(1)
    pre = tensor_in(tensors, "decoder.pre.weight", config.width, -1, -1)
    tensors["decoder.pre.weight"] = pre.flatten(1)[:, None]
    for index in range(len(config.rates)):
        tensors |= _level(config, tensors, index)
    return tensors | _post(config, tensors) | fourier_weights()


def _names(config: DecoderConfig) -> dict[str, str]:
    """Parts of the checkpoint's tensor names, and ours."""
    names = {f"condnet.{2 * i}.": f"layers.{i}." for i in range(PITCH_LAYERS)}
    names |= {"f0_predictor.": "pitch.", "m_source.l_linear.": "harmonics.mix."}
    names |= {"conv_pre.": "decoder.pre.", "conv_post.": "decoder.post.", ".alpha": ""}
    levels, blocks = len(config.rates), len(config.blocks)
    for theirs, ours in (("ups", "up"), ("source_downs", "down"), ("source_resblocks", "source")):
        names |= {f"{theirs}.{i}.": f"decoder.levels.{i}.{ours}." for i in range(levels)}
    for index in range(levels * blocks):
        names[f"resblocks.{index}."] = f"decoder.levels.{index // blocks}.blocks.{index % blocks}."
    return names


def _level(config: DecoderConfig, tensors: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    """The convolutions that lead into a level."""
    up, down = (f"decoder.levels.{index}.{layer}" for layer in ("up", "down"))
    rate, kernel = config.rates[index], config.upsample_kernels[index]
    weight = tensor_in(tensors, f"{up}.weight", -1, -1, kernel).float()
    if config.causal:
        # CosyVoice 3 repeats each input and then convolves, which is a transposed convolution
        # with sums of the taps, in under half the multiplications.
        weight = F.pad(weight.transpose(0, 1).flip(2), (rate - 1, rate - 1))
        weight = weight.unfold(2, rate, 1).sum(3)
    if index:
        weight = weight / len(config.blocks)
    weight, bias = from_transposed(weight, tensor_in(tensors, f"{up}.bias", -1), rate)
    taps = down_taps(math.prod(config.rates[index + 1 :]))
    patch = tensor_in(tensors, f"{down}.weight", -1, taps, 2 * BINS).flatten(1)[:, None]
    patch = F.pad(patch, (0, width_for(patch.shape[2]) - patch.shape[2]))
    return {f"{up}.weight": weight, f"{up}.bias": bias, f"{down}.weight": patch}


def _post(config: DecoderConfig, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The last convolution, with the further channels that `SPECTRUM_WIDTH` describes."""
    further = SPECTRUM_WIDTH - 2 * BINS
    weight = tensor_in(tensors, "decoder.post.weight", 2 * BINS, POST_TAPS, -1).float()
    weight = F.pad(weight / len(config.blocks), (0, 0, 0, 0, 0, further))
    bias = F.pad(tensor_in(tensors, "decoder.post.bias", 2 * BINS), (0, further))
    bias[2 * BINS] = 1
    return {"decoder.post.weight": weight, "decoder.post.bias": bias}
