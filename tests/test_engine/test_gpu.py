"""The engine on a real GPU. Like everything in `make gpu-check`, it needs no download."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from support.standins import (
    REFERENCE,
    TokenModel,
    hear,
    noise_sovits,
    noise_starter,
    published_t2s,
    random_request,
    run,
    t2s_prompt,
    together_on_the_gpu,
)

from stretto.engine import Request
from stretto.models.gpt_sovits.model import CHUNK_TOKENS

pytestmark = pytest.mark.gpu
BUILDS = [noise_starter, partial(noise_sovits, "tiny")]


@pytest.mark.parametrize("name", ["tiny", "v2"])
def test_graphed_kernels_give_upstreams_greedy_tokens(name):
    recorded = np.load(REFERENCE / f"recorded/t2s_{name}.npz")
    bert = torch.from_numpy(recorded["bert"]).float().T
    prompts = {
        "prompt": t2s_prompt(recorded["prompt_phone_ids"], recorded["prompt_tokens"], bert),
        "no_prompt": t2s_prompt(recorded["no_prompt_phone_ids"], (), bert),
    }
    requests = [Request(text=mode, top_k=1) for mode in prompts]
    heard = run(
        TokenModel(published_t2s(name).cuda(), prompts), together_on_the_gpu(requests), max_batch=8
    )
    for mode, tokens in zip(prompts, heard, strict=True):
        assert tokens.tolist() == recorded[f"{mode}_greedy"].tolist()


@pytest.mark.parametrize("build", BUILDS)
def test_a_crowd_on_the_gpu_hears_what_each_would_alone_on_the_cpu(build, monkeypatch):
    monkeypatch.setitem(CHUNK_TOKENS, "cpu", CHUNK_TOKENS["cuda"])
    rng = random.Random(0)
    requests = [random_request(rng, "? ", 60) for _ in range(24)]

    async def alone(engine):
        return [await hear(engine, request) for request in requests]

    heard = run(build("cuda"), together_on_the_gpu(requests), max_batch=7)
    for audio, expected in zip(heard, run(build("cpu"), alone), strict=True):
        np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("build", BUILDS)
def test_sixteen_bits_pass_the_self_test_and_make_audio(build, dtype):
    requests = [Request(text="Hello there.", min_new_tokens=80, max_new_tokens=80)] * 20
    for audio in run(build("cuda", dtype), together_on_the_gpu(requests), max_batch=32):
        assert len(audio) > 80 * 512 and audio.std() > 0
