"""Runs `test_triton.py` in Triton's interpreter, which needs no GPU.

Triton reads TRITON_INTERPRET as it is imported, so a process that compiles cannot also interpret.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.kernel_cases import INTERPRETING


@pytest.mark.skipif(INTERPRETING, reason="this process runs those tests itself")
@pytest.mark.parametrize("marks", ["not full", pytest.param("full", marks=pytest.mark.full)])
def test_kernels_match_their_twins_in_the_interpreter(marks):
    pytest.importorskip("triton")
    tests = Path(__file__).with_name("test_triton.py")
    # -P keeps the repository root, with its bare `kernels` folder, off the import path.
    child = subprocess.run(
        [sys.executable, "-P", "-m", "pytest", "-q", "--noconftest", "-m", marks, str(tests)],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stdout + child.stderr
