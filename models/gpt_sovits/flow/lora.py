"""A LoRA fine-tune's flow. Its updates are never merged, so every fine-tune shares the base."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import under
from stretto.models.gpt_sovits.checkpoint import LORA_PREFIX
from stretto.models.gpt_sovits.flow.dit import HEAD_DIM, DiT
from stretto.models.gpt_sovits.flow.formats import LONGEST_WINDOW
from stretto.models.layers.dit import Block, rotary_table
from stretto.models.layers.vits_weights import Checkpoint


class Adapted(nn.Module):
    """`base`, as if `up @ down` were added to its weight."""

    down: Tensor
    up: Tensor

    def __init__(self, base: nn.Module, down: Tensor, up: Tensor) -> None:
        super().__init__()
        self.base = base
        self.register_buffer("down", down)
        self.register_buffer("up", up)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.base(x)
        y.view(-1, len(self.up)).addmm_(F.linear(x, self.down).flatten(0, -2), self.up.T)
        return y


def adapt(base: DiT, weights: Mapping[str, Tensor]) -> DiT:
    """A network that holds the base's own tensors, and a LoRA file's updates beside them."""
    checkpoint, width, like = Checkpoint(under(weights, "cfm.")), base.sizes.width, base.waves

    def adapted(layer: nn.Module, names: Sequence[str]) -> Adapted:
        """`names` are the published layers that were fused into `layer`."""
        downs = [checkpoint.take(f"{name}.lora_A.default.weight", -1, width) for name in names]
        ups = [
            checkpoint.take(f"{name}.lora_B.default.weight", width, len(down))
            for name, down in zip(names, downs, strict=True)
        ]
        return Adapted(layer, torch.cat(downs).to(like), torch.block_diag(*ups).to(like))

    network = copy.deepcopy(base, {id(t): t for t in (*base.parameters(), *base.buffers())})
    for index, block in enumerate(network.blocks):
        assert isinstance(block, Block)
        attention, stem = block.attention, f"{LORA_PREFIX}transformer_blocks.{index}.attn.to_"
        attention.qkv = adapted(attention.qkv, [stem + part for part in "qkv"])
        attention.out = adapted(attention.out, [stem + "out.0"])
    if (name := f"{LORA_PREFIX}rotary_embed.inv_freq") in weights:
        network.turns = rotary_table(checkpoint.take(name, HEAD_DIM // 2), LONGEST_WINDOW).to(like)
    checkpoint.finish()
    return network
