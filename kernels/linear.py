"""A CPU's linear layer: float32 arithmetic, on weights as narrow as they can be kept exactly.

A small batch's step is bound by reading the weights. Most checkpoints have 16 bits, so keeping them
that way halves the reading and changes no value.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels import backend, native

TYPES = (torch.float32, torch.float16, torch.bfloat16)  # in the order of c/product.h


class PackedLinear(nn.Module):
    panels: Tensor
    bias: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        narrowest = next(
            (t for t in TYPES[1:] if all(w.to(t).float().equal(w) for w in weight.split(64))),
            TYPES[0],
        )
        bias = weight.new_zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        self.out_features, fillers = len(weight), -len(weight) % native.PANEL
        self.register_buffer(
            "panels", native.panels(F.pad(weight.to(narrowest), (0, 0, 0, fillers)))
        )
        self.register_buffer("bias", F.pad(bias, (0, fillers)))

    def forward(self, x: Tensor) -> Tensor:
        out = _op(x if x.ndim == 2 else x.reshape(-1, x.shape[-1]), self.panels, self.bias)
        if out.shape[1] > self.out_features:
            out = out[:, : self.out_features].contiguous()
        return out if x.ndim == 2 else out.view(*x.shape[:-1], -1)


def pack_linears(network: nn.Module) -> None:
    """Replace a network's linear layers, if it is in float32 on a CPU that has the kernel."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                weight = child.weight
                if weight.is_cpu and weight.dtype == torch.float32 and native.library():
                    setattr(parent, name, PackedLinear(child))


def _twin(x: Tensor, panels: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, panels.mT.flatten(0, 1).float(), bias)


def _compiled(x: Tensor, panels: Tensor, bias: Tensor) -> Tensor:
    (rows, inputs), outputs = x.shape, bias.shape[0]
    if inputs != panels.shape[1]:
        raise ValueError(f"{inputs} inputs do not fit weights for {panels.shape[1]}")
    out, kind = x.new_empty(rows, outputs), TYPES.index(panels.dtype)
    native.call("packed_linear", rows, inputs, outputs, x.contiguous(), panels, kind, bias, out)
    return out


_op = backend.define(
    "packed_linear(Tensor x, Tensor panels, Tensor bias) -> Tensor",
    twin=_twin,
    fake=lambda x, _, bias: x.new_empty(x.shape[0], bias.shape[0]),
    compiled=_compiled,
)
