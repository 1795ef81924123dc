"""Gepard on a real GPU, with nothing to download and no package but torch, triton and numpy."""

import numpy as np
import pytest
import torch
from support.graphing import decode, executor_for
from support.standins import CodesAsAudio, hear, run, together_on_the_gpu
from support.standins_gepard import mixed_requests, noise_gepard, recordings, text_ids

from stretto.engine import Request
from stretto.engine.device.forcing import plain_logits, served_logits
from stretto.models.contract import Chunk
from stretto.models.gepard.codec import dequantize

pytestmark = pytest.mark.gpu
DEVICE = "cuda"


@pytest.mark.parametrize("name", ["tiny", "full"])
def test_graphed_kernels_give_upstreams_greedy_frames(name):
    model, (cases, recorded) = noise_gepard(name, DEVICE), recordings(name)
    values = dequantize(recorded["ref_codes"].to(DEVICE), model.codec.levels)
    voices = {"null": model.null_prefix, "clone": model.cloner.compressor(values).cpu().numpy()}
    cases = [c for c in cases["greedy"] if c["voice"] in voices and c["name"] != "penalty"]
    requests, prepared, prompts = [], {}, model.prompts
    for case in cases:
        options = dict(case["options"])
        frames = options.pop("max_frames")
        request = Request(text=case["name"], temperature=0, max_new_tokens=frames, **options)
        prepared[request.text] = model.prompt(text_ids(case), voices[case["voice"]], request)
        requests.append(request)
    model.prompts = lambda r: iter([prepared[r.text]]) if r.text in prepared else prompts(r)
    model.vocoder = lambda *_: CodesAsAudio()
    for case, codes in zip(
        cases, run(model, together_on_the_gpu(requests), max_batch=8), strict=True
    ):
        assert codes.reshape(-1, 32).tolist() == recorded[f"greedy_{case['name']}_frames"].tolist()


def test_a_crowd_on_the_gpu_hears_what_each_would_alone_on_the_cpu():
    requests = mixed_requests(24, longest=40, speeds=(1,))  # a stretch would need PyAV

    async def alone(engine):
        return [await hear(engine, request) for request in requests]

    model = noise_gepard("tiny", DEVICE)
    expected = run(noise_gepard(), alone)
    for audio, solo in zip(
        run(model, together_on_the_gpu(requests), max_batch=7), expected, strict=True
    ):
        np.testing.assert_allclose(audio, solo, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.05), (torch.bfloat16, 0.4)])
def test_sixteen_bits_stay_close_and_pass_the_self_test(dtype, tolerance):
    model, (_, recorded) = noise_gepard("full", DEVICE, dtype), recordings("full")
    request = Request(text="Hello there.", min_new_tokens=30, max_new_tokens=30)
    prompt = next(model.prompts(request))
    plain = plain_logits(model, prompt)
    assert (served_logits(model, [prompt]) - plain).abs().max() <= tolerance * plain.std()

    whole = Chunk(0, prompt, recorded["decode_codes"].numpy(), 0, 30, True, 0, 0)
    vocoder, expected = model.vocoder(1), recorded["decode_audio"]
    [audio] = decode(vocoder, [whole], executor_for(vocoder, device=model.spec.device))
    assert np.std(audio - expected.numpy()) < 0.01 * expected.std()  # 40 dB

    for audio in run(model, together_on_the_gpu([request] * 20), max_batch=32):
        assert len(audio) == 30 * 1024 and audio.std() > 0
