"""Reads HiFT's settings, and brings its tensors to our names and layouts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from stretto.models.checkpoints.weights import rename, tensor_in, under
from stretto.models.cosyvoice.hift.decoder import POST_TAPS, DecoderConfig, down_taps, width_for
from stretto.models.cosyvoice.hift.fourier import (
    BINS,
    FFT,
    FFT_HOP,
    SPECTRUM_WIDTH,
    fourier_weights,
)
from stretto.models.cosyvoice.hift.source import MEL_BANDS, PITCH_LAYERS, SourceConfig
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
    tensors |= _pre(config, tensors)
    for index in range(len(config.rates)):
        tensors |= _up(config, tensors, index) | _down(config, tensors, index)
        tensors |= _blocks(config, tensors, index)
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


def _silent(config: DecoderConfig, halvings: int) -> int:
    width = config.width >> halvings
    return width_for(width) - width


def _widened(tensor: Tensor, outputs: int, inputs: int = 0) -> Tensor:
    """With zeros for more outputs, on the first axis, and if it has three, inputs on the last."""
    if tensor.ndim == 3:
        return F.pad(tensor, (0, inputs, 0, 0, 0, outputs))
    return F.pad(tensor.flatten(), (0, outputs))


def _pre(config: DecoderConfig, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    weight = tensor_in(tensors, "decoder.pre.weight", config.width, -1, MEL_BANDS)
    layer = {"weight": weight.flatten(1)[:, None], "bias": tensors["decoder.pre.bias"]}
    return {f"decoder.pre.{kind}": _widened(t, _silent(config, 0)) for kind, t in layer.items()}


def _up(config: DecoderConfig, tensors: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    name, rate = f"decoder.levels.{index}.up", config.rates[index]
    inputs, outputs = _silent(config, index), _silent(config, index + 1)
    weight = tensor_in(tensors, f"{name}.weight", -1, -1, config.upsample_kernels[index]).float()
    if config.causal:
        # CosyVoice 3 repeats each input and then convolves, which is a transposed convolution
        # with sums of the taps, in under half the multiplications.
        weight = F.pad(weight.transpose(0, 1).flip(2), (rate - 1, rate - 1))
        weight = weight.unfold(2, rate, 1).sum(3)
    weight = F.pad(weight / (len(config.blocks) if index else 1), (0, 0, 0, outputs, 0, inputs))
    bias = _widened(tensor_in(tensors, f"{name}.bias", -1), outputs)
    weight, bias = from_transposed(weight, bias, rate)
    return {f"{name}.weight": weight, f"{name}.bias": bias}


def _down(config: DecoderConfig, tensors: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    name, silent = f"decoder.levels.{index}.down", _silent(config, index + 1)
    taps = down_taps(math.prod(config.rates[index + 1 :]))
    weight = tensor_in(tensors, f"{name}.weight", -1, taps, 2 * BINS).flatten(1)[:, None]
    return {
        f"{name}.weight": _widened(weight, silent, width_for(weight.shape[2]) - weight.shape[2]),
        f"{name}.bias": _widened(tensor_in(tensors, f"{name}.bias", -1), silent),
    }


def _blocks(config: DecoderConfig, tensors: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    level, silent = f"decoder.levels.{index}", _silent(config, index + 1)
    blocks = under(tensors, f"{level}.source.", f"{level}.blocks.")
    return {name: _widened(tensor, silent, silent) for name, tensor in blocks.items()}


def _post(config: DecoderConfig, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The last convolution, with the further channels that `SPECTRUM_WIDTH` describes."""
    further, silent = SPECTRUM_WIDTH - 2 * BINS, _silent(config, len(config.rates))
    weight = tensor_in(tensors, "decoder.post.weight", 2 * BINS, POST_TAPS, -1).float()
    weight = _widened(weight / len(config.blocks), further, silent)
    bias = _widened(tensor_in(tensors, "decoder.post.bias", 2 * BINS), further)
    bias[2 * BINS] = 1
    return {"decoder.post.weight": weight, "decoder.post.bias": bias}
