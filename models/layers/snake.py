"""The Snake activation, which gives a vocoder a bias towards periodic signals."""

from __future__ import annotations

import torch
from torch import Tensor


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    """`x + sin(alpha * x)² / alpha`, for `x` of [..., channels] and `alpha` of [channels]."""
    # Float16 loses the 1e-9 and overflows at its inverse, so an alpha of 0 would give 0 * inf.
    largest = torch.finfo(x.dtype).max
    gain = (alpha + 1e-9).reciprocal_().clamp_(-largest, largest)
    wave = (x * alpha).sin_().square_()
    return torch.addcmul(x, wave, gain, out=wave)
