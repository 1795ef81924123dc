"""v3's vocoder, BigVGAN: HiFi-GAN's shape, with `Snake` as its activation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.config import list_in, read_json, require, size_in, sizes_in
from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.checkpoints.weights import fold_weight_norm, load_weights
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits.flow.formats import BANDS, FORMATS
from stretto.models.gpt_sovits.flow.snake import UP_REACH, Ends, Snake, snake_tensors
from stretto.models.layers.packed_conv import PackedConv, from_transposed, tile_convolutions
from stretto.models.layers.packing import Layout, Packing
from stretto.models.layers.vits import VitsConfig
from stretto.models.layers.vits_weights import Checkpoint, aligned, widened


class ResidualBlock(nn.Module):
    def __init__(self, width: int, rate: int, taps: int, dilations: Sequence[int]) -> None:
        super().__init__()
        spacings = [spacing for dilation in dilations for spacing in (dilation, 1)]
        self.snakes = nn.ModuleList(Snake(width, rate) for _ in spacings)
        self.convs = nn.ModuleList(
            PackedConv(width, width, taps, each, ahead=taps // 2 * each) for each in spacings
        )
        self.reach = sum(taps // 2 * each + 2 * UP_REACH for each in spacings)  # in positions

    def forward(self, x: Tensor, layout: Layout, ends: tuple[Ends, Ends]) -> Tensor:
        for index in range(0, len(self.convs), 2):
            inner = self.convs[index](self.snakes[index](x, ends), layout)
            x = self.convs[index + 1](self.snakes[index + 1](inner, ends), layout, residual=x)
        return x


class UpsampleBlock(nn.Module):
    """Upsamples, then takes the mean of parallel residual blocks."""

    def __init__(self, config: VitsConfig, index: int) -> None:
        super().__init__()
        inputs, width = aligned(config.width >> index), aligned(config.width >> (index + 1))
        factor, self.rate = config.rates[index], math.prod(config.rates[: index + 1])
        self.up = PackedConv(inputs, width, 3, up=factor, ahead=1)
        shapes = zip(config.block_kernels, config.block_dilations, strict=True)
        blocks = [ResidualBlock(width, self.rate, taps, each) for taps, each in shapes]
        self.blocks = nn.ModuleList(blocks)
        self.reach = (factor + max(block.reach for block in blocks)) / self.rate  # in frames

    def forward(
        self, x: Tensor, layout: Layout, firsts: Tensor, lengths: Tensor
    ) -> tuple[Tensor, tuple[Ends, Ends]]:
        x, snake = self.up(x, layout), self.get_submodule("blocks.0.snakes.0")
        assert isinstance(snake, Snake)
        ends = snake.ends(self.rate * firsts, self.rate * lengths)
        first, *others = self.blocks
        total = first(x, layout, ends)
        for block in others:
            total += block(x, layout, ends)
        return total.div_(len(self.blocks)), ends


class BigVgan(nn.Module):
    """A `MelVocoder`."""

    lag, spare = 0, 2

    def __init__(self, config: VitsConfig) -> None:
        super().__init__()
        taps, self.hop = config.edge_taps, math.prod(config.rates)
        self.pre = PackedConv(aligned(BANDS), aligned(config.width), taps, ahead=taps // 2)
        blocks = [UpsampleBlock(config, index) for index in range(len(config.rates))]
        self.upsamples = nn.ModuleList(blocks)
        last_width = aligned(config.width >> len(config.rates))
        self.snake = Snake(last_width, self.hop)
        self.post = PackedConv(last_width, aligned(1), taps, ahead=taps // 2)
        last_reach = (2 * UP_REACH + taps // 2) / self.hop
        self.reach = math.ceil(taps // 2 + sum(block.reach for block in blocks) + last_reach)

    @classmethod
    def load(cls, folder: Path, device: torch.device, dtype: torch.dtype) -> BigVgan:
        with blaming(path := folder / "config.json"):
            config = _config(path)
        with blaming(path := folder / "bigvgan_generator.pt"):
            contents = read_torch(path)
            weights = contents.get("generator") if isinstance(contents, dict) else None
            checkpoint = Checkpoint(fold_weight_norm(check_tensors(weights)))
            tensors = {
                f"{layer}.{name}": tensor
                for layer, own in _layers(config, checkpoint)
                for name, tensor in own.items()
            }
            checkpoint.finish()
            network = load_weights(lambda: cls(config), tensors)
        tile_convolutions(network.to(device, dtype))
        return network

    def vocode(self, mel: Tensor, lengths: Tensor) -> Tensor:
        # The spare frames are signals of their own, so that no convolution of another sees them.
        packing = Packing.of(
            torch.stack([lengths, self.spare * (lengths > 0)], 1).ravel(), len(mel)
        )
        layout = Layout.whole(packing)
        x = self.pre(F.pad(mel, (0, aligned(BANDS) - BANDS)), layout)
        for block in self.upsamples:
            x, ends = block(x, layout, packing.firsts[::2], lengths)
        samples = self.post(self.snake(x, ends), layout)[:, 0]
        return samples.float().clamp(-1, 1).view(-1, self.hop)


def _config(path: Path) -> VitsConfig:
    fields, wanted = read_json(path), FORMATS["v3"]
    require(
        fields, resblock="1", activation="snakebeta", snake_logscale=True, use_tanh_at_final=False,
        num_mels=BANDS, sampling_rate=wanted.sample_rate,
    )  # fmt: skip
    rates, key = sizes_in(fields, "upsample_rates", least=2), "resblock_dilation_sizes"
    if math.prod(rates) != wanted.hop or rates[0] <= UP_REACH:
        raise LoadError(
            f"The upsample_rates must start at 4 or more, and multiply to {wanted.hop}."
        )
    kernels = sizes_in(fields, "resblock_kernel_sizes")
    dilations = tuple(sizes_in({key: chain}, key) for chain in list_in(fields, key))
    if len(kernels) != len(dilations):
        raise LoadError(f"The config's {key} and resblock_kernel_sizes differ in length.")
    width, doubled = size_in(fields, "upsample_initial_channel"), tuple(2 * each for each in rates)
    return VitsConfig(width, rates, doubled, kernels, dilations, paired=True, channels=BANDS)


def _layers(config: VitsConfig, checkpoint: Checkpoint) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Our name for each layer, and its parameters."""

    def conv(weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        return {"weight": widened(weight, 0, 2), "bias": widened(bias, 0)}

    width, rate, blocks = config.width, 1, len(config.block_kernels)
    yield "pre", conv(*checkpoint.conv("conv_pre", BANDS, width, config.edge_taps))
    for index, factor in enumerate(config.rates):
        weight = checkpoint.take(f"ups.{index}.0.weight", width, width // 2, 2 * factor)
        ours, width, rate = f"upsamples.{index}", width // 2, rate * factor
        bias = widened(checkpoint.take(f"ups.{index}.0.bias", width), 0)
        # With these zeros it trims one whole input from its start, which is to look one ahead.
        weight = F.pad(widened(weight, 0, 1), (factor // 2, 0))
        yield f"{ours}.up", conv(*from_transposed(weight, bias, factor))
        for block, taps in enumerate(config.block_kernels):
            theirs = f"resblocks.{index * blocks + block}"
            for unit in range(2 * len(config.block_dilations[block])):
                name = f"{theirs}.convs{1 + unit % 2}.{unit // 2}"
                published = checkpoint.conv(name, width, width, taps)
                yield f"{ours}.blocks.{block}.convs.{unit}", conv(*published)
                snake = snake_tensors(checkpoint, f"{theirs}.activations.{unit}", width, rate)
                yield f"{ours}.blocks.{block}.snakes.{unit}", snake
    yield "snake", snake_tensors(checkpoint, "activation_post", width, rate)
    weight = checkpoint.take("conv_post.weight", 1, width, config.edge_taps)
    yield "post", conv(weight.mT, torch.zeros(1))
