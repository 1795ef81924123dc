"""The whole engine on the Triton kernels, in Triton's interpreter."""

import asyncio
import os
import subprocess
import sys

import pytest
from standins import GuidedModel, TokenModel, hear, run, small_t2s

from stretto.engine import Request
from stretto.engine.device.selftest import self_test
from stretto.kernels import backend


def compare(model):
    settings = [{"temperature": 0}, {"top_p": 0.8}, {"top_k": 0}]
    requests = [
        Request(text="word " * (2 + n), seed=n, min_new_tokens=size, max_new_tokens=size, **fields)
        for n, (fields, size) in enumerate(zip(settings, (2, 5, 3), strict=True))
    ]

    async def scenario(engine):
        twins = [await hear(engine, request) for request in requests]
        with backend.using("triton"):
            return twins, await asyncio.gather(*(hear(engine, request) for request in requests))

    for twin, kernel in zip(*run(model, scenario, max_batch=2), strict=True):
        assert kernel.tolist() == twin.tolist()


def test_the_engine_gives_the_same_tokens_on_kernels_as_on_twins():
    pytest.importorskip("triton")
    # The variable is read when Triton is imported, so this needs a process of its own.
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


if __name__ == "__main__":
    tiny = TokenModel(small_t2s())
    compare(tiny)
    compare(GuidedModel())
    with backend.using("triton"):  # its column wraps
        self_test(tiny, tiny.random_prompt("probe"), lambda function: function)
    assert {"attention", "norm", "sampling"} <= {
        name.rpartition(".")[2].removesuffix("_triton") for name in sys.modules if "_triton" in name
    }
