"""Convolutions that take a long signal a piece at a time, and give what one pass would.

Each keeps the end of its input for the next piece, so nothing is computed twice and pieces join
without a seam. A convolution that looks ahead makes its output lag. At the end of a signal the
caller feeds padding to flush that lag, and every layer sees zeros there, as it would in one pass.

Signals are [batch, time, channels], the layout in which convolutions run fastest.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Signal(NamedTuple):
    values: Tensor
    # For each row, how many of the last positions lie past the signal's end: negative while the
    # end is still to come. None if no row ends in this piece.
    overrun: Tensor | None = None

    def holding(self, values: Tensor) -> Signal:
        """Other values at the same positions."""
        return Signal(values, self.overrun)


class Carry(NamedTuple):
    """What a batch of signals brings from their last pieces. Layers update it in place."""

    tails: Tensor  # [batch, size], laid out by `lay_out_tails`
    opening: bool  # these are the first pieces, so `tails` holds nothing yet


class Window(nn.Module):
    """Extends a piece so that each position has `left` positions before it and `right` after."""

    def __init__(self, channels: int, left: int, right: int) -> None:
        super().__init__()
        self.channels, self.left, self.right = channels, left, right
        self.place = slice(0)  # in `Carry.tails`

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        """The result's `overrun` is that of a layer which consumes the extension."""
        x, overrun = signal
        kept = self.left + self.right
        tail = carry.tails[:, self.place].view(len(x), kept, self.channels)
        x = torch.cat([torch.zeros_like(tail[:, : self.left]) if carry.opening else tail, x], 1)
        if overrun is not None:
            from_end = torch.arange(x.shape[1], 0, -1, device=x.device)
            x *= (from_end > overrun[:, None]).to(x.dtype)[..., None]
            overrun = overrun - self.right
        tail.copy_(x[:, x.shape[1] - kept :])
        return Signal(x, overrun)

    def middle(self, extended: Tensor) -> Tensor:
        """The positions that have their whole context, for a residual path or a plain delay."""
        return extended[:, self.left : extended.shape[1] - self.right]


def lay_out_tails(network: nn.Module) -> int:
    """Give each window of a network its place in `Carry.tails`, and return the size of a row."""
    size = 0
    for window in network.modules():
        if isinstance(window, Window):
            window.place = slice(size, size + (window.left + window.right) * window.channels)
            size = window.place.stop
    return size


class Conv(nn.Module):
    """A convolution without padding, whose weight is [out, taps, in]."""

    def __init__(
        self, inputs: int, outputs: int, taps: int, dilation: int = 1, *, bias: bool = True
    ) -> None:
        super().__init__()
        self.dilation = dilation
        self.reach = dilation * (taps - 1) // 2  # to each side
        self.weight = nn.Parameter(torch.empty(outputs, taps, inputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def forward(self, x: Tensor, slope: float = 1, residual: Tensor | None = None) -> Tensor:
        """`conv(leaky_relu(x, slope)) + residual`."""
        x = x if slope == 1 else F.leaky_relu(x, slope)
        # Only the two-dimensional convolution has a channels-last path.
        image, kernel = x[:, None].permute(0, 3, 1, 2), self.weight[:, None].permute(0, 3, 1, 2)
        x = F.conv2d(image, kernel, self.bias, dilation=(1, self.dilation))[:, :, 0].mT
        return x if residual is None else x.add_(residual)


def in_conv_layout(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With each of torch's Conv1d weights as `Conv` has it, or as a Linear if it has one tap."""
    return {
        name: t.mT.squeeze(1).contiguous() if t.ndim == 3 and name.endswith("weight") else t
        for name, t in weights.items()
    }


def tile_convolutions(network: nn.Module) -> None:
    """Does nothing: the CPU's kernel is for a `PackedConv`."""


class Upsample(nn.Module):
    """A transposed convolution, run as a plain one that makes `rate` positions from each input."""

    def __init__(self, inputs: int, outputs: int, rate: int, kernel: int) -> None:
        super().__init__()
        taps = -(-kernel // rate)
        self.rate = rate
        self.lag = (kernel - rate) // 2  # what the transposed convolution trims from its start
        self.window = Window(inputs, taps - 1, 0)
        self.conv = Conv(inputs, rate * outputs, taps)

    @staticmethod
    def convert(weight: Tensor, bias: Tensor, rate: int) -> tuple[Tensor, Tensor]:
        """A transposed convolution's parameters, as `conv`'s."""
        phases = F.pad(weight, (0, -weight.shape[2] % rate)).unflatten(2, (-1, rate)).flip(2)
        return phases.permute(3, 1, 2, 0).flatten(0, 1).contiguous(), bias.repeat(rate)

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        x, overrun = self.window(signal, carry)
        x = self.conv(x)
        x = x.reshape(len(x), x.shape[1] * self.rate, -1)
        return Signal(
            x[:, self.lag :] if carry.opening else x,
            None if overrun is None else overrun * self.rate - self.lag,
        )
