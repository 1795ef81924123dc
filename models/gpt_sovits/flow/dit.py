"""The estimator of the flow's velocity, over windows that may each be at a different step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.packed_attention import packed_attention
from stretto.models.checkpoints.weights import (
    count_layers,
    fuse,
    load_weights,
    rename,
    tensor_in,
    under,
)
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits.flow.formats import BANDS, LONGEST_WINDOW
from stretto.models.gpt_sovits.flow.tiles import Tiles
from stretto.models.layers import dit
from stretto.models.layers.dit import EPS, POSITION_GROUPS, POSITION_TAPS, TIME_FEATURES
from stretto.models.layers.positions import sinusoids

HEAD_DIM = 64
TEXT_TAPS = 7
PUBLISHED_NAMES = {
    "cfm.estimator.": "",
    "time_embed.time_mlp.": "time_mlp.",
    "d_embed.time_mlp.": "stride_mlp.",
    "text_embed.": "",
    "conv_pos_embed.conv1d.0.": "convs.0.",
    "conv_pos_embed.conv1d.2.": "convs.1.",
    "grn.": "",
    **dit.PUBLISHED_NAMES,
}


class Sizes(NamedTuple):
    width: int
    hidden: int
    blocks: int
    features: int
    text_hidden: int
    text_blocks: int


class Conv(nn.Conv1d):
    """It sees zeros around each window."""

    def __init__(self, width: int, taps: int, groups: int) -> None:
        super().__init__(width, width, taps, padding=taps // 2, groups=groups)

    def within(self, x: Tensor, tiles: Tiles) -> Tensor:
        # Only the two-dimensional convolution has a channels-last path.
        image = tiles.masked(x).view(1, 1, -1, x.shape[2]).permute(0, 3, 1, 2)
        padding = 0, self.kernel_size[0] // 2
        y = F.conv2d(image, self.weight[:, :, None], self.bias, 1, padding, 1, self.groups)
        return y[0, :, 0].T.reshape(x.shape)


class TextBlock(nn.Module):
    """ConvNeXt V2's. Its response norm spans the whole window."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.dwconv, self.norm = Conv(width, TEXT_TAPS, width), nn.LayerNorm(width, EPS)
        self.pwconv1, self.pwconv2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.gamma, self.beta = (nn.Parameter(torch.empty(1, 1, hidden)) for _ in range(2))

    def forward(self, x: Tensor, tiles: Tiles) -> Tensor:
        hidden = F.gelu(self.pwconv1(self.norm(self.dwconv.within(x, tiles))))
        norms = tiles.sums(hidden.float().square()).sqrt()
        shares = tiles.spread(norms / (norms.mean(1, keepdim=True) + EPS)).to(x.dtype)
        return x + self.pwconv2(torch.addcmul(self.beta, hidden, self.gamma * shares + 1))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv: nn.Module = nn.Linear(width, 3 * width)
        self.out: nn.Module = nn.Linear(width, width)

    def project(self, x: Tensor) -> Tensor:
        return self.qkv(x).unflatten(2, (3, -1, HEAD_DIM))

    def forward(self, qkv: Tensor, spans: Tensor) -> Tensor:
        q, k, v = qkv.flatten(0, 1).unbind(1)
        return self.out(packed_attention(q, k, v, spans).reshape(*qkv.shape[:2], -1))


class DiT(nn.Module):
    turns: Tensor  # the rotary table
    waves: Tensor  # [position, features]: cosines, then sines

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.time_mlp, self.stride_mlp = (
            nn.Sequential(nn.Linear(TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.text_blocks = nn.ModuleList(
            TextBlock(sizes.features, sizes.text_hidden) for _ in range(sizes.text_blocks)
        )
        self.proj = nn.Linear(2 * BANDS + sizes.features, width)
        self.convs = nn.ModuleList(Conv(width, POSITION_TAPS, POSITION_GROUPS) for _ in range(2))
        self.inv_freq = nn.Parameter(torch.empty(HEAD_DIM // 2))
        self.blocks = nn.ModuleList(
            dit.Block(Attention(width), width, sizes.hidden) for _ in range(sizes.blocks)
        )
        self.time = nn.Linear(width, 2 * width)
        self.proj_out = nn.Linear(width, BANDS)

    @classmethod
    def load(cls, weights: Mapping[str, Tensor]) -> DiT:
        tensors = fuse(rename(under(weights, "cfm."), PUBLISHED_NAMES), ("q", "k", "v"), "qkv")
        hidden, width = tensor_in(tensors, "blocks.0.up.weight", -1, -1).shape
        text_hidden, features = tensor_in(tensors, "text_blocks.0.pwconv1.weight", -1, -1).shape
        if width % HEAD_DIM:
            raise LoadError(f"The flow's width, {width}, is not a multiple of {HEAD_DIM}.")
        blocks, text_blocks = (count_layers(tensors, part) for part in ("blocks.", "text_blocks."))
        sizes = Sizes(width, hidden, blocks, features, text_hidden, text_blocks)
        network = load_weights(lambda: cls(sizes), tensors)

        for block in network.blocks:  # A scale is 1 more than its layer's output.
            block.get_parameter("time.bias").view(6, -1)[1::3] += 1
        network.time.bias[:width] += 1
        waves = sinusoids(LONGEST_WINDOW, features)
        network.register_buffer("waves", torch.cat([waves[:, 1::2], waves[:, ::2]], 1))
        network.register_buffer("turns", dit.rotary_table(network.inv_freq, LONGEST_WINDOW))
        del network.inv_freq
        return network

    def condition(self, features: Tensor, tiles: Tiles) -> Tensor:
        """The part that is the same at every step."""
        x = features + self.waves[tiles.places]
        for block in self.text_blocks:
            x = block(x, tiles)
        return x

    def forward(self, given: Tensor, times: Tensor, strides: Tensor, tiles: Tiles) -> Tensor:
        """`given` has the state, the prompt's mel and the condition, side by side.

        Each window has its time, and the length of its steps, in float32.
        """
        time, stride = (dit.time_features(t, TIME_FEATURES).to(given) for t in (times, strides))
        time = F.silu(self.time_mlp(time) + self.stride_mlp(stride))
        x = positions = self.proj(given)
        for conv in self.convs:
            assert isinstance(conv, Conv)
            positions = F.mish(conv.within(positions, tiles))
        x = tiles.masked(x + positions)
        cos, sin = self.turns[:, tiles.places]
        for block in self.blocks:
            assert isinstance(block, dit.Block)
            x = block(x, tiles.spread(block.time(time)).chunk(6, 2), cos, sin, tiles.spans)
        scale, shift = tiles.spread(self.time(time)).chunk(2, 2)
        return self.proj_out(dit.adaptive_norm(x, scale, shift))
