"""Turns a VITS checkpoint's tensors into those of `Vits`, folding its linear steps together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.models.checkpoints.weights import fold_weight_norm, tensor_in, under
from stretto.models.errors import LoadError
from stretto.models.layers.packed_conv import from_transposed

if TYPE_CHECKING:
    from stretto.models.layers.vits import VitsConfig

Layers = Iterator[tuple[str, Tensor, Tensor]]  # our name, weight and bias


def aligned(width: int) -> int:
    """The width with the silent channels that the convolution's kernels need."""
    return width + -width % 16


def convert(config: VitsConfig, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Errors name a tensor as the checkpoint does."""
    checkpoint = Checkpoint(fold_weight_norm(under(weights, "flow.", "dec.")))
    layers = chain(_flow(config, checkpoint), _generator(config, checkpoint, "dec."))
    return checkpoint.tensors(layers)


def convert_generator(config: VitsConfig, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For a file that holds a `Generator` alone, without weight norm."""
    checkpoint = Checkpoint(dict(weights))
    return checkpoint.tensors(_generator(config, checkpoint, ""))


class Checkpoint:
    """Tensors that are each taken once, by name and shape."""

    def __init__(self, unread: dict[str, Tensor]) -> None:
        self.unread = unread

    def finish(self) -> None:
        if self.unread:
            raise LoadError(f"The checkpoint has an unexpected tensor, {min(self.unread)}.")

    def tensors(self, layers: Layers) -> dict[str, Tensor]:
        """Those of `layers`, which must take all of the checkpoint's."""
        tensors: dict[str, Tensor] = {}
        for name, weight, bias in layers:
            tensors |= {f"{name}.weight": weight.contiguous(), f"{name}.bias": bias}
        self.finish()
        return tensors

    def take(self, name: str, *shape: int) -> Tensor:
        tensor = tensor_in(self.unread, name, *shape)
        del self.unread[name]
        return tensor.float()

    def conv(self, name: str, inputs: int, outputs: int, taps: int) -> tuple[Tensor, Tensor]:
        """The weight, as [outputs, taps, inputs], and the bias."""
        weight = self.take(f"{name}.weight", outputs, inputs, taps)
        return weight.mT, self.take(f"{name}.bias", outputs)

    def linear(self, name: str, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
        weight, bias = self.conv(name, inputs, outputs, 1)
        return weight[:, 0], bias


def _flow(config: VitsConfig, checkpoint: Checkpoint) -> Layers:
    hidden, half, layers = config.hidden, config.channels // 2, config.wavenet_layers
    flip = torch.eye(config.channels).flip(0)
    conds, gate_biases = [], []
    for index in range(config.couplings):
        # The checkpoint has the forward order, with a flip after each coupling.
        ours, theirs = f"flow.couplings.{index}", f"flow.flows.{2 * (config.couplings - 1 - index)}"
        weight, bias = checkpoint.linear(f"{theirs}.pre", half, hidden)
        weight = torch.cat([weight @ flip[:half], flip])
        yield f"{ours}.pre", weight[:, None], F.pad(bias, (0, config.channels))

        # `post` is linear, so each layer's skip output can go through it alone.
        post, post_bias = checkpoint.linear(f"{theirs}.post", hidden, half)
        for layer in range(layers):
            name = f"{theirs}.enc.in_layers.{layer}"
            weight, bias = checkpoint.conv(name, hidden, 2 * hidden, config.wavenet_taps)
            gate_biases.append(bias)
            yield f"{ours}.gates.{layer}", weight, bias

            last = layer + 1 == layers  # it has only a skip output
            name = f"{theirs}.enc.res_skip_layers.{layer}"
            weight, bias = checkpoint.linear(name, hidden, hidden if last else 2 * hidden)
            spread = torch.block_diag(torch.eye(hidden), F.pad(-post, (0, 0, half, 0)))
            spread = spread[:, -len(weight) :]  # [residual | skip] -> [hidden | latent]
            weight, bias = spread @ weight, spread @ bias
            if last:
                bias[-half:] -= post_bias
            yield f"{ours}.mixes.{layer}", weight[:, None], bias
        if config.speaker:
            name = f"{theirs}.enc.cond_layer"
            conds.append(checkpoint.linear(name, config.speaker, 2 * hidden * layers))
    if conds:
        weight, bias = map(torch.cat, zip(*conds, strict=True))
        yield "flow.cond", weight, bias + torch.cat(gate_biases)


def _generator(config: VitsConfig, checkpoint: Checkpoint, dec: str) -> Layers:
    width, blocks = config.width, len(config.block_kernels)
    weight, pre_bias = checkpoint.conv(f"{dec}conv_pre", config.channels, width, config.edge_taps)
    yield "pre", widened(weight, 0, 2), widened(pre_bias, 0)
    if config.speaker:
        weight, bias = checkpoint.linear(f"{dec}cond", config.speaker, width)
        yield "cond", widened(weight, 0), widened(bias + pre_bias, 0)

    summed = 1  # blocks in the next convolution's input, of which it wants the mean
    for index, (rate, kernel) in enumerate(zip(config.rates, config.upsample_kernels, strict=True)):
        weight = checkpoint.take(f"{dec}ups.{index}.weight", width, width // 2, kernel) / summed
        width, summed = width // 2, blocks
        bias = checkpoint.take(f"{dec}ups.{index}.bias", width)
        weight, bias = from_transposed(widened(weight, 0, 1), widened(bias, 0), rate)
        yield f"upsamples.{index}.up", weight, bias

        kinds = {"inner": "convs1", "outer": "convs2"} if config.paired else {"outer": "convs"}
        for block, taps in enumerate(config.block_kernels):
            ours = f"upsamples.{index}.blocks.{block}"
            theirs = f"{dec}resblocks.{index * blocks + block}"
            for unit in range(len(config.block_dilations[block])):
                for kind, name in kinds.items():
                    weight, bias = checkpoint.conv(f"{theirs}.{name}.{unit}", width, width, taps)
                    yield f"{ours}.{kind}.{unit}", widened(weight, 0, 2), widened(bias, 0)

    weight = checkpoint.take(f"{dec}conv_post.weight", 1, width, config.edge_taps).mT / summed
    bias = checkpoint.take(f"{dec}conv_post.bias", 1) if config.last_bias else torch.zeros(1)
    yield "post", widened(weight, 0, 2), widened(bias, 0)


def widened(tensor: Tensor, *axes: int) -> Tensor:
    """With silent channels along these axes."""
    shape = [aligned(size) if axis in axes else size for axis, size in enumerate(tensor.shape)]
    wide = tensor.new_zeros(shape)
    wide[tuple(map(slice, tensor.shape))] = tensor
    return wide
