"""Upstream's `wns1`: a WaveNet that turns the upsampled prior into the flow's features."""

from __future__ import annotations

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.weights import (
    count_layers,
    fold_weight_norm,
    in_conv_layout,
    load_weights,
    tensor_in,
    under,
)
from stretto.models.layers.packed_conv import PackedConv
from stretto.models.layers.packing import Layout

BRIDGE_SLOPE = 0.01
PUBLISHED_NAMES = {
    "pre.": "wns1.pre.",
    "proj.": "wns1.proj.",
    "gates.": "wns1.enc.in_layers.",
    "mixes.": "wns1.enc.res_skip_layers.",
    "cond.": "wns1.enc.cond_layer.",
}


class FeatureEncoder(nn.Module):
    def __init__(self, width: int, timbre_width: int, layers: int, taps: int) -> None:
        super().__init__()
        self.width, self.reach = width, layers * (taps // 2)  # frames on each side
        self.pre, self.proj = nn.Linear(width, width), nn.Linear(width, width)
        self.cond = nn.Linear(timbre_width, 2 * width * layers)
        self.gates = nn.ModuleList(
            PackedConv(width, 2 * width, taps, ahead=taps // 2) for _ in range(layers)
        )
        # Each gives a residual and a skip output, and the last only a skip output.
        self.mixes = nn.ModuleList(
            nn.Linear(width, width * (2 if layer + 1 < layers else 1)) for layer in range(layers)
        )

    @classmethod
    def load(cls, weights: Mapping[str, Tensor]) -> FeatureEncoder:
        tensors = in_conv_layout(fold_weight_norm(under(weights, "wns1.")))
        _, taps, width = tensor_in(tensors, "wns1.enc.in_layers.0.weight", -1, -1, -1).shape
        _, timbre_width = tensor_in(tensors, "wns1.enc.cond_layer.weight", -1, -1).shape
        layers = count_layers(tensors, "wns1.enc.in_layers.")
        return load_weights(
            lambda: cls(width, timbre_width, layers, taps), tensors, PUBLISHED_NAMES
        )

    def forward(self, bridged: Tensor, layout: Layout, timbres: Tensor) -> Tensor:
        """[frames, width] to the same. `timbres` has a row for each sequence."""
        width, x = self.width, self.pre(F.leaky_relu(bridged, BRIDGE_SLOPE))
        skips, conds = x.new_zeros(x.shape), self.cond(timbres).split(2 * width, 1)
        for gate, mix, cond in zip(self.gates, self.mixes, conds, strict=True):
            halves = gate(x, layout, bias=cond + gate.bias)
            halves[:, :width].tanh_()
            mixed = mix(F.glu(halves))
            skips += mixed[:, -width:]
            x += mixed[:, :width]
        return self.proj(skips)
