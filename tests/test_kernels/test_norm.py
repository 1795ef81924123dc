"""The norm twins, against their formulas in float64."""

import pytest
import torch
from support.kernel_cases import DTYPES, assert_close, assert_identical, randn

from stretto.kernels.norm import add_layer_norm, add_rms_norm

EPS = 1e-2  # large enough to matter


def unit_rms(x):
    return x / (x.square().mean(-1, keepdim=True) + EPS).sqrt()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("mean", [1, 40_000], ids=["small", "sum overflows float16"])
def test_norms_match_their_formulas(mean, dtype):
    x, residual = (mean * (1 + randn(2, 5, 96) / 8)).to(dtype)
    weight, bias = randn(2, 96, seed=1).to(dtype)
    total = x.double() + residual.double()

    expected = unit_rms(total - total.mean(-1, keepdim=True)) * weight + bias
    assert_close(add_layer_norm(x, residual, weight, bias, EPS), expected.to(dtype))

    normed, summed = add_rms_norm(x, residual, weight, EPS)
    assert_close(normed, (unit_rms(total) * weight).to(dtype))
    assert_identical(summed, x + residual)


def test_weights_may_be_wider_than_activations():
    x, weight = randn(3, 64).bfloat16(), 1 + randn(64, seed=1) / 100
    normed, _ = add_rms_norm(x, x, weight, EPS)
    assert_close(normed, (unit_rms(2 * x.double()) * weight).to(torch.bfloat16))
