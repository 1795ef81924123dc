"""The starter's refiner: from a script and its tokens to the prior that the VITS flow reads."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.starter.tokens import FRAMES_PER_TOKEN, LONGEST_PHONE, SCRIPT_IDS

WIDTH = 192
CHANNELS = 192  # of the prior
CONTEXT_TAPS = (3, 5, 5, 7, 9, 9)
GAP = max(CONTEXT_TAPS) // 2  # between scripts that are read together, so that none sees another


class Mixer(nn.Module):
    """A residual block: a depthwise convolution over `taps` neighbours, if any, then an MLP."""

    def __init__(self, taps: int = 0) -> None:
        super().__init__()
        self.conv = nn.Conv1d(WIDTH, WIDTH, taps, padding="same", groups=WIDTH) if taps else None
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 3 * WIDTH)
        self.down = nn.Linear(3 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        mixed = x if self.conv is None else x + self.conv(x.mT).mT
        return x + self.down(F.gelu(self.up(self.norm(mixed))))


class Refiner(nn.Module):
    """Reads the whole script once; after that each token's frames depend on that token alone."""

    def __init__(self) -> None:
        super().__init__()
        self.phones = nn.Embedding(SCRIPT_IDS, WIDTH)
        self.context = nn.ModuleList(Mixer(taps) for taps in CONTEXT_TAPS)
        self.timing = nn.Embedding(LONGEST_PHONE**2, WIDTH)
        self.frames = nn.Sequential(Mixer(), Mixer(), nn.LayerNorm(WIDTH))
        self.prior = nn.Linear(WIDTH, FRAMES_PER_TOKEN * 2 * CHANNELS)

    def read(self, scripts: Tensor, inside: Tensor) -> Tensor:
        """Scripts end to end, with gaps of `GAP` where `inside` is false -> [places, width]."""
        x = self.phones(scripts)
        for block in self.context:
            x = block(torch.where(inside[:, None], x, 0))
        return x

    def forward(self, phones: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """Each token's phone, from `read`, and its timing -> [frames, mean and log std]."""
        x = phones + self.timing(before * LONGEST_PHONE + after)
        return self.prior(self.frames(x)).view(-1, 2 * CHANNELS)
