"""The back half of VITS, streamed: the reverse flow and the HiFi-GAN generator.

Signals are [positions, channels], with chunks end to end. Each module is built with the `lag` of
its input, and has the `lag` of its output, both in positions.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import load_weights
from stretto.models.layers.packed_conv import Activation, PackedConv, lay_out_tails
from stretto.models.layers.packing import Layout
from stretto.models.layers.vits_weights import aligned, convert

LEAKY, LAST_LEAKY = Activation(0.1), Activation(0.01)


@dataclass(frozen=True)
class VitsConfig:
    width: int  # of the generator's first stage
    rates: tuple[int, ...]
    upsample_kernels: tuple[int, ...]
    block_kernels: tuple[int, ...]
    block_dilations: tuple[tuple[int, ...], ...]
    paired: bool  # type-1 residual blocks: an undilated convolution follows each dilated one
    speaker: int = 0  # width of the speaker vector, if there is one
    channels: int = 192  # of the latent
    hidden: int = 192  # of the flow
    couplings: int = 4
    wavenet_layers: int = 4
    wavenet_taps: int = 5
    edge_taps: int = 7  # of the generator's first and last convolutions
    last_bias: bool = False


class Coupling(nn.Module):
    """Reverses the channels, then takes a WaveNet of the first half from the second.

    The WaveNet's residual stream and the latent are one signal, [hidden | latent], so they lag
    alike. `pre` makes that signal, and each of `mixes` adds a layer's share to both parts.
    """

    def __init__(self, config: VitsConfig, lag: int) -> None:
        super().__init__()
        self.hidden = hidden = config.hidden
        taps, width = config.wavenet_taps, hidden + config.channels
        self.pre = PackedConv(config.channels, width, 1, lag=lag)
        self.gates, self.mixes = nn.ModuleList(), nn.ModuleList()
        for _ in range(config.wavenet_layers):
            lag += taps // 2
            self.gates.append(PackedConv(hidden, 2 * hidden, taps, lag=lag))
            self.mixes.append(PackedConv(hidden, width, 1, lag=lag, residual_delay=taps // 2))
        self.lag = lag

    def forward(self, z: Tensor, layout: Layout, biases: Tensor | None) -> Tensor:
        """`biases`, [layers, chunks, 2 * hidden], replace those of the gates."""
        hidden, x = self.hidden, self.pre(z, layout)
        for index, (gate, mix) in enumerate(zip(self.gates, self.mixes, strict=True)):
            halves = gate(x[:, :hidden], layout, bias=None if biases is None else biases[index])
            halves[:, :hidden].tanh_()
            x = mix(F.glu(halves), layout, residual=x)
        return x[:, hidden:]


class Flow(nn.Module):
    """From a sample of the prior to the generator's input, which VITS calls `z`.

    A forward hook on this module sees `z`. A signal's first frame is at row `lag` of its output.
    """

    def __init__(self, config: VitsConfig) -> None:
        super().__init__()
        self.couplings, self.lag = nn.ModuleList(), 0
        for _ in range(config.couplings):
            self.couplings.append(coupling := Coupling(config, self.lag))
            self.lag = coupling.lag
        self.bias_shape = config.couplings, config.wavenet_layers, 2 * config.hidden
        size = math.prod(self.bias_shape)
        self.cond = nn.Linear(config.speaker, size) if config.speaker else None

    def forward(self, z: Tensor, layout: Layout, speakers: Tensor | None) -> Tensor:
        biases = None
        if self.cond:
            biases = self.cond(speakers).unflatten(1, self.bias_shape).movedim(0, 2).contiguous()
        for index, coupling in enumerate(self.couplings):
            z = coupling(z, layout, None if biases is None else biases[index])
        return z


class ResidualBlock(nn.Module):
    """For each dilation, x + conv(x) or x + conv(conv(x)), with a leaky ReLU before each `conv`.

    Its output is `delay` positions later than it need be.
    """

    def __init__(
        self, width: int, taps: int, dilations: Sequence[int], paired: bool, lag: int, delay: int
    ) -> None:
        super().__init__()
        inner, outer = [], []
        for dilation in dilations:
            before, lag = lag, lag + delay + dilation * (taps // 2)
            if paired:
                inner.append(PackedConv(width, width, taps, dilation, lag=lag, delay=delay))
                lag, dilation, delay = lag + taps // 2, 1, 0
            outer.append(
                PackedConv(
                    width, width, taps, dilation, lag=lag, delay=delay, residual_delay=lag - before
                )
            )
            delay = 0
        self.inner, self.outer = nn.ModuleList(inner), nn.ModuleList(outer)

    def forward(self, activated: Tensor, x: Tensor, layout: Layout) -> Tensor:
        """Each convolution applies the next one's activation, so `x` comes with its own."""
        for index, conv in enumerate(self.outer):
            assert isinstance(conv, PackedConv)
            if self.inner:
                activated = self.inner[index](activated, layout, LEAKY)
            if index + 1 < len(self.outer):
                activated, x = conv.both(activated, layout, LEAKY, x)
        return self.outer[-1](activated, layout, residual=x)


