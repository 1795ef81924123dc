"""NanoCodec's sizes, its quantizer, and its causal decoder, which takes a signal in pieces."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.native import PANEL
from stretto.models.checkpoints.weights import load_weights, rename, under
from stretto.models.layers.snake import snake
from stretto.models.layers.streaming import Carry, Conv, Signal, Window, lay_out_tails

KERNELS, DILATIONS = (3, 7, 11), (1, 3, 5)
SLOPE = 0.01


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
        self.alpha = nn.Parameter(torch.empty(1, 1, channels // 2))

    def forward(self, x: Tensor) -> Tensor:
        half, y = self.alpha.shape[2], F.leaky_relu(x, SLOPE)
        y[..., :half] = snake(x[..., :half], self.alpha)
        return y


class CausalConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int, dilation: int = 1) -> None:
        super().__init__()
        self.window = Window(inputs, dilation * (taps - 1), 0)
        self.conv = Conv(inputs, outputs, taps, dilation)

    def forward(self, x: Tensor, carry: Carry, residual: Tensor | None = None) -> Tensor:
        return self.conv(self.window(Signal(x), carry).values, residual=residual)


class PairedUpsample(nn.Module):
    """A transposed convolution two frames wide, in which each output has its own two inputs."""

    def __init__(self, outputs: int, rate: int) -> None:
        super().__init__()
        self.window = Window(2 * outputs, 1, 0)
        self.conv = nn.ParameterDict(
            {"weight": torch.empty(2 * outputs, 2 * rate, 1), "bias": torch.empty(outputs)}
        )

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        weight, y = self.conv["weight"], self.conv["bias"]
        x = self.window(Signal(F.pad(x, (0, len(weight) - x.shape[2]))), carry).values
        # [input of the pair, batch, time, 1, output] and [input of the pair, frame, phase, output]
        pairs = x.unflatten(2, (-1, 2)).movedim(3, 0).contiguous()[:, :, :, None]
        taps = weight.view(len(y), 2, 2, -1).permute(1, 2, 3, 0).contiguous()
        for inputs, (now, before) in zip(pairs, taps, strict=True):
            y = torch.addcmul(y, inputs[:, 1:], now).addcmul_(inputs[:, :-1], before)
        return y.flatten(1, 2)


class Unit(nn.Module):
    def __init__(self, channels: int, padded: int, taps: int, dilation: int) -> None:
        super().__init__()
        self.input_activation, self.skip_activation = HalfSnake(channels), HalfSnake(channels)
        self.input_conv = CausalConv(padded, padded, taps, dilation)
        self.skip_conv = CausalConv(padded, padded, taps)

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        inner = self.input_conv(self.input_activation(x), carry)
        return self.skip_conv(self.skip_activation(inner), carry, residual=x)


class Branches(nn.ModuleList):
    """The mean of a chain of units for each kernel size."""

    def __init__(self, channels: int, padded: int) -> None:
        super().__init__(
            nn.ModuleList(Unit(channels, padded, taps, dilation) for dilation in DILATIONS)
            for taps in KERNELS
        )

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        total = torch.zeros_like(x)
        for chain in self:
            y = x
            for unit in chain.children():
                y = unit(y, carry)
            total += y
        return total.div_(len(self))


class CodecDecoder(nn.Module):
    """From [batch, frames, codes] to [batch, samples]. A signal starts with tails of zeros.

    Silent channels round each width up to a `multiple`, as the CPU's kernel and tensor cores want.
    """

    levels: Tensor

    def __init__(self, config: CodecConfig, multiple: int = 1) -> None:
        super().__init__()
        self.config = config
        widths = [config.decoder_width >> stage for stage in range(len(config.up_rates) + 1)]
        padded = [width + -width % multiple for width in widths]
        self.register_buffer("levels", torch.tensor(config.levels, device="cpu"), persistent=False)
        self.pre_conv = CausalConv(len(config.levels), padded[0], 7)
        self.activations = nn.ModuleList(map(HalfSnake, widths[:-1]))
        self.up_sample_conv_layers = nn.ModuleList(map(PairedUpsample, padded[1:], config.up_rates))
        self.res_layers = nn.ModuleList(map(Branches, widths[1:], padded[1:]))
        self.post_activation = HalfSnake(widths[-1])
        self.post_conv = CausalConv(padded[-1], 1, 3)
        self.tail_size = lay_out_tails(self)

    @classmethod
    def load(cls, config: CodecConfig, weights: Mapping[str, Tensor]) -> CodecDecoder:
        """From the published tensors, with their weight norm folded."""
        parts = {"audio_decoder.": "", "res_blocks.": "", "activation.snake_act.": ""}
        tensors = rename(under(weights, "audio_decoder."), parts)
        tensors = {name: t.mT if t.ndim == 3 else t for name, t in tensors.items()}
        exact = load_weights(lambda: cls(config), tensors).state_dict()
        with torch.device("meta"):
            wanted = cls(config, PANEL).state_dict()
        tensors = {name: _padded(exact[name], like.shape) for name, like in wanted.items()}
        return load_weights(lambda: cls(config, PANEL), tensors)

    def forward(self, codes: Tensor, carry: Carry) -> Tensor:
        x = self.pre_conv(dequantize(codes, self.levels).to(carry.tails.dtype), carry)
        stages = zip(self.activations, self.up_sample_conv_layers, self.res_layers, strict=True)
        for activation, upsample, branches in stages:
            x = branches(upsample(activation(x), carry), carry)
        return self.post_conv(self.post_activation(x), carry)[..., 0].float().clamp(-1, 1)


def _padded(tensor: Tensor, shape: torch.Size) -> Tensor:
    padded = tensor.new_zeros(shape)
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded
