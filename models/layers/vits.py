"""The back half of VITS, streamed: the reverse flow and the HiFi-GAN generator."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import fold_weight_norm, load_weights, rename, under
from stretto.models.layers.streaming import (
    Carry,
    Conv,
    Signal,
    Upsample,
    Window,
    in_conv_layout,
    lay_out_tails,
)

COUPLINGS = 4
WAVENET_LAYERS = 4
WAVENET_TAPS = 5
WAVENET_REACH = WAVENET_TAPS // 2
SLOPE = 0.1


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


class Coupling(nn.Module):
    """Reverses the channels, then takes a WaveNet of the first half from the second."""

    def __init__(self, config: VitsConfig) -> None:
        super().__init__()
        self.hidden = hidden = config.hidden
        layers, reach = range(WAVENET_LAYERS), WAVENET_REACH
        self.lag = reach * WAVENET_LAYERS
        self.delay = Window(config.channels, 0, self.lag)
        self.pre = nn.Linear(config.channels // 2, hidden)
        self.cond = nn.Linear(config.speaker, 2 * hidden * len(layers)) if config.speaker else None
        self.windows = nn.ModuleList(Window(2 * hidden, reach, reach) for _ in layers)
        self.gates = nn.ModuleList(Conv(hidden, 2 * hidden, WAVENET_TAPS) for _ in layers)
        self.mixes = nn.ModuleList(nn.Linear(hidden, 2 * hidden) for _ in layers[1:])
        self.mixes.append(nn.Linear(hidden, hidden))  # the last has only a skip output
        self.post = nn.Linear(hidden, config.channels // 2)

    def forward(self, signal: Signal, carry: Carry, speaker: Tensor | None) -> Signal:
        hidden, z = self.hidden, signal.values.flip(2)
        half = z.shape[2] // 2
        z_late = self.delay.middle(self.delay(signal.holding(z), carry).values)
        biases = self.cond(speaker)[:, None].chunk(WAVENET_LAYERS, 2) if self.cond else None
        # The residual stream and the sum of the skips travel side by side, so they lag alike.
        signal = signal.holding(F.pad(self.pre(z[..., :half]), (0, hidden)))
        for index, (window, gate, mix) in enumerate(
            zip(self.windows, self.gates, self.mixes, strict=True)
        ):
            signal = window(signal, carry)
            x = gate(signal.values[..., :hidden].contiguous())
            if biases:
                x += biases[index]
            x = mix(x[..., :hidden].tanh() * x[..., hidden:].sigmoid())
            x += signal.values[:, WAVENET_REACH:-WAVENET_REACH, -x.shape[2] :]
            signal = signal.holding(x)
        z_late[..., half:] -= self.post(signal.values)
        return signal.holding(z_late)


class ResidualUnit(nn.Module):
    """x + conv(x) or x + conv(conv(x)), made `delay` positions later than it need be."""

    def __init__(self, width: int, taps: int, dilation: int, paired: bool, delay: int) -> None:
        super().__init__()
        self.delay = delay
        self.conv = Conv(width, width, taps, dilation)
        self.window = Window(width, self.conv.reach, self.conv.reach + delay)
        self.second = Conv(width, width, taps) if paired else None
        self.second_window = Window(width, taps // 2, taps // 2) if paired else None

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        signal = self.window(signal, carry)
        x = signal.values[:, : signal.values.shape[1] - self.delay]
        if not (self.second and self.second_window):
            return signal.holding(self.conv(x, SLOPE, self.window.middle(signal.values)))
        signal = self.second_window(signal.holding(self.conv(x, SLOPE)), carry)
        # The first window still holds the inputs that the second one has made late.
        end = x.shape[1] - self.conv.reach - self.second.reach
        length = signal.values.shape[1] - 2 * self.second.reach
        return signal.holding(self.second(signal.values, SLOPE, x[:, end - length : end]))


class Stage(nn.Module):
    """Upsamples, then averages parallel chains of residual units, all delayed to the slowest."""

    def __init__(self, config: VitsConfig, index: int) -> None:
        super().__init__()
        width = config.width >> (index + 1)
        self.up = Upsample(2 * width, width, config.rates[index], config.upsample_kernels[index])
        shapes = list(zip(config.block_kernels, config.block_dilations, strict=True))
        lags = [taps // 2 * sum(d + config.paired for d in dilations) for taps, dilations in shapes]
        self.lag = self.up.lag + max(lags)
        self.chains = nn.ModuleList(
            nn.ModuleList(
                ResidualUnit(width, taps, dilation, config.paired, 0 if place else max(lags) - lag)
                for place, dilation in enumerate(dilations)
            )
            for (taps, dilations), lag in zip(shapes, lags, strict=True)
        )

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        start = self.up(signal.holding(F.leaky_relu(signal.values, SLOPE, inplace=True)), carry)
        total = None
        for chain in self.chains:
            signal = start
            for unit in chain.children():
                signal = unit(signal, carry)
            total = signal.values if total is None else total.add_(signal.values)
        assert total is not None
        return signal.holding(total.div_(len(self.chains)))


class Vits(nn.Module):
    """From a sample of the prior, [batch, frames, channels], to audio, [batch, samples]."""

    def __init__(self, config: VitsConfig) -> None:
        super().__init__()
        self.config = config
        last_width = config.width >> len(config.rates)
        couplings = [Coupling(config) for _ in range(COUPLINGS)]
        stages = [Stage(config, index) for index in range(len(config.rates))]
        self.flow = nn.ModuleList(couplings)
        self.pre_window = Window(config.channels, 3, 3)
        self.pre = Conv(config.channels, config.width, 7)
        self.cond = nn.Linear(config.speaker, config.width) if config.speaker else None
        self.stages = nn.ModuleList(stages)
        self.post_window = Window(last_width, 3, 3)
        self.post = Conv(last_width, 1, 7, bias=False)

        self.hop = math.prod(config.rates)  # samples in a frame
        lag = sum(coupling.lag for coupling in couplings) + self.pre.reach
        for stage in stages:
            lag = lag * stage.up.rate + stage.lag
        self.lag = lag + self.post.reach  # in samples
        self.lookahead = self.lag // self.hop + 1  # frames to feed before any audio comes out
        self.tail_size = lay_out_tails(self)

    @classmethod
    def load(cls, config: VitsConfig, weights: Mapping[str, Tensor]) -> Vits:
        """Build from a checkpoint's `flow.*` and `dec.*` tensors, under VITS's names."""
        tensors = rename(fold_weight_norm(under(weights, "flow.", "dec.")), _names(config))
        tensors |= in_conv_layout({n: t for n, t in tensors.items() if ".up." not in n})
        for index, rate in enumerate(config.rates):
            pair = [f"stages.{index}.up.conv.{kind}" for kind in ("weight", "bias")]
            if all(name in tensors for name in pair):
                converted = Upsample.convert(tensors[pair[0]], tensors[pair[1]], rate)
                tensors.update(zip(pair, converted, strict=True))
        return load_weights(lambda: cls(config), tensors)

    def forward(self, signal: Signal, carry: Carry, speaker: Tensor | None = None) -> Tensor:
        for coupling in self.flow:
            signal = coupling(signal, carry, speaker)
        signal = self.pre_window(signal, carry)
        signal = signal.holding(self.pre(signal.values))
        if self.cond:
            signal.values.add_(self.cond(speaker)[:, None])
        for stage in self.stages:
            signal = stage(signal, carry)
        x = F.leaky_relu(self.post_window(signal, carry).values, 0.01, inplace=True)
        return torch.tanh(self.post(x)[..., 0].float())


def _names(config: VitsConfig) -> dict[str, str]:
    """Parts of VITS's tensor names, and ours. Its flow is stored in the forward order."""
    names = {f"flow.flows.{2 * i}.": f"flow.{COUPLINGS - 1 - i}." for i in range(COUPLINGS)}
    names |= {"enc.in_layers": "gates", "enc.res_skip_layers": "mixes", "enc.cond_layer": "cond"}
    names |= {"dec.conv_pre": "pre", "dec.conv_post": "post", "dec.cond": "cond"}
    chains = len(config.block_kernels)
    for stage, chain in product(range(len(config.rates)), range(chains)):
        names[f"dec.ups.{stage}."] = f"stages.{stage}.up.conv."
        block, ours = f"dec.resblocks.{stage * chains + chain}", f"stages.{stage}.chains.{chain}"
        for unit in range(len(config.block_dilations[chain])):
            for theirs, conv in (("convs", "conv"), ("convs1", "conv"), ("convs2", "second")):
                names[f"{block}.{theirs}.{unit}."] = f"{ours}.{unit}.{conv}."
    return names
