"""CosyVoice 2's estimator of the flow's velocity: a U-Net whose stages all run at one rate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import load_weights
from stretto.models.cosyvoice.flow.layers import Attention, CausalConv, Past, converted
from stretto.models.layers.dit import time_features

TAPS = 3


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.norm = CausalConv(inputs, outputs, TAPS), nn.LayerNorm(outputs)

    def forward(self, x: Tensor, past: Past) -> Tensor:
        return F.mish(self.norm(self.conv.extend(x, past)))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, dim: int) -> None:
        super().__init__()
        self.norm1, self.norm3 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, dim, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, past: Past) -> Tensor:
        x = x + self.attention(self.attention.project(self.norm1(x)), past)
        return x + self.down(F.gelu(self.up(self.norm3(x))))


class Stage(nn.Module):
    def __init__(self, inputs: int, width: int, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.time = nn.Linear(4 * width, width)
        self.block1, self.block2 = ConvBlock(inputs, width), ConvBlock(width, width)
        self.res_conv = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            TransformerBlock(width, config["num_heads"], config["attention_head_dim"])
            for _ in range(config["n_blocks"])
        )

    def forward(self, x: Tensor, time: Tensor, past: Past) -> Tensor:
        x = self.res_conv(x) + self.block2(self.block1(x, past) + time, past)
        for block in self.blocks:
            x = block(x, past)
        return x


class UNet(nn.Module):
    times: Tensor  # [step, stage, width]: all that the stages need of each step's time

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        inputs, [width] = config["in_channels"], config["channels"]
        self.time_mlp = nn.Sequential(
            nn.Linear(inputs, 4 * width), nn.SiLU(), nn.Linear(4 * width, 4 * width), nn.Mish()
        )
        widths = [inputs, *[width] * config["num_mid_blocks"], 2 * width]
        self.stages = nn.ModuleList(Stage(taken, width, config) for taken in widths)
        self.after_first, self.after_last = (CausalConv(width, width, TAPS) for _ in range(2))
        self.final_block = ConvBlock(width, width)
        self.final_proj = nn.Linear(width, config["out_channels"])

    @classmethod
    def load(cls, config: Mapping[str, Any], weights: Mapping[str, Tensor], times: Tensor) -> UNet:
        middle = [f"mid_blocks.{index}" for index in range(config["num_mid_blocks"])]
        names = {"down_blocks.0.2.": "after_first.", "up_blocks.0.2.": "after_last."}
        for index, old in enumerate(["down_blocks.0", *middle, "up_blocks.0"]):
            names |= {f"{old}.0.": f"stages.{index}.", f"{old}.1.": f"stages.{index}.blocks."}
        names |= {
            ".mlp.1.": ".time.",
            ".linear_1.": ".0.",
            ".linear_2.": ".2.",
            ".block.0.": ".conv.",
            ".block.2.": ".norm.",
            ".attn1.to_out.0.": ".attention.out.",
            ".attn1.to_": ".attention.",
            ".ff.net.0.proj.": ".up.",
            ".ff.net.2.": ".down.",
        }
        network = load_weights(lambda: cls(config), converted(weights, names))
        embedded = network.time_mlp(time_features(times, config["in_channels"]))
        added = [stage.get_submodule("time")(embedded) for stage in network.stages]
        network.register_buffer("times", torch.stack(added, 1))
        del network.time_mlp
        for stage in network.stages:
            del stage.time
        return network

    def forward(self, x: Tensor, given: Tensor, time: Tensor, past: Past) -> Tensor:
        """`given` has the encoded tokens, the speaker and the voice's mel, side by side."""
        first, *middle, last = self.stages
        skip = first(torch.cat([x, given], 2), time[0], past)
        x = self.after_first.extend(skip, past)
        for stage, added in zip(middle, time[1:-1], strict=True):
            x = stage(x, added, past)
        x = self.after_last.extend(last(torch.cat([x, skip], 2), time[-1], past), past)
        return self.final_proj(self.final_block(x, past))
