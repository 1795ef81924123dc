"""Places along a sequence: the first transformer's sinusoids, and frames at another speed."""

import torch
from torch import Tensor


def sinusoids(positions: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """[positions, width], with sines on the even channels and cosines on the odd ones."""
    rates = 10_000.0 ** (-torch.arange(0, width, 2, dtype=dtype, device="cpu") / width)
    angles = torch.arange(positions, device="cpu")[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def interpolated(frames: Tensor, first: int, end: int, step: float) -> Tensor:
    """Frames `first` to `end` of a linear resampling, in which each takes `step` of the old."""
    last, counts = len(frames) - 1, torch.arange(first, end, device=frames.device)
    places = ((counts + 0.5) * step - 0.5).clamp(0, last)
    below = places.long()
    share = (places - below)[:, None].to(frames.dtype)
    return frames[below].lerp(frames[(below + 1).clamp(max=last)], share)
