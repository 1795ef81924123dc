"""GPT-SoVITS v3 and v4 on the Triton kernels: on a real GPU, or else in the interpreter."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.flow_cases import audio_of, random_segment
from support.graphing import decode
from support.kernel_cases import INTERPRETING, assert_passes_in_the_interpreter
from support.standins import hear, random_request, run, together_on_the_gpu
from support.standins_flow import noise_flow

from stretto.engine import Request
from stretto.kernels import backend

TINY = ["v4_tiny", "v3_tiny"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", TINY)
def test_a_crowd_on_the_gpu_hears_what_each_would_alone_on_the_cpu(name):
    rng = random.Random(0)
    requests = [random_request(rng, "? ", 30, sample_steps=1 + n % 10) for n in range(12)]
    requests[0] = replace(requests[0], text="Hi.", min_new_tokens=200, max_new_tokens=200)

    async def alone(engine):
        return [await hear(engine, request) for request in requests]

    together = run(noise_flow(name, "cuda"), together_on_the_gpu(requests), max_batch=7)
    for audio, solo in zip(together, run(noise_flow(name), alone), strict=True):
        np.testing.assert_allclose(audio, solo, atol=1e-3, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["v4", "v3"])
def test_sixteen_bits_stay_close_and_pass_the_self_test(name):
    narrow = noise_flow(name, "cuda", torch.float16)
    chunks = random_segment(narrow, 0, 0, 40, prompt=300, sample_steps=8)
    expected = audio_of(noise_flow(name, "cuda"), chunks)
    assert np.corrcoef(audio_of(narrow, chunks), expected)[0, 1] > 0.99

    request = Request(text="Hello there.", min_new_tokens=32, max_new_tokens=32, pause=0)
    for audio in run(narrow, together_on_the_gpu([request] * 8), max_batch=8):
        assert len(audio) == round(1.28 * narrow.spec.sample_rate) and audio.std() > 0


if INTERPRETING:

    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    @pytest.mark.parametrize("name", TINY)
    def test_a_batch_on_the_kernels_equals_each_on_the_twins(name):
        model = noise_flow(name)
        pair = [random_segment(model, n, n, 1, prompt=5 + 70 * n, sample_steps=1) for n in (0, 1)]
        with backend.using("triton"):
            found = decode(model.vocoder(2), [chunk for [chunk] in pair])
        for audio, chunks in zip(found, pair, strict=True):
            np.testing.assert_allclose(audio, audio_of(model, chunks), atol=1e-4, rtol=0)

else:

    @pytest.mark.full
    def test_the_kernels_in_the_interpreter():
        assert_passes_in_the_interpreter(__file__, "-m", "not gpu")
