"""A residual addition fused with the norm that follows it, on `[token, width]`.

The arithmetic is float32, so a sum that would overflow 16 bits still gives the right norm.
Results have the dtype of `x`.
"""

import torch
from torch import Tensor

from stretto.kernels import backend


def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """The LayerNorm of `x + residual`, which ends a post-norm block."""
    return _layer_norm_op(x, residual, weight, bias, eps)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The RMSNorm of `x + residual`, and that sum, which is a pre-norm block's next residual."""
    return _rms_norm_op(x, residual, weight, eps)


def _layer_norm_twin(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    summed = x.float() + residual
    return torch.layer_norm(summed, weight.shape, weight.float(), bias.float(), eps).type_as(x)


def _rms_norm_twin(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    summed = (x.float() + residual).contiguous()
    return torch.rms_norm(summed, weight.shape, weight.float(), eps).type_as(x), summed.type_as(x)


_layer_norm_op = backend.define(
    "add_layer_norm(Tensor x, Tensor residual, Tensor weight, Tensor bias, float eps) -> Tensor",
    twin=_layer_norm_twin,
    compiled=lambda x, residual, weight, *rest: torch.layer_norm(
        x + residual, weight.shape, weight, *rest
    ),
    fake=lambda x, *_: x.new_empty(x.shape),
    triton_module="norm_triton",
)
_rms_norm_op = backend.define(
    "add_rms_norm(Tensor x, Tensor residual, Tensor weight, float eps) -> (Tensor, Tensor)",
    twin=_rms_norm_twin,
    fake=lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)),
    triton_module="norm_triton",
)
