"""A CPU's linear layer, with float16 weights and float32 arithmetic.

A small batch's step is bound by reading the weights. Checkpoints are float16, so keeping them that
way halves the reading and changes no value.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels import backend, native


class HalfLinear(nn.Module):
    panels: Tensor
    bias: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("panels", native.panels(linear.weight.half()))
        self.register_buffer("bias", linear.bias.detach().contiguous())

    def forward(self, x: Tensor) -> Tensor:
        """`x` is [rows, inputs]."""
        return _op(x, self.panels, self.bias)


def halve_linears(network: nn.Module) -> None:
    """Replace each float32 linear layer on a CPU that loses nothing by it."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and _is_halvable(child) and native.library():
                setattr(parent, name, HalfLinear(child))


def _is_halvable(linear: nn.Linear) -> bool:
    weight = linear.weight
    fits = linear.bias is not None and len(weight) % native.PANEL == 0
    on_cpu = weight.is_cpu and weight.dtype == torch.float32
    return fits and on_cpu and torch.equal(weight.half().float(), weight)


def _twin(x: Tensor, panels: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, panels.mT.flatten(0, 1).float(), bias)


def _compiled(x: Tensor, panels: Tensor, bias: Tensor) -> Tensor:
    (rows, inputs), outputs = x.shape, bias.shape[0]
    if inputs != panels.shape[1]:
        raise ValueError(f"{inputs} inputs do not fit weights for {panels.shape[1]}")
    out = x.new_empty(rows, outputs)
    native.call("half_linear", rows, inputs, outputs, x.contiguous(), panels, bias, out)
    return out


_op = backend.define(
    "half_linear(Tensor x, Tensor panels, Tensor bias) -> Tensor",
    twin=_twin,
    fake=lambda x, _, bias: x.new_empty(x.shape[0], bias.shape[0]),
    compiled=_compiled,
)
