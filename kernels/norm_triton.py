# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""The Triton side of `norm.py`: one kernel for both norms, one program for each token."""

import triton
import triton.language as tl
from torch import Tensor


def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return _launch(x, residual, weight, bias.contiguous(), None, eps)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    summed = x.new_empty(x.shape)
    return _launch(x, residual, weight, None, summed, eps), summed


def _launch(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    summed: Tensor | None,
    eps: float,
) -> Tensor:
    width = x.shape[-1]
    if residual.shape != x.shape or weight.shape != (width,):
        raise ValueError(f"x {x.shape}, residual {residual.shape} and weight {weight.shape} differ")
    normed = x.new_empty(x.shape)
    block = triton.next_power_of_2(width)
    _add_norm_kernel[(x.numel() // width,)](
        x.contiguous(), residual.contiguous(), weight.contiguous(), bias, normed, summed, eps,
        WIDTH=width, BLOCK=block,
        num_warps=min(max(block // 256, 1), 8), enable_fp_fusion=True,
    )  # fmt: skip
    return normed


@triton.jit
def _add_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, bias_ptr, normed_ptr, summed_ptr, eps,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """LayerNorm if there is a bias, else RMSNorm. A `None` is resolved when compiling."""
    channels = tl.arange(0, BLOCK)
    in_width = channels < WIDTH
    cells = tl.program_id(0).to(tl.int64) * WIDTH + channels

    x = tl.load(x_ptr + cells, in_width, other=0.0).to(tl.float32)
    x += tl.load(residual_ptr + cells, in_width, other=0.0).to(tl.float32)
    if summed_ptr is not None:
        tl.store(summed_ptr + cells, x, in_width)

    if bias_ptr is not None:
        x = tl.where(in_width, x - tl.sum(x, axis=0) / WIDTH, 0.0)
    x *= tl.rsqrt(tl.sum(x * x, axis=0) / WIDTH + eps)
    x *= tl.load(weight_ptr + channels, in_width).to(tl.float32)
    if bias_ptr is not None:
        x += tl.load(bias_ptr + channels, in_width).to(tl.float32)
    tl.store(normed_ptr + cells, x, in_width)
