"""The diffusion transformer's block, which CosyVoice 3 and GPT-SoVITS v3 and v4 have in common.

Signals are [row, position, channels]. Each family brings the attention that suits its layout.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TIME_FEATURES = 256
POSITION_TAPS, POSITION_GROUPS = 31, 16  # of the convolutions before the blocks
EPS = 1e-6

# Parts of a published tensor's name, and ours.
PUBLISHED_NAMES = {
    "rotary_embed.": "",
    "input_embed.": "",
    "transformer_blocks.": "blocks.",
    "attn_norm.linear.": "time.",
    "norm_out.linear.": "time.",
    ".attn.to_out.0.": ".attention.out.",
    ".attn.to_": ".attention.",
    ".ff.ff.0.0.": ".up.",
    ".ff.ff.2.": ".down.",
}


class Block(nn.Module):
    """`attention.project(x)` gives [row, position, query or key or value, head, dim], and
    `attention(that, context)` the result. The owner runs `time`, to make the six vectors."""

    def __init__(self, attention: nn.Module, width: int, hidden: int) -> None:
        super().__init__()
        self.time = nn.Linear(width, 6 * width)
        self.attention: Any = attention
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(
        self, x: Tensor, time: Sequence[Tensor], cos: Tensor, sin: Tensor, context: object
    ) -> Tensor:
        shift, scale, gate = time[:3]
        qkv = self.attention.project(adaptive_norm(x, scale, shift))
        pairs = qkv[:, :, :2, 0].unflatten(3, (-1, 2))  # it was trained with only head 0 rotated
        swapped = pairs.flip(4)
        pairs.mul_(cos).addcmul_(swapped, sin)
        x = torch.addcmul(x, gate, self.attention(qkv, context))

        shift, scale, gate = time[3:]
        hidden = self.up(adaptive_norm(x, scale, shift))
        return x.addcmul_(gate, self.down(F.gelu(hidden, approximate="tanh")))


def adaptive_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """The scale and the shift are [channels], or [row, 1, channels] if rows differ in time."""
    if scale.ndim == 1:
        return F.layer_norm(x, scale.shape, scale, shift, EPS)
    return torch.addcmul(shift, F.layer_norm(x, x.shape[2:], eps=EPS), scale)


def rotary_table(inv_freq: Tensor, positions: int) -> Tensor:
    """[cos or sin, position, 1, pair, 2], as a block takes them."""
    angles = torch.arange(positions)[:, None, None] * inv_freq.float()
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.stack([cos, cos], 3), torch.stack([-sin, sin], 3)])


def time_features(times: Tensor, width: int) -> Tensor:
    half = width // 2
    rates = torch.exp(torch.arange(half, device=times.device) * -(math.log(10_000) / (half - 1)))
    angles = 1000 * times[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)
