"""Compiles Triton kernels for real GPUs without one."""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

# A block's limit. Of the later cards, sm_86 and sm_89 have the least.
SHARED_MEMORY_KB = {75: 64, 80: 99, 90: 99}


def compile_for(architecture, monkeypatch):
    """Makes a launch compile for this architecture and stop there. Lists the kernels launched."""
    kernels = []

    def compile_only(function, grid):
        return lambda *args, **kwargs: kernels.append(
            function.run(*args, grid=grid, warmup=True, **kwargs)
        )

    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        get_current_device=lambda: f"sm_{architecture}",  # only a key to Triton's caches
        get_current_stream=lambda device: None,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    return kernels


def assert_fit(kernels, tmp_path, tf32=False):
    for kernel in kernels:
        cubin = tmp_path / f"{kernel.name}.cubin"
        cubin.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True
        )
        assert re.findall(r"(?:STACK|LOCAL):(\d+)", usage) == ["0", "0"], f"spills: {usage}"
        assert kernel.metadata.shared <= 1024 * SHARED_MEMORY_KB[kernel.metadata.target.arch]
        # TF32 would lose precision unseen, and a stray float64 is very slow on most cards.
        found = set(re.findall(r"\.(tf32|f64)\b", kernel.asm["ptx"]))
        assert found == ({"tf32"} if tf32 else set()), kernel.name


def meta(*shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device="meta")
