"""The packed convolution's twin, against torch's convolution of whole signals."""

import pytest
import torch
from support.conv_cases import CASES, Case

from stretto.kernels import backend, packed_conv

ODD_CASES = [Case(4, 1, 7, lag=3), Case(3, 5, 2, up=3, lag=1, residual=0, snaked=2, raw=True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("case", CASES + ODD_CASES, ids=str)
def test_chunks_in_a_batch_equal_one_pass_over_each_signal(case, dtype):
    case.assert_whole(case.stream(case.layer(dtype)))


def test_the_twin_reads_no_value_on_the_host():
    def meta(*shape, dtype=torch.bfloat16):
        return torch.empty(shape, dtype=dtype, device="meta")

    activated, raw = backend.twins[packed_conv.NAME](
        meta(12, 16), meta(32, 3, 16), meta(2, 32),
        meta(4, dtype=torch.int64), meta(2, 6, dtype=torch.int64),
        meta(5, 32), meta(12, 32), meta(5, 32), meta(8), 1, 2, 2, 1, 0.1, True,
    )  # fmt: skip
    assert activated.shape == raw.shape == (24, 16)
