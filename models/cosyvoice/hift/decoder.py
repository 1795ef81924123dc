"""HiFT's decoder: from mel and the source's spectra to the spectra of the speech.

CosyVoice 3's convolutions are causal, and keep their tails. CosyVoice 2's are centred within a run.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.cosyvoice.hift.fourier import BINS, KERNEL_WIDTH, SPECTRUM_WIDTH
from stretto.models.cosyvoice.hift.runs import Frames, neighbourhoods
from stretto.models.cosyvoice.hift.source import MEL_BANDS
from stretto.models.layers.packed_conv import Activation, PackedConv
from stretto.models.layers.packing import Layout

BlockShape = tuple[int, list[int]]  # taps, and the dilation of each unit

POST_TAPS, POST_SLOPE = 7, 0.01


@dataclass(frozen=True)
class DecoderConfig:
    causal: bool
    width: int  # before the first level
    slope: float
    rates: list[int]
    upsample_kernels: list[int]
    blocks: list[BlockShape]  # of every level
    source_blocks: list[BlockShape]  # one for each level


def _conv(
    causal: bool, inputs: int, outputs: int, taps: int, dilation: int, lag: int
) -> PackedConv:
    ahead = None if causal else dilation * (taps - 1) // 2
    return PackedConv(inputs, outputs, taps, dilation, lag=lag, ahead=ahead)


class Block(nn.Module):
    """Residual units, each of two Snakes and two convolutions."""

    def __init__(self, causal: bool, width: int, lag: int, taps: int, dilations: list[int]) -> None:
        super().__init__()
        self.units = [
            (_conv(causal, width, width, taps, d, lag), _conv(causal, width, width, taps, 1, lag))
            for d in dilations
        ]
        self.convs1, self.convs2 = map(nn.ModuleList, zip(*self.units, strict=True))
        self.activations1 = nn.ParameterList(torch.empty(width) for _ in dilations)
        self.activations2 = nn.ParameterList(torch.empty(width) for _ in dilations)
        self.reach = sum(conv.left for unit in self.units for conv in unit)

    @property
    def entry(self) -> Activation:
        return Activation(snake=self.activations1[0])

    def forward(self, activated: Tensor, x: Tensor, layout: Layout) -> Tensor:
        """`activated` is `entry(x)`. Each later Snake is part of the convolution before it."""
        for index, (first, second) in enumerate(self.units):
            inner = first(activated, layout, Activation(snake=self.activations2[index]))
            if index + 1 < len(self.units):
                snake = Activation(snake=self.activations1[index + 1])
                activated, x = second.both(inner, layout, snake, x)
            else:
                x = second(inner, layout, residual=x)
        return x


class Level(nn.Module):
    """Upsamples, adds the source, and sums parallel blocks. The next weights make that a mean.

    The last level has a position for each spectrum. Its first one mirrors the third.
    """

    def __init__(self, config: DecoderConfig, index: int, input_lag: int) -> None:
        super().__init__()
        causal = config.causal
        inputs, width = (width_for(config.width >> shift) for shift in (index, index + 1))
        up, kernel = config.rates[index], config.upsample_kernels[index]
        self.last = index + 1 == len(config.rates)
        self.rate = math.prod(config.rates[: index + 1])  # positions in a frame
        if causal:  # The last is delayed, to make room for the mirrored position.
            taps, delay, trim = math.ceil((kernel + up - 1) / up), int(self.last), 0
        else:
            taps, delay, trim = math.ceil(kernel / up), 0, (kernel - up) // 2
        lag = (input_lag + delay) * up + trim
        self.up = PackedConv(
            inputs, width, taps, up=up, lag=lag, delay=delay, ahead=None if causal else 0
        )
        self.lag = lag = lag - self.last

        # The strided convolution of the source's spectra has one tap, over patches of them.
        self.stride = stride = math.prod(config.rates[index + 1 :])
        self.patch_width = width_for(2 * BINS * down_taps(stride))
        first = -stride * lag - (stride - 1 if causal else stride // 2)
        end = first + stride * (self.rate - 1) + math.ceil(self.patch_width / (2 * BINS))
        self.near = range(first, end)  # the spectra that a frame reads, counted from its first
        self.down = PackedConv(self.patch_width, width, 1, lag=lag)
        self.source = Block(causal, width, lag, *config.source_blocks[index])
        self.parallel = [Block(causal, width, lag, *shape) for shape in config.blocks]
        self.blocks = nn.ModuleList(self.parallel)

    def reach(self, earlier: float) -> float:
        """How many of its positions an output depends on to each side, given that of its input."""
        summed = max(earlier + self.up.left * self.up.up, self.source.reach + 1)
        return summed + max(block.reach for block in self.parallel)

    def forward(self, x: Tensor, spectra: Tensor, layout: Layout) -> Tensor:
        """`x` has been through `up`, and `spectra` begin with the first of `near`."""
        patches = spectra.flatten(1).unfold(1, self.patch_width, 2 * BINS * self.stride)
        patches = patches[:, : self.rate].contiguous().flatten(0, 1)
        x += self.source(*self.down.both(patches, layout, self.source.entry), layout)
        first, *others = self.parallel
        total: Tensor = first(first.entry(x), x, layout)
        for block in others:
            total += block(block.entry(x), x, layout)
        return total


class Decoder(nn.Module):
    """Its output has `rate` spectra to a frame, and lags by `lag` of them."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.slope, self.lag = config.slope, 0
        self.before, self.after = (0, 4) if config.causal else (3, 3)  # frames of mel
        patch_width = (self.before + 1 + self.after) * MEL_BANDS
        self.pre = PackedConv(patch_width, width_for(config.width), 1)
        levels: list[Level] = []
        reach = float(self.before)  # in frames
        for index in range(len(config.rates)):
            levels.append(level := Level(config, index, self.lag))
            self.rate, self.lag = level.rate, level.lag
            reach = level.reach(reach * level.rate) / level.rate
        self.in_order, self.levels = levels, nn.ModuleList(levels)
        self.reach = math.ceil(reach + POST_TAPS / self.rate)  # to each side, when centred
        self.near = range(min(x.near.start for x in levels), max(x.near.stop for x in levels))
        width = width_for(config.width >> len(levels))
        self.post = _conv(config.causal, width, SPECTRUM_WIDTH, POST_TAPS, 1, self.lag)

    def forward(
        self, mel: Tensor, context: Frames, spectra: Tensor, frames: Frames, layout: Layout
    ) -> Tensor:
        """From the mel of `context`, and the spectra `near` each frame."""
        dtype, by_spectrum = self.pre.weight.dtype, _by_spectrum(layout, self.rate)
        patches = neighbourhoods(mel.to(dtype), self.before + 1 + self.after)
        x = self.pre(patches[frames.among(context) - self.before], layout, Activation(self.slope))
        spectra = spectra.to(dtype)
        for level in self.in_order:
            x = level.up(x, layout)
            if level.last:
                framed = x.view(-1, self.rate, x.shape[1])
                first, third = framed[:, self.lag], framed[:, self.lag + 2]
                first.copy_(torch.where(frames.places[:, None] == 0, third, first))
            near = spectra[:, level.near.start - self.near.start :]
            x = level(x, near, by_spectrum if level.last else layout)
            F.leaky_relu_(x, POST_SLOPE if level.last else self.slope)
        speech: Tensor = self.post(x, by_spectrum)
        return speech


def down_taps(stride: int) -> int:
    return 2 * stride if stride > 1 else 1


def width_for(channels: int) -> int:
    """With the silent channels that make it a width which the kernels take."""
    return channels + -channels % KERNEL_WIDTH


def _by_spectrum(layout: Layout, rate: int) -> Layout:
    """The layout in spectra, since a signal has one more of those than its frames hold."""
    chunks = layout.chunks.clone()
    chunks[:, :4].mul_(rate)
    chunks[:, 3].add_(1)
    return Layout(layout.owners[:, None].expand(-1, rate).flatten(), chunks, layout.tails)
