"""HiFT's decoder: from mel and the source's spectra to the spectra of the speech."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.cosyvoice.hift.source import BINS, DECODER_AHEAD, MEL_BANDS
from stretto.models.cosyvoice.hift.windows import Past, WindowedConv, Zeros, scaled
from stretto.models.layers.snake import snake
from stretto.models.layers.streaming import Carry, Conv, Signal, Upsample

BlockShape = tuple[int, list[int]]  # taps, and the dilation of each unit


@dataclass(frozen=True)
class DecoderConfig:
    causal: bool
    width: int  # before the first stage
    slope: float
    rates: list[int]
    upsample_kernels: list[int]
    blocks: list[BlockShape]  # of every stage
    source_blocks: list[BlockShape]  # one for each stage


class Block(nn.Module):
    """Residual units, each of two Snakes and two convolutions."""

    def __init__(self, causal: bool, width: int, taps: int, dilations: list[int]) -> None:
        super().__init__()
        self.units = [
            (WindowedConv(causal, width, width, taps, d), WindowedConv(causal, width, width, taps))
            for d in dilations
        ]
        self.convs1, self.convs2 = map(nn.ModuleList, zip(*self.units, strict=True))
        self.activations1 = nn.ParameterList(torch.empty(width) for _ in dilations)
        self.activations2 = nn.ParameterList(torch.empty(width) for _ in dilations)

    def forward(self, signal: Signal, carry: Carry) -> Tensor:
        x = signal.values
        for index, (first, second) in enumerate(self.units):
            inner = first.over(signal.holding(snake(x, self.activations1[index])), carry).values
            x = second.over(signal.holding(snake(inner, self.activations2[index])), carry, x).values
        return x


class Up(nn.Module):
    """Upsampling, as a convolution that makes `rate` positions from each input."""

    def __init__(self, causal: bool, inputs: int, outputs: int, rate: int, kernel: int) -> None:
        super().__init__()
        taps = math.ceil((kernel + rate - 1 if causal else kernel) / rate)
        self.rate, self.trim = rate, 0 if causal else (kernel - rate) // 2
        right = math.ceil(self.trim / rate)
        self.window = Past(inputs, taps - 1, 0) if causal else Zeros(taps - 1, right)
        self.conv = Conv(inputs, rate * outputs, taps)

    @staticmethod
    def convert(causal: bool, weight: Tensor, bias: Tensor, rate: int) -> tuple[Tensor, Tensor]:
        """CosyVoice 3 repeats each input and then convolves, which is a transposed convolution
        with sums of the taps, in a third of the multiplications or fewer."""
        if causal:
            weight = F.pad(weight.float().transpose(0, 1).flip(2), (rate - 1, rate - 1))
            weight = weight.unfold(2, rate, 1).sum(3)
        return Upsample.convert(weight, bias, rate)

    def forward(self, signal: Signal, carry: Carry, slope: float) -> Signal:
        x = self.conv(self.window(signal, carry).values, slope)
        x = x.reshape(len(x), x.shape[1] * self.rate, -1)
        end = self.trim + signal.values.shape[1] * self.rate
        return Signal(x[:, self.trim : end], scaled(signal.overrun, self.rate))


class Down(nn.Module):
    """A strided convolution, which brings the source's spectra to the rate of a stage."""

    def __init__(self, causal: bool, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.taps = stride, 2 * stride if stride > 1 else 1
        half = stride // 2
        self.window = Past(2 * BINS, stride - 1, min(half, 1)) if causal else Zeros(half, half)
        self.linear = nn.Linear(2 * BINS * self.taps, outputs)

    def forward(self, spectra: Signal, carry: Carry) -> Tensor:
        patches = self.window(spectra, carry).values.unfold(1, self.taps, self.stride)
        x: Tensor = self.linear(patches.flatten(2))
        return x


class Stage(nn.Module):
    """Upsamples, adds the source, and averages parallel blocks."""

    def __init__(self, config: DecoderConfig, index: int) -> None:
        super().__init__()
        self.config = config
        causal, width = config.causal, config.width >> (index + 1)
        self.up = Up(causal, 2 * width, width, config.rates[index], config.upsample_kernels[index])
        self.down = Down(causal, width, math.prod(config.rates[index + 1 :]))
        self.source = Block(causal, width, *config.source_blocks[index])
        self.blocks = nn.ModuleList(Block(causal, width, *shape) for shape in config.blocks)

    def forward(self, signal: Signal, spectra: Signal, carry: Carry) -> Signal:
        signal = self.up(signal, carry, self.config.slope)
        x, source = signal.values, self.down(spectra, carry)
        if source.shape[1] > x.shape[1]:  # the extra spectrum at a signal's start
            x = torch.cat([x[:, 1:2], x], 1)
        signal = signal.holding(self.source(signal.holding(source), carry).add_(x))
        total, *others = (block(signal, carry) for block in self.blocks)
        for other in others:
            total += other
        return signal.holding(total.div_(len(self.blocks)))


class Decoder(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        causal, stages = config.causal, len(config.rates)
        taps = DECODER_AHEAD + 1 if causal else 7
        self.pre = WindowedConv(causal, MEL_BANDS, config.width, taps, ahead=DECODER_AHEAD)
        self.stages = nn.ModuleList(Stage(config, index) for index in range(stages))
        self.post = WindowedConv(causal, config.width >> stages, 2 * BINS, 7)

    def forward(self, mel: Signal, spectra: Signal, carry: Carry) -> Signal:
        signal = self.pre.over(mel, carry)
        for stage in self.stages:
            signal = stage(signal, spectra, carry)
        return self.post.over(signal.holding(F.leaky_relu(signal.values, 0.01)), carry)
