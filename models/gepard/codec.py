"""NanoCodec's sizes, its quantizer, and its causal decoder, which takes packed chunks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from stretto.kernels import backend
from stretto.kernels.native import PANEL
from stretto.models.checkpoints.weights import load_weights, rename, tensor_in, under
from stretto.models.layers.packed_conv import Activation, PackedConv, from_transposed, lay_out_tails
from stretto.models.layers.packing import Layout

KERNELS, DILATIONS = (3, 7, 11), (1, 3, 5)
SLOPE = 0.01
PUBLISHED_NAMES = {
    "audio_decoder.": "",
    "res_blocks.": "",
    "activation.snake_act.": "",
    "_activation.": "_snake.",
    ".conv.": ".",
}


@dataclass(frozen=True)
class CodecConfig:
    sample_rate: int
    levels: tuple[int, ...]  # of each code in a frame
    down_rates: tuple[int, ...]
    encoder_width: int  # at the samples; each rate doubles it
    up_rates: tuple[int, ...]
    decoder_width: int  # at the frames; each rate halves it

    @property
    def hop(self) -> int:
        """The samples in a frame."""
        return math.prod(self.up_rates)

    @property
    def decoder_widths(self) -> list[int]:
        """Before the first upsampling, and after each."""
        return [self.decoder_width >> stage for stage in range(len(self.up_rates) + 1)]


def quantize(latents: Tensor, levels: Tensor) -> Tensor:
    """Finite scalar quantization: each channel is squashed, and rounded to one of its levels."""
    scale, offset = 0.999 * (levels - 1) / 2, (1 - levels % 2) / 2
    squashed = scale * torch.tanh(latents + torch.tan(offset / scale)) - offset
    return squashed.round().long() + levels // 2


def dequantize(codes: Tensor, levels: Tensor) -> Tensor:
    return (codes - levels // 2) / (levels // 2)


class HalfSnake(nn.Module):
    """Snake on the first half of the channels, and a leaky ReLU on the rest."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.empty(channels // 2))

    @property
    def activation(self) -> Activation:
        return Activation(SLOPE, self.alpha)


class Unit(nn.Module):
    def __init__(self, channels: int, padded: int, taps: int, dilation: int) -> None:
        super().__init__()
        self.input_snake, self.skip_snake = HalfSnake(channels), HalfSnake(channels)
        self.input_conv = PackedConv(padded, padded, taps, dilation)
        self.skip_conv = PackedConv(padded, padded, taps)


class Chain(nn.ModuleList):
    """Units of `x + skip_conv(snake(input_conv(snake(x))))`.

    Each Snake but the first is applied by the convolution before it.
    """

    def __init__(self, channels: int, padded: int, taps: int) -> None:
        super().__init__(Unit(channels, padded, taps, dilation) for dilation in DILATIONS)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        units = cast(list[Unit], list(self))
        y, last = units[0].input_snake.activation(x), units[-1]
        for unit, following in pairwise(units):
            y = unit.input_conv(y, layout, unit.skip_snake.activation)
            y, x = unit.skip_conv.both(y, layout, following.input_snake.activation, residual=x)
        y = last.input_conv(y, layout, last.skip_snake.activation)
        return last.skip_conv(y, layout, residual=x)


class Branches(nn.ModuleList):
    """The mean of a chain for each kernel size, and then a Snake."""

    def __init__(self, channels: int, padded: int) -> None:
        super().__init__(Chain(channels, padded, taps) for taps in KERNELS)

    def forward(self, x: Tensor, layout: Layout, snake: HalfSnake) -> Tensor:
        first, *others = self
        mean = first(x, layout)
        for count, chain in enumerate(others, 2):
            mean.lerp_(chain(x, layout), 1 / count)
        return snake.activation(mean)


