"""CosyVoice 3's estimator of the flow's velocity: a transformer whose norms are set by the time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import load_weights
from stretto.models.cosyvoice.flow.layers import MOST_FRAMES, Attention, CausalConv, Past, converted
from stretto.models.layers.dit import (
    POSITION_GROUPS,
    POSITION_TAPS,
    PUBLISHED_NAMES,
    TIME_FEATURES,
    Block,
    adaptive_norm,
    rotary_table,
    time_features,
)


class DiT(nn.Module):
    times: Tensor  # [step, vector, width]: six for each block, and two for the last norm
    turns: Tensor  # [cos or sin, position, 1, pair, 2]

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, dim = config["dim"], config["dim_head"]
        self.time_mlp = nn.Sequential(
            nn.Linear(TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.inv_freq = nn.Parameter(torch.empty(dim // 2))
        self.proj = nn.Linear(2 * config["mel_dim"] + config["mu_dim"] + config["spk_dim"], width)
        self.conv1, self.conv2 = (
            CausalConv(width, width, POSITION_TAPS, POSITION_GROUPS) for _ in range(2)
        )
        self.blocks = nn.ModuleList(
            Block(Attention(width, config["heads"], dim), width, config["ff_mult"] * width)
            for _ in range(config["depth"])
        )
        self.time = nn.Linear(width, 2 * width)
        self.proj_out = nn.Linear(width, config["mel_dim"])

    @classmethod
    def load(cls, config: Mapping[str, Any], weights: Mapping[str, Tensor], times: Tensor) -> DiT:
        names = {
            "time_embed.": "",
            "conv_pos_embed.conv1.0.": "conv1.",
            "conv_pos_embed.conv2.0.": "conv2.",
            **PUBLISHED_NAMES,
        }
        network = load_weights(lambda: cls(config), converted(weights, names))
        network._tabulate(times)
        return network

    def _tabulate(self, times: Tensor) -> None:
        """Replace the weights that see only times and positions, two fifths of all, with tables."""
        embedded = self.time_mlp(time_features(times, TIME_FEATURES))
        owners = [*self.blocks, self]
        vectors = torch.cat([owner.get_submodule("time")(embedded) for owner in owners], 1)
        vectors = vectors.view(len(times), -1, embedded.shape[1])
        vectors[:, 1:-2:3] += 1  # the scales, which in the last norm come before the shift
        vectors[:, -2] += 1
        self.register_buffer("times", vectors)
        self.register_buffer("turns", rotary_table(self.inv_freq, MOST_FRAMES))
        del self.time_mlp, self.inv_freq
        for owner in owners:
            del owner.time

    def forward(self, x: Tensor, given: Tensor, time: Tensor, past: Past) -> Tensor:
        """`given` has the encoded tokens, the speaker and the voice's mel, side by side."""
        encoded, speaker, mel = given.chunk(3, 2)
        x = self.proj(torch.cat([x, mel, encoded, speaker], 2))
        x = x + F.mish(self.conv2.extend(F.mish(self.conv1.extend(x, past)), past))
        cos, sin = self.turns[:, past.positions(x.shape[1])]
        for block, vectors in zip(self.blocks, time[:-2].split(6), strict=True):
            x = block(x, vectors, cos, sin, past)
        scale, shift = time[-2:]
        return self.proj_out(adaptive_norm(x, scale, shift))
