"""What CUDA graphs need of every family, checked without a GPU, and the start-up self-test."""

import asyncio
import copy
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from support import SENTENCES
from support.graphing import Ops, Watch, padded, skipped, traced, watched
from support.standins import (
    TokenModel,
    hear,
    noise_sovits,
    noise_starter,
    random_request,
    run,
    small_t2s,
)
from support.standins_cosyvoice import noise_cosyvoice
from support.standins_flow import noise_flow
from support.standins_gepard import noise_gepard, noise_voice
from torch.utils._pytree import tree_map_only

from stretto.engine import Engine, Request, Voice
from stretto.engine.device.batch import MOST_STEP_GRAPHS, ActiveBatch, step_buckets
from stretto.engine.device.cuda_graph import Timer
from stretto.engine.device.vocoding import VocoderRunner
from stretto.engine.plans import Admission
from stretto.kernels import backend, packed_conv
from stretto.kernels.cache import KVCache
from stretto.models.contract import MOST_GRAPHS, Chunk
from stretto.models.gpt_sovits.flow.model import PASS_STEPS

BUILDS = {
    "starter": lambda: noise_starter(width=128),
    "gpt-sovits": noise_sovits,
    "gpt-sovits-v4": noise_flow,
    "gpt-sovits-v3": lambda: noise_flow("v3_tiny"),
    "cosyvoice2": lambda: noise_cosyvoice("v2-tiny"),
    "cosyvoice3": noise_cosyvoice,
    "gepard": noise_gepard,
}
FULL = dict.fromkeys(["gpt-sovits-v4", "gpt-sovits-v3", "cosyvoice2"], pytest.mark.full)
SHORT_PROBE = Request(text="Hi.", min_new_tokens=1, max_new_tokens=1, stream=False, sample_steps=1)


@cache
def built(family):
    return BUILDS[family]()


@pytest.fixture(params=[pytest.param(name, marks=FULL.get(name, ())) for name in BUILDS])
def model(request, monkeypatch):
    monkeypatch.setitem(PASS_STEPS, "cpu", PASS_STEPS["cuda"])
    monkeypatch.setattr("stretto.engine.engine.PROBE", SHORT_PROBE)
    return built(request.param)


def voices(model, count):
    clips = (noise_voice(3 + index / 4).clip for index in range(count * model.spec.clones))
    return [None, *(Voice(clip, "Good day to you.") for clip in clips)]


def test_every_graph_is_recorded_before_serving_and_covers_any_request(model):
    """No network runs, so the lengths can go up to the family's longest."""
    rng, recorded, some = random.Random(0), [], voices(model, 2)
    cap = model.spec.sampling.max_new_tokens

    def request(tokens, speed, stream):
        text = " ".join(rng.sample(SENTENCES, rng.randint(1, 3)))
        return Request(
            text=text, split=False, speed=speed, stream=stream, voice=rng.choice(some),
            min_new_tokens=tokens, max_new_tokens=tokens, cfg_scale=rng.choice([1, 2]),
            sample_steps=1 + tokens % 20,
        )  # fmt: skip

    requests = [request(cap, speed, stream) for speed in (0.25, 4) for stream in (True, False)]
    for _ in range(60):
        speed = rng.choice([1, 2 ** rng.uniform(-2, 2)])
        requests.append(request(round(2 ** rng.uniform(0, 8)), speed, rng.random() < 0.7))

    async def scenario(engine):
        [health] = engine.health()["models"].values()
        assert health["graphs"] == len(recorded) <= MOST_GRAPHS
        heard = await asyncio.gather(*(hear(engine, each) for each in requests))
        assert health["graphs"] == len(recorded)
        return heard

    def recorder(function):
        recorded.append(function)
        return skipped(function)

    heard = run(model, scenario, overlaps=True, recorder=recorder, max_batch=48)
    for each, audio in zip(requests, heard, strict=True):
        prompt = next(model.prompts(each))
        seconds = (len(audio) - prompt.pause_samples) / model.spec.sample_rate
        assert seconds == pytest.approx(each.max_new_tokens * prompt.cadence.token_seconds, abs=0.1)


@pytest.mark.parametrize("rows", [256, 4096])
def test_a_model_has_few_graphs_however_many_rows(model, rows):
    batch = ActiveBatch(model, KVCache(model.spec.cache, 1, model.spec.dtype, "meta"))
    stages = [*batch.stages, *model.vocoder(1).stages]
    others = sum(len(stage.buckets) for stage in stages if stage is not batch.step_stage)
    assert others + len(step_buckets(rows)) <= MOST_GRAPHS


@pytest.mark.parametrize("stream", [True, False])
@torch.inference_mode()
def test_a_plan_takes_the_same_tensor_ops_for_2_requests_as_for_64(model, stream):
    spec, rng, some = model.spec, random.Random(0), voices(model, 2)

    def ops_for(count):
        requests = (
            Request(
                text=text, voice=rng.choice(some), speed=rng.choice([1, 0.8, 1.5]), stream=stream,
                sample_steps=1 + len(text) % 8,
            )
            for text in rng.sample(SENTENCES, count)
        )  # fmt: skip
        prompts = [next(model.prompts(request)) for request in requests]
        incremental = stream and not prompts[0].cadence.whole
        batch = ActiveBatch(model, KVCache(spec.cache, count, spec.dtype, spec.device))
        vocoder = VocoderRunner(model, count)
        batch.capture_graphs(skipped)
        vocoder.capture_graphs(skipped)
        tokens, counts = np.full((200, spec.codes), 3), []

        def chunk(slot, prompt, number):
            start, stop = (
                sum(prompt.cadence.sizes[:number]),
                sum(prompt.cadence.sizes[: number + 1]),
            )
            if not incremental:
                start, stop = 0, 20 + slot % 20
            return Chunk(
                slot, prompt, tokens[:stop], start, stop, number > 0 or not incremental, 0, 0.5
            )

        admissions = [Admission(p, (n,), spec.sampling, n) for n, p in enumerate(prompts)]
        plans = [lambda: batch.prefill(admissions, alone=True), lambda: batch.step(range(count), 8)]
        plans += [
            lambda n=n: vocoder.launch([chunk(*pair, n) for pair in enumerate(prompts)]).read()
            for n in range(1 + incremental)
        ]
        for plan in plans:
            with Ops() as ops:
                plan()
            counts.append(ops.counts)
        return counts

    few, many = ops_for(2), ops_for(64)
    assert few == many
    prefill, *others = (counts["aten.copy_.default"] for counts in few)
    assert prefill == 1 and set(others) == {2}  # the upload, and the read-back


@pytest.mark.parametrize("recorder", [watched, pytest.param(traced, marks=pytest.mark.full)])
def test_requests_together_in_graphs_hear_what_each_does_alone_and_eagerly(model, recorder):
    """`watched` fails on a host sync or a host tensor, and `traced` freezes Python's values."""
    rng, some = random.Random(1), voices(model, 1)
    requests = [
        replace(
            random_request(rng, "", 10, voice=rng.choice(some), sample_steps=[2, 9, 3][index]),
            text=text,
            stream=index != 1,
        )
        for index, text in enumerate(["Good day.", "It is late.", "No."])
    ]

    async def alone(engine):
        return [await hear(engine, request) for request in requests]

    def together(engine):
        return asyncio.gather(*(hear(engine, request) for request in requests))

    graphed = run(model, together, overlaps=True, recorder=recorder, max_batch=3)
    tolerance = 3e-3 if model.spec.family == "cosyvoice" else 1e-3
    for audio, expected in zip(graphed, run(model, alone), strict=True):
        np.testing.assert_allclose(audio, expected, atol=tolerance, rtol=0)


@torch.inference_mode()
def test_no_graph_of_the_decoder_touches_the_host(model):
    """On the meta device tensors have no values, so any read of one raises, even `tolist`."""
    model = copy.copy(model)
    for name, network in vars(model).items():
        if name in ("t2s", "lm", "backbone", "frames", "words"):
            setattr(model, name, copy.deepcopy(network).to("meta"))
    batch = ActiveBatch(model, KVCache(model.spec.cache, 4, model.spec.dtype, "meta"))
    seen = set()
    for stage in batch.stages:
        size = stage.buckets[0]
        inputs = [torch.from_numpy(array).to("meta") for array in stage.blank(size)]
        with Watch("meta") as watch:
            stage.function(size, *inputs)
        seen |= watch.ours
    assert {"prefill_attention", "decode_attention", "sample"} <= seen


@pytest.mark.parametrize(
    ("device", "fault"),
    [
        ("cpu", lambda x: x[0].item()),
        ("cpu", lambda x: x[x > 0]),
        ("cpu", lambda x: x.nonzero()),
        ("cpu", lambda x: x + torch.tensor([1.0])),
        ("meta", lambda x: x[torch.arange(2)]),
    ],
)
def test_the_watch_catches_what_it_is_for(device, fault):
    x = torch.ones(3, device=device)
    with pytest.raises(AssertionError), Watch(device):
        fault(x)


def test_step_buckets_cover_every_size_with_few_fillers():
    for rows in (1, 3, 16, 17, 256, 1000):
        sizes = step_buckets(rows)
        assert sizes == sorted(set(sizes)) and sizes[-1] == rows and len(sizes) <= MOST_STEP_GRAPHS
        assert all(min(s for s in sizes if s >= n) - n < max(16, rows / 15) for n in range(1, rows))


def started(models, recorder=padded, timer=Timer, requests=()):
    """The health of an engine that has started as on CUDA, and its audio for some requests."""

    async def main():
        engine = Engine(models, max_batch=2)
        engine._worker.new_recorder, engine._worker.timer = lambda: recorder, timer
        async with engine:
            return engine.health(), [await hear(engine, request) for request in requests]

    return asyncio.run(main())


def shifted(twin):
    return lambda *args: tree_map_only(torch.Tensor, lambda x: x + 1, twin(*args))


@pytest.mark.parametrize("fault", ["kernel", "graph"])
def test_a_failed_self_test_falls_back_and_says_so(fault, monkeypatch, caplog):
    model, name = TokenModel(small_t2s()), "stretto::add_layer_norm"
    request = Request(text="text", seed=0, max_new_tokens=20)
    expected = run(model, lambda engine: hear(engine, request))
    if fault == "kernel":
        monkeypatch.setitem(backend.twins, name, shifted(backend.twins[name]))
    health, [audio] = started(model, skipped if fault == "graph" else padded, requests=[request])
    assert audio.tolist() == expected.tolist()
    assert (health["kernels"], health["graphs"]) == ("torch", False)
    assert ("add_layer_norm" if fault == "kernel" else "replayed") in health["fallback"]
    assert "SELF-TEST FAILED" in caplog.text


def test_health_tells_the_truth_for_each_model(monkeypatch):
    name = "stretto::add_rms_norm"  # which only Gepard has
    monkeypatch.setitem(backend.twins, name, shifted(backend.twins[name]))
    monkeypatch.setattr("stretto.engine.engine.PROBE", SHORT_PROBE)
    health, _ = started({"bad": built("gepard"), "good": TokenModel(small_t2s())})
    bad, good = health["models"].values()
    assert (bad["kernels"], bad["graphs"]) == ("torch", 0) and name in bad["fallback"]
    assert (good["kernels"], good["fallback"]) == ("triton", None) and good["graphs"] > 0
    assert not health["graphs"] and health["fallback"] == bad["fallback"]


@pytest.mark.full
@pytest.mark.parametrize("family", FULL)
def test_a_flow_passes_the_self_test(family, monkeypatch):
    monkeypatch.setattr("stretto.engine.engine.PROBE", SHORT_PROBE)
    monkeypatch.setattr("stretto.engine.device.selftest.TIMED_CHUNKS", 2)
    health, _ = started(built(family))
    assert health["graphs"] and health["fallback"] is None


@pytest.mark.parametrize(("slower", "kept"), [("triton", "cudnn"), ("cudnn", "triton")])
def test_start_up_keeps_the_faster_convolution(slower, kept, monkeypatch):
    class Rigged(Timer):
        def wait(self):
            twinned = packed_conv.NAME in backend._thread.twinned
            return 2.0 if twinned == (slower == "cudnn") else 1.0

    monkeypatch.setattr("stretto.engine.engine.PROBE", SHORT_PROBE)
    monkeypatch.setattr("stretto.engine.device.selftest.TIMED_CHUNKS", 1)
    health, _ = started(built("starter"), timer=Rigged)
    assert health["models"]["default"]["convolution"] == kept and health["graphs"]
