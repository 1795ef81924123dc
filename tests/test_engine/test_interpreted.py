"""The whole engine on the Triton kernels, in Triton's interpreter."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from support.graphing import padded
from support.standins import GuidedModel, TokenModel, hear, run, small_t2s, use_graphs

from stretto.engine import Engine, Request
from stretto.engine.device.selftest import self_test
from stretto.kernels import backend

SENTENCE = "The train leaves from the second platform."
INTERPRETER = threading.Lock()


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


def check_tokens():
    compare(TokenModel(small_t2s()))
    assert {"attention", "norm", "sampling"} <= kernels_used()


def check_guidance_and_start_up():
    compare(GuidedModel())
    with backend.using("triton"):  # its column wraps
        self_test(TokenModel(small_t2s()), lambda: padded)
    assert {"attention", "norm", "sampling"} <= kernels_used()


def speak(path):
    """Over HTTP, on the GPU's path: kernels, buckets and two threads."""
    from support.serving import serving

    from stretto.engine import core, engine

    served = Engine("starter")
    if not torch.cuda.is_available():
        engine.PROBE, core.HUNG_SECONDS = Request(text="Hi.", max_new_tokens=1), 1000
        served._worker.asynchronous = True
        use_graphs(served, interpreted)
    with serving(served) as server, backend.using("triton"):
        server.client.timeout = 1000
        reply = server.speak(SENTENCE, response_format="wav", stream=True, seed=0)
        assert served.health()["graphs"]
    Path(path).write_bytes(reply.raise_for_status().content)
    assert kernels_used() == {"attention", "norm", "sampling", "packed_conv"}


def interpreted(function):
    """The interpreter keeps its place in globals, so the two threads take turns."""

    def replay():
        with INTERPRETER:
            function()

    return replay


def kernels_used():
    modules = (name for name in sys.modules if name.startswith("stretto.kernels."))
    found = {name.split(".")[2].removesuffix("_triton") for name in modules if "_triton" in name}
    return found - {"target"}  # which holds no kernel


def in_a_process(*arguments, interpret=True):
    """The variable is read when Triton is imported."""
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    subprocess.run([sys.executable, __file__, *arguments], env=environment, check=True)


@pytest.mark.parametrize(
    "check", ["check_tokens", pytest.param("check_guidance_and_start_up", marks=pytest.mark.full)]
)
def test_the_engine_gives_the_same_tokens_on_kernels_as_on_twins(check):
    in_a_process(check)


@pytest.mark.full
def test_whisper_hears_a_sentence_that_the_starter_spoke_on_the_kernels(tmp_path):
    from support.listening import misheard
    from support.serving import decode

    in_a_process("speak", path := tmp_path / "speech.wav", interpret=not torch.cuda.is_available())
    assert misheard([SENTENCE], [decode(path.read_bytes())]) == 0


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
