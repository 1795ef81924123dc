"""Runs `test_triton.py` in Triton's interpreter, which needs no GPU.

Triton reads TRITON_INTERPRET as it is imported, so a process that compiles cannot also interpret.
"""

from pathlib import Path

import pytest
from support.kernel_cases import INTERPRETING, assert_passes_in_the_interpreter


@pytest.mark.skipif(INTERPRETING, reason="this process runs those tests itself")
@pytest.mark.parametrize("marks", ["not full", pytest.param("full", marks=pytest.mark.full)])
def test_kernels_match_their_twins_in_the_interpreter(marks):
    assert_passes_in_the_interpreter(Path(__file__).with_name("test_triton.py"), "-m", marks)
