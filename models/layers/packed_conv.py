"""The convolution of the vocoders, as a layer. `kernels/packed_conv.py` has its rules."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels import backend
from stretto.kernels.convolution import TiledConvolution
from stretto.kernels.packed_conv import activate, packed_conv
from stretto.models.layers.packing import Layout

ALIGNMENT = 8  # of each layer's place in a row of tails, in elements, so that loads can be wide


class Activation(NamedTuple):
    """Snake on as many channels as it has alphas, and a leaky ReLU on the rest."""

    slope: float = 1.0
    snake: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return activate(x, self.snake, self.slope)


IDENTITY = Activation()


class PackedConv(nn.Module):
    """Its weight is [up * outputs, taps, inputs]. The kernels want widths in multiples of 16.

    A streamed layer is causal, and keeps its last inputs. `lag` is how many positions its output
    trails the signal by, `delay` makes it that many inputs later than it need be, and its residual
    is delayed by `residual_delay`. With `ahead` it keeps nothing, and sees that many positions
    ahead within the chunk.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        taps: int,
        dilation: int = 1,
        *,
        up: int = 1,
        lag: int = 0,
        delay: int = 0,
        residual_delay: int = 0,
        ahead: int | None = None,
    ) -> None:
        super().__init__()
        self.dilation, self.up, self.lag = dilation, up, lag
        self.left = dilation * (taps - 1) + delay - (ahead or 0)
        self.tail_sizes = (self.left * inputs if ahead is None else 0, residual_delay * outputs)
        self.places: list[slice | None] = [None, None]  # of those in a row of tails
        self.weight = nn.Parameter(torch.empty(up * outputs, taps, inputs))
        self.bias = nn.Parameter(torch.empty(up * outputs))
        self.tiled: TiledConvolution | None = None

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        activation: Activation = IDENTITY,
        residual: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """`activation(conv(x) + residual)`. A `bias`, [chunks, outputs], replaces the layer's."""
        return self._run(x, layout, activation, residual, bias, raw=False)[0]

    def both(
        self, x: Tensor, layout: Layout, activation: Activation, residual: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The result after the activation, and before it."""
        activated, raw = self._run(x, layout, activation, residual, None, raw=True)
        return activated, raw

    def _run(
        self,
        x: Tensor,
        layout: Layout,
        activation: Activation,
        residual: Tensor | None,
        bias: Tensor | None,
        *,
        raw: bool,
    ) -> list[Tensor]:
        owners, chunks, pool = layout
        tails, residual_tails = (
            None if place is None or pool is None else pool[:, place] for place in self.places
        )
        run = self.tiled.forward if self.tiled and backend.allows_native() else packed_conv
        return run(
            x, self.weight, self.bias if bias is None else bias, owners, chunks,
            tails, residual, residual_tails, activation.snake,
            self.dilation, self.left, self.up, self.lag, activation.slope, raw,
        )  # fmt: skip


def lay_out_tails(network: nn.Module) -> int:
    """Give each layer of a network its place in a row of `Tails`, and return the size of a row."""
    end = 0
    for conv in network.modules():
        if isinstance(conv, PackedConv):
            for index, size in enumerate(conv.tail_sizes):
                conv.places[index] = slice(end, end + size) if size else None
                end += size + -size % ALIGNMENT
    return end


def tile_convolutions(network: nn.Module) -> None:
    """Give the convolutions the CPU's kernel, where it suits them. Their weights are then fixed."""
    for conv in list(network.modules()):
        if isinstance(conv, PackedConv) and TiledConvolution.suits(conv.weight):
            conv.tiled = TiledConvolution(conv.weight)


def from_transposed(weight: Tensor, bias: Tensor, rate: int) -> tuple[Tensor, Tensor]:
    """A transposed convolution's parameters, as those of a `PackedConv` with `up=rate`.

    That has `ceil(kernel / rate)` taps, and lags by what the transposed one trims from its start.
    """
    phases = F.pad(weight, (0, -weight.shape[2] % rate)).unflatten(2, (-1, rate)).flip(2)
    return phases.permute(3, 1, 2, 0).flatten(0, 1).contiguous(), bias.repeat(rate)
