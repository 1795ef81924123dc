"""What HiFT's convolutions see beyond a piece: zeros in CosyVoice 2, the past in CosyVoice 3.

Here a `Signal`'s `overrun` counts the padding that ends each row. Any piece may be padded, not only
a stream's last, so pieces of all lengths share a few shapes.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.layers.streaming import Carry, Conv, Signal, Window


def silence(x: Tensor, overrun: Tensor) -> Tensor:
    """Zero the last `overrun` positions of each row, in place."""
    from_end = torch.arange(x.shape[1], 0, -1, device=x.device)
    return x.masked_fill_((from_end <= overrun[:, None])[..., None], 0)


class Zeros(nn.Module):
    """Extends a whole signal with zeros, which also take the place of its padding."""

    def __init__(self, left: int, right: int) -> None:
        super().__init__()
        self.left, self.right = left, right

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        x = F.pad(signal.values, (0, 0, self.left, self.right))
        if signal.overrun is not None:
            silence(x[:, : x.shape[1] - self.right], signal.overrun)
        return signal.holding(x)


class Past(Window):
    """A window that carries the positions before each row's padding."""

    def forward(self, signal: Signal, carry: Carry) -> Signal:
        extended = signal.holding(torch.cat([self.recall(carry), signal.values], 1))
        self.keep(extended, carry)
        return extended

    def recall(self, carry: Carry) -> Tensor:
        tail = self._tail(carry)
        return torch.zeros_like(tail[:, : self.left]) if carry.opening else tail

    def keep(self, signal: Signal, carry: Carry) -> None:
        (x, overrun), tail = signal, self._tail(carry)
        start = x.shape[1] - tail.shape[1]
        if overrun is None:
            tail.copy_(x[:, start:])
        else:
            places = torch.arange(start, x.shape[1], device=x.device) - overrun[:, None]
            tail.copy_(x.gather(1, places.clamp_(min=0)[..., None].expand_as(tail)))

    def _tail(self, carry: Carry) -> Tensor:
        shape = len(carry.tails), self.left + self.right, self.channels
        return carry.tails[:, self.place].view(shape)


class WindowedConv(Conv):
    """A centred convolution, or a causal one that lags by the `ahead` positions it waits for."""

    def __init__(
        self, causal: bool, inputs: int, outputs: int, taps: int, dilation: int = 1, ahead: int = 0
    ) -> None:
        super().__init__(inputs, outputs, taps, dilation)
        span = dilation * (taps - 1)
        self.window = Past(inputs, span - ahead, ahead) if causal else Zeros(self.reach, self.reach)

    def over(self, signal: Signal, carry: Carry, residual: Tensor | None = None) -> Signal:
        return signal.holding(self(self.window(signal, carry).values, residual=residual))


def scaled(overrun: Tensor | None, rate: int) -> Tensor | None:
    return None if overrun is None else overrun * rate
