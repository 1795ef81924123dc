"""Places along a sequence, as the first transformer's sinusoids."""

import torch
from torch import Tensor


def sinusoids(positions: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """[positions, width], with sines on the even channels and cosines on the odd ones."""
    rates = 10_000.0 ** (-torch.arange(0, width, 2, dtype=dtype, device="cpu") / width)
    angles = torch.arange(positions, device="cpu")[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
