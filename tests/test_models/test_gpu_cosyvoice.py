"""CosyVoice on a real GPU, with nothing to download."""

import asyncio
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.standins import hear, random_request, run
from support.standins_cosyvoice import noise_cosyvoice

from stretto.engine import LOGIT_TOLERANCES, Request
from stretto.engine.device.forcing import plain_logits, served_logits

pytestmark = pytest.mark.gpu
TINY = ["v2-tiny", "v3-tiny"]
REQUEST = Request(text="Hello there, and welcome.", min_new_tokens=80, max_new_tokens=80)


def together(requests):
    async def scenario(engine):
        heard = await asyncio.gather(*(hear(engine, request) for request in requests))
        health = engine.health()
        assert (health["kernels"], health["graphs"], health["fallback"]) == ("triton", True, None)
        return heard

    return scenario


@pytest.mark.parametrize("name", TINY)
def test_a_crowd_on_the_gpu_hears_what_each_would_alone_on_the_cpu(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    rng = random.Random(0)
    requests = [random_request(rng, "? ", 60) for _ in range(8)]

    async def alone(engine):
        return [await hear(engine, request) for request in requests]

    heard = run(noise_cosyvoice(name, "cuda"), together(requests), max_batch=5)
    for audio, expected in zip(heard, run(noise_cosyvoice(name), alone), strict=True):
        np.testing.assert_allclose(audio, expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", TINY)
def test_sixteen_bits_give_close_logits_and_make_audio(name, dtype):
    model = noise_cosyvoice(name, "cuda", dtype)
    prompt = next(model.prompts(REQUEST))
    found, expected = served_logits(model, [prompt] * 3), plain_logits(model, prompt)
    assert (found - expected).abs().max() <= LOGIT_TOLERANCES[dtype] * expected.std()
    requests = [REQUEST, replace(REQUEST, stream=False)] * 4
    for audio in run(model, together(requests), max_batch=4):
        assert len(audio) == 80 * 960 and audio.std() > 0
