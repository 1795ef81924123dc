"""The packed convolution's twin, against torch's convolution of whole signals."""

import pytest
import torch
from conv_cases import CASES, Case

ODD_CASES = [Case(4, 1, 7, lag=3), Case(3, 5, 2, up=3, lag=1, residual=0, snaked=2, raw=True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("case", CASES + ODD_CASES, ids=str)
def test_chunks_in_a_batch_equal_one_pass_over_each_signal(case, dtype):
    case.assert_whole(case.stream(case.layer(dtype)))
