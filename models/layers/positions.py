"""Absolute positions, as the first transformer had them."""

import torch
from torch import Tensor


def sinusoids(positions: int, width: int) -> Tensor:
    """[positions, width], with sines on the even channels and cosines on the odd ones."""
    rates = 10_000.0 ** (-torch.arange(0, width, 2, device="cpu") / width)
    angles = torch.arange(positions, device="cpu")[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