class UpsampleBlock(nn.Module):
    """Upsamples, then sums parallel residual blocks, which are all delayed to the slowest.

    The next convolution's weights turn that sum into HiFi-GAN's mean.
    """

    def __init__(self, config: VitsConfig, index: int, lag: int) -> None:
        super().__init__()
        inputs, width = aligned(config.width >> index), aligned(config.width >> (index + 1))
        rate, kernel, paired = config.rates[index], config.upsample_kernels[index], config.paired
        lag = lag * rate + (kernel - rate) // 2
        self.up = PackedConv(inputs, width, -(-kernel // rate), up=rate, lag=lag)
        shapes = list(zip(config.block_kernels, config.block_dilations, strict=True))
        reaches = [taps // 2 * sum(d + paired for d in dilations) for taps, dilations in shapes]
        self.blocks = nn.ModuleList(
            ResidualBlock(width, taps, dilations, paired, lag, max(reaches) - reach)
            for (taps, dilations), reach in zip(shapes, reaches, strict=True)
        )
        self.lag = lag + max(reaches)
        self.slope = (LAST_LEAKY if index + 1 == len(config.rates) else LEAKY).slope

    def forward(self, activated: Tensor, layout: Layout) -> Tensor:
        activated, x = self.up.both(activated, layout, LEAKY)
        first, *others = self.blocks
        total = first(activated, x, layout)
        for block in others:
            total += block(activated, x, layout)
        return F.leaky_relu(total, self.slope, inplace=True)


class Generator(nn.Module):
    """HiFi-GAN, from [frames, channels] to float32 audio, [frames, hop]."""

    def __init__(self, config: VitsConfig, lag: int = 0) -> None:
        super().__init__()
        self.config = config
        width, taps = aligned(config.width), config.edge_taps
        lag += taps // 2
        self.pre = PackedConv(aligned(config.channels), width, taps, lag=lag)
        self.cond = nn.Linear(config.speaker, width) if config.speaker else None
        self.upsamples = nn.ModuleList()
        for index in range(len(config.rates)):
            self.upsamples.append(block := UpsampleBlock(config, index, lag))
            lag = block.lag
        self.lag = lag + taps // 2  # in samples
        last_width = aligned(config.width >> len(config.rates))
        self.post = PackedConv(last_width, aligned(1), taps, lag=self.lag)

        self.hop = math.prod(config.rates)  # samples in a frame
        self.lookahead = self.lag // self.hop + 1  # frames to feed before any audio comes out
        self.tail_size = lay_out_tails(self)

    def forward(self, z: Tensor, layout: Layout, speakers: Tensor | None = None) -> Tensor:
        """`speakers` has a row for each chunk. Frames outside a signal must be zeros."""
        x = self.pre(z, layout, LEAKY, bias=self.cond(speakers) if self.cond else None)
        for block in self.upsamples:
            x = block(x, layout)
        return self.post(x, layout)[:, 0].float().tanh().view(-1, self.hop)


class Vits(Generator):
    """The generator with the flow before it, so that it takes a sample of the prior."""

    def __init__(self, config: VitsConfig) -> None:
        flow = Flow(config)
        super().__init__(config, flow.lag)
        self.flow = flow
        self.tail_size = lay_out_tails(self)

    @classmethod
    def load(cls, config: VitsConfig, weights: Mapping[str, Tensor]) -> Vits:
        """Build from a checkpoint's `flow.*` and `dec.*` tensors, under VITS's names."""
        return load_weights(lambda: cls(config), convert(config, weights))

    def forward(self, z: Tensor, layout: Layout, speakers: Tensor | None = None) -> Tensor:
        """Frames outside a signal may hold anything."""
        return super().forward(self.flow(z, layout, speakers), layout, speakers)