class CodecDecoder(nn.Module):
    """From [frames, codes] to float32 [frames, hop].

    Silent channels round each width up to a `multiple`, as the convolution's kernels want.
    """

    levels: Tensor
    tf32 = False

    def __init__(self, config: CodecConfig, multiple: int = 1) -> None:
        super().__init__()
        self.config, widths = config, config.decoder_widths
        padded = [width + -width % multiple for width in widths]
        self.register_buffer("levels", torch.tensor(config.levels, device="cpu"), persistent=False)
        self.pre_conv = PackedConv(len(config.levels), padded[0], 7)
        self.activations = nn.ModuleList(map(HalfSnake, widths[:-1]))
        self.up_sample_conv_layers = nn.ModuleList(
            PackedConv(inputs, outputs, 2, up=rate)
            for (inputs, outputs), rate in zip(pairwise(padded), config.up_rates, strict=True)
        )
        self.res_layers = nn.ModuleList(map(Branches, widths[1:], padded[1:]))
        self.post_snake = HalfSnake(widths[-1])
        self.post_conv = PackedConv(padded[-1], multiple, 3)
        self.tail_size = lay_out_tails(self)

    @classmethod
    def load(cls, config: CodecConfig, weights: Mapping[str, Tensor]) -> CodecDecoder:
        """From the published tensors, with their weight norm folded."""
        published = rename(under(weights, "audio_decoder."), PUBLISHED_NAMES)
        tensors = {
            name: t.flatten() if name.endswith("alpha") else t.mT if t.ndim == 3 else t
            for name, t in published.items()
        }
        stages = zip(config.decoder_widths[1:], config.up_rates, strict=True)
        for stage, (width, rate) in enumerate(stages):
            weight, bias = (f"up_sample_conv_layers.{stage}.{kind}" for kind in ("weight", "bias"))
            dense = _ungrouped(tensor_in(published, weight, 2 * width, 1, 2 * rate))
            converted = from_transposed(dense, tensor_in(published, bias, width), rate)
            tensors[weight], tensors[bias] = converted
        exact = load_weights(lambda: cls(config), tensors)
        with torch.device("meta"):
            wanted = cls(config, PANEL)
        for name, like in wanted.named_parameters():
            phases = getattr(wanted.get_submodule(name.rpartition(".")[0]), "up", 1)
            tensors[name] = _padded(exact.get_parameter(name), like.shape, phases)
        return load_weights(lambda: cls(config, PANEL), tensors)

    def forward(self, codes: Tensor, layout: Layout) -> Tensor:
        with backend.tf32(self.tf32):
            return self._samples(codes, layout)

    def _samples(self, codes: Tensor, layout: Layout) -> Tensor:
        first, *snakes = *self.activations, self.post_snake
        x = dequantize(codes, self.levels).to(self.pre_conv.bias.dtype)
        x = self.pre_conv(x, layout, first.activation)
        stages = zip(self.up_sample_conv_layers, self.res_layers, snakes, strict=True)
        for upsample, branches, snake in stages:
            x = branches(upsample(x, layout), layout, snake)
        return self.post_conv(x, layout)[:, 0].float().clamp(-1, 1).view(len(codes), -1)


def _ungrouped(weight: Tensor) -> Tensor:
    """The dense weight of a transposed convolution in which each output has its own two inputs.

    That adds 3% to the decoder's arithmetic, and makes an upsampling one launch.
    """
    inputs = torch.arange(len(weight))
    dense = weight.new_zeros(len(weight), len(weight) // 2, weight.shape[2])
    dense[inputs, inputs // 2] = weight[:, 0]
    return dense


def _padded(tensor: Tensor, shape: torch.Size, phases: int) -> Tensor:
    """With zeros after its channels. The first axis has the outputs of each phase in turn."""
    padded, by_phase = tensor.new_zeros(shape), tensor.unflatten(0, (phases, -1))
    padded.unflatten(0, (phases, -1))[tuple(map(slice, by_phase.shape))] = by_phase
    return padded
