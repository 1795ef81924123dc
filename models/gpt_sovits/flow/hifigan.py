"""v4's vocoder, which is v2's generator on a mel."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.checkpoints.weights import fold_weight_norm, load_weights, tensor_in
from stretto.models.errors import blaming
from stretto.models.gpt_sovits.flow.formats import BANDS
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.layers.packing import Layout, Packing
from stretto.models.layers.vits import Generator, VitsConfig
from stretto.models.layers.vits_weights import aligned, convert_generator

# The file has no config, and these leave no mark on its tensors.
RATES, DILATIONS = (10, 6, 2, 2, 2), ((1, 3, 5),) * 3


class HifiGan(Generator):
    """A `MelVocoder`."""

    def __init__(self, config: VitsConfig) -> None:
        super().__init__(config)
        self.reach = self.spare = self.lookahead

    @classmethod
    def load(cls, path: Path, device: torch.device, dtype: torch.dtype) -> HifiGan:
        with blaming(path):
            weights = fold_weight_norm(check_tensors(read_torch(path)))

            def shape(conv: str) -> torch.Size:
                return tensor_in(weights, f"{conv}.weight", -1, -1, -1).shape

            config = VitsConfig(
                width=shape("conv_pre")[0],
                rates=RATES,
                upsample_kernels=tuple(shape(f"ups.{i}")[2] for i in range(len(RATES))),
                block_kernels=tuple(
                    shape(f"resblocks.{i}.convs1.0")[2] for i in range(len(DILATIONS))
                ),
                block_dilations=DILATIONS,
                paired=True,
                channels=BANDS,
                last_bias=True,
            )
            network = load_weights(lambda: cls(config), convert_generator(config, weights))
        tile_convolutions(network.to(device, dtype))
        return network

    def vocode(self, mel: Tensor, lengths: Tensor) -> Tensor:
        packing = Packing.of((lengths + self.spare) * (lengths > 0), len(mel))
        # Each signal starts from the zeros of row 0, and nothing reads the row that it writes.
        zero, own = torch.zeros_like(lengths), torch.arange(1, 1 + len(lengths), device=mel.device)
        tails = mel.new_zeros(1 + len(lengths), self.tail_size)
        layout = Layout.streamed(packing, torch.stack([zero, lengths, zero, own], 1), tails)
        return self(F.pad(mel, (0, aligned(BANDS) - BANDS)), layout)
