"""CosyVoice in the engine: its sampler, its step, many callers, and text that is still coming."""

import asyncio
import copy
import gc
import random
from functools import cache

import numpy as np
import pytest
import torch
from support.graphing import Ops, decode, executor_for, padded, skipped, traced, watched
from support.peaks import Peak
from support.standins import CodesAsAudio, hear, noise_sovits, random_request, run, watch_plans
from support.standins_cosyvoice import noise_cosyvoice

from stretto.engine import Request, Voice
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.forcing import plain_logits, served_logits
from stretto.engine.device.selftest import self_test
from stretto.engine.plans import Admission, Prefill, Step
from stretto.kernels import backend
from stretto.kernels.cache import KVCache
from stretto.models.contract import MOST_VOCODER_GRAPHS, Chunk, Chunks, Draw
from stretto.models.cosyvoice.llm import SPEECH_TOKENS, WINDOW, sample_aware_of_repeats
from stretto.models.program import Program
from stretto.models.voice import Clip

CLIP = Clip(np.zeros(14_080, np.float32), 16_000)  # 22 tokens
VOICES = [Voice(CLIP, "Good day to you."), Voice(Clip(np.zeros(9000, np.float32), 16_000))]
PIECES = ["One two three four five six seven.", " Eight nine ten.", " And so on to the very end."]

tiny = cache(noise_cosyvoice)
# For the slower checks, `make test` takes one version and `make test-full` both.
slower = pytest.mark.parametrize(
    "model", [pytest.param("v2-tiny", marks=pytest.mark.full), "v3-tiny"], indirect=True
)


@pytest.fixture(params=["v2-tiny", "v3-tiny"])
def model(request):
    return tiny(request.param)


@pytest.fixture
def speechless(model):
    """Its samples are its tokens."""
    model = copy.copy(model)
    model.vocoder = lambda *_: CodesAsAudio()
    return model


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    probe = Request(text="Hi.", voice=VOICES[1], stream=False, min_new_tokens=1, max_new_tokens=1)
    monkeypatch.setattr("stretto.engine.engine.PROBE", probe)


def exactly(tokens, **fields):
    defaults = {"text": "Hello there.", "voice": VOICES[0], "seed": 0}
    return Request(min_new_tokens=tokens, max_new_tokens=tokens, **defaults | fields)


def mixed_requests(count, longest):
    rng = random.Random(0)
    return [
        random_request(rng, "? ", longest, voice=rng.choice(VOICES), instructions=instructions)
        for instructions in ([None, None, "Speak slowly."] * count)[:count]
    ]


@pytest.mark.parametrize(
    ("recent", "settings", "expected"),
    [
        ([], {}, [5 / 9, 4 / 9, 0, 0]),  # the token that crosses top-p stays
        ([], {"top_p": 0.95}, [0.5 / 0.96, 0.4 / 0.96, 0.06 / 0.96, 0]),
        ([], {"top_p": 1.0, "top_k": 2}, [5 / 9, 4 / 9, 0, 0]),
        ([], {"top_p": 0.0, "top_k": 0}, [1, 0, 0, 0]),
        ([0], {}, [0, 4 / 9 + 5 / 9 * 0.8, 5 / 9 * 0.12, 5 / 9 * 0.08]),
        ([0], {"temperature": 0.0}, [1, 0, 0, 0]),
    ],
)
def test_a_repeat_is_drawn_again_from_all_the_others(recent, settings, expected):
    rows = 3000
    values = {"temperature": 1.0, "top_k": 25, "top_p": 0.8, "penalty": 1.0} | settings
    draw = Draw(*(torch.full((rows,), v) for v in values.values()), *[torch.arange(rows)] * 4)
    logits = torch.tensor([0.5, 0.4, 0.06, 0.04]).log().repeat(rows, 1)
    window = torch.tensor([*recent, *[-1] * WINDOW][:WINDOW]).repeat(rows, 1)
    shares = sample_aware_of_repeats(logits, window, draw).bincount(minlength=4) / rows
    assert shares.tolist() == pytest.approx(expected, abs=0.025)
    assert (shares > 0).tolist() == [share > 0 for share in expected]


@torch.inference_mode()
def test_a_row_remembers_its_last_ten_tokens(model):
    spec, prompt = model.spec, next(model.prompts(exactly(20)))
    batch = ActiveBatch(model, KVCache(spec.cache, 4, spec.dtype, spec.device))
    batch.prefill([Admission(prompt, (2,), spec.sampling, 0)], alone=True)
    drawn = batch.step([2], 13)[:, 0, 0]
    assert batch.decoder.state[2, 3:].tolist() == drawn[-WINDOW:].tolist()


def test_a_wrapped_row_in_a_batch_has_the_logits_of_a_plain_run(model):
    prompts = [next(model.prompts(request)) for request in mixed_requests(3, 9)]
    found, expected = served_logits(model, prompts), plain_logits(model, prompts[0])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def capture_decoder(engine, recorder):
    [runner] = engine._worker.runners.values()
    with torch.inference_mode():
        runner.batch.capture_graphs(recorder)


@slower
@pytest.mark.parametrize("recorder", [watched, pytest.param(traced, marks=pytest.mark.full)])
def test_tokens_are_the_same_alone_and_together_in_graphs(speechless, recorder):
    requests = mixed_requests(6, 16)

    async def scenario(engine):
        alone = [await hear(engine, request) for request in requests]
        alone.append((await written(engine, PIECES))[0])
        capture_decoder(engine, recorder)
        together = await asyncio.gather(*(hear(engine, request) for request in requests))
        return alone, [*together, (await written(engine, PIECES))[0]]

    for alone, together in zip(*run(speechless, scenario, max_batch=2), strict=True):
        assert together.tolist() == alone.tolist() and alone.max() < SPEECH_TOKENS


@slower
def test_audio_is_the_same_alone_and_together_and_state_goes_with_its_segment(model):
    requests = [
        exactly(36, speed=1.7),
        exactly(9, voice=VOICES[1], stream=False, speed=0.8, pause=0.1),
        exactly(5, instructions="Whisper.", seed=1),
    ]

    async def scenario(engine):
        alone = [await hear(engine, request) for request in requests]
        together = await asyncio.gather(*(hear(engine, request) for request in requests))
        with await engine.stream(exactly(500)) as abandoned:
            await anext(aiter(abandoned))
        await hear(engine, requests[1])
        [runner] = engine._worker.runners.values()
        gc.collect()
        assert not any(runner.vocoder.vocoder.flow.streams.values())
        return alone, together

    alone, together = run(model, scenario, max_batch=3)
    assert [len(audio) for audio in alone] == [42 * 480, 22 * 480 + 2400, 10 * 480]
    for audio, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(audio, expected, atol=3e-3, rtol=0)


@torch.inference_mode()
def test_silence_gives_no_audio_and_a_failed_chunk_can_be_sent_again():
    model = tiny("v3-tiny")
    prompt, tokens = next(model.prompts(exactly(50))), np.array([[1]] * 35 + [[7]] * 4)
    chunks = [Chunk(0, prompt, tokens[:31], 0, 31, False, 0, 0)]
    chunks.append(Chunk(0, prompt, tokens, 31, 39, True, 0, 0))
    vocoder = model.vocoder(1)
    expected = [decode(vocoder, [chunk])[0] for chunk in chunks]
    assert sum(map(len, expected)) == 9 * 960

    decode(vocoder, chunks[:1])
    with model.hift.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        decode(vocoder, chunks[1:])
    assert decode(vocoder, chunks[1:])[0].tolist() == expected[1].tolist()


def some_chunks(model, *lengths):
    """Two rounds of chunks. Streams and unstreamed segments alternate, at different speeds."""
    firsts, lasts = [], []
    for slot, length in enumerate(lengths):
        streamed, tokens = slot % 2 == 0, np.arange(slot, slot + length)[:, None] + 300
        request = exactly(length, voice=VOICES[slot % 2], stream=streamed, speed=1 + slot % 3 / 2)
        prompt, cut = next(model.prompts(request)), length - 2
        firsts.append(Chunk(slot, prompt, tokens[: cut if streamed else None], 0, cut, False, 7, 1))
        lasts.append(Chunk(slot, prompt, tokens, cut, length, True, 7, 1))
    return firsts, lasts


@slower
def test_the_vocoder_gives_the_same_audio_in_buckets(model):
    vocoder, rounds = model.vocoder(3), some_chunks(model, 12, 7, 9)
    assert sum(len(stage.buckets) for stage in vocoder.stages) <= MOST_VOCODER_GRAPHS
    eager, bucketed = (
        [audio for chunks in rounds for audio in decode(vocoder, chunks, executor)]
        for executor in (None, executor_for(vocoder, padded))
    )
    assert sum(map(len, eager)) == (24 + 9 + 9) * 480
    for found, expected in zip(bucketed, eager, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


def test_planning_runs_no_tensor_op_and_a_batch_is_one_call_of_the_flow(model):
    vocoder = model.vocoder(8)
    executor = executor_for(vocoder, skipped)
    for chunks in some_chunks(model, *range(30, 38)):
        with Ops() as ops:
            vocoder.plan(Chunks.of(chunks), program := Program())
        assert not ops.counts
        assert [call.stage for call in program.calls].count(vocoder.flow.stages[0]) == 1
        with torch.inference_mode():
            executor.run(program)


@pytest.mark.parametrize(("tokens", "speed"), [(60, 4), (20, 0.25)])
@torch.inference_mode()
def test_an_unstreamed_segment_sets_aside_the_memory_that_it_works_in(model, tokens, speed):
    prompt = next(model.prompts(exactly(tokens, stream=False, speed=speed)))
    vocoder = model.vocoder(1)
    with Peak() as peak:
        decode(vocoder, [Chunk(0, prompt, np.full((tokens, 1), 7), 0, tokens, True, 0, 1)])
    [working] = prompt.shared_bytes.values()  # which is for the largest call
    frames = 2 * tokens / speed
    own = max(model.flow.working_bytes(-(-(22 + tokens) // 25)), model.hift.working_bytes(frames))
    assert peak.bytes <= prompt.state_bytes + own <= 3 * peak.bytes and own < working


@torch.inference_mode()
def test_the_self_test_covers_the_flows_kernel(monkeypatch):
    model, name = tiny("v3-tiny"), "stretto::paged_attention"
    twin = backend.twins[name]
    monkeypatch.setattr("stretto.engine.device.selftest.PROBE", exactly(9))
    monkeypatch.setitem(backend.twins, name, lambda *args: twin(*args) + 1)
    with pytest.raises(AssertionError, match="paged_attention differs"):
        self_test(model, lambda: padded)


@pytest.mark.full
@torch.inference_mode()
def test_the_self_test_passes(model):
    assert self_test(model, lambda: padded) in ("triton", "cudnn")


def test_twenty_tokens_for_each_of_the_text_end_a_word_and_are_a_runaway_for_a_sentence():
    model = copy.copy(tiny("v2-tiny"))
    model.vocoder = lambda *_: CodesAsAudio()
    word, sentence = (
        Request(text=t, voice=VOICES[0], seed=0) for t in ("Hi.", "One two three four.")
    )

    async def scenario(engine):
        with pytest.raises(Exception, match="far longer"):
            await hear(engine, sentence)
        return await hear(engine, word)

    assert len(run(model, scenario)) == 20
    assert len(run(model, lambda engine: hear(engine, sentence), guard=False)) == 80


async def written(engine, pieces, between=None, **fields):
    async def more():
        for piece in pieces[1:]:
            if between:
                await between()
            yield piece

    request = Request(text=pieces[0], voice=VOICES[0], seed=0, max_new_tokens=70, **fields)
    stream = await engine.stream(request, more())
    return np.concatenate([chunk async for chunk in stream]), stream.timestamps


@slower
def test_written_text_gives_the_same_tokens_however_late_and_holds_nobody_up(speechless):
    async def scenario(engine):
        async def others():
            await hear(engine, exactly(30, stream=False))  # until the row is parked
            plans = watch_plans(engine)
            await hear(engine, exactly(5))
            assert {len(plan.rows) for plan in plans if isinstance(plan, Step)} == {1}

        return await written(engine, PIECES), await written(engine, PIECES, others)

    (prompt, timestamps), (late, _) = run(speechless, scenario, max_batch=2)
    assert late.tolist() == prompt.tolist() and len(late) >= 8 + 2 * 15
    assert [t[2:] for t in timestamps] == [(0, len("".join(PIECES)))]


def test_written_text_gives_the_same_segments_and_tokens_unstreamed(speechless):
    async def scenario(engine):
        return [await written(engine, PIECES, stream=stream) for stream in (True, False)]

    (streamed, spans), (whole, same_spans) = run(speechless, scenario)
    assert whole.tolist() == streamed.tolist() and spans == same_spans


@slower
def test_a_paused_response_gives_up_its_memory_and_goes_on_without_a_seam(model, monkeypatch):
    monkeypatch.setattr("stretto.engine.scheduler.PREEMPT_SECONDS", 0)

    async def scenario(engine):
        pieces = ["".join(PIECES), " Is it so?"]  # it pauses after its first chunk
        expected, _ = await written(engine, pieces)
        engine._models._memory.size, plans = 1, watch_plans(engine)  # room for one at a time

        async def another():
            await hear(engine, exactly(2, stream=False))

        audio, _ = await written(engine, pieces, another)
        prefills = (a for p in plans if isinstance(p, Prefill) for a in p.admissions)
        assert any(each.generated > 31 and not each.past for each in prefills)
        return audio, expected

    np.testing.assert_allclose(*run(model, scenario, max_batch=2), atol=3e-3, rtol=0)


def test_preempted_responses_free_their_pages_though_nobody_takes_their_slots(monkeypatch):
    monkeypatch.setattr("stretto.engine.scheduler.PREEMPT_SECONDS", 0)

    async def scenario(engine):
        resume, pieces = asyncio.Event(), ["".join(PIECES), " Is it so?"]
        calls = [asyncio.create_task(written(engine, pieces, resume.wait)) for _ in range(2)]
        [runner] = engine._worker.runners.values()
        held = runner.vocoder.vocoder.flow.streams
        while sum(map(len, held.values())) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        engine._models._memory.size = 1  # so a newcomer needs the memory of both
        await hear(engine, exactly(2, stream=False))
        assert not any(held.values())
        for call in calls:
            call.cancel()

    run(tiny("v3-tiny"), scenario, max_batch=4)


def test_a_reader_starts_another_row_when_one_has_text_enough(model):
    reader, sentence = model.reader(exactly(9)), "Word " * 24 + "end. "
    assert [p.sequel for p in reader.write("Too short. ", 0)] == [None]
    [first], [], [second] = (list(reader.write(sentence, 1)) for _ in range(3))
    assert first.sequel.closed and not second.sequel.closed
    assert first.most_tokens == first.sequel.like.stop_at == 20 * 60, "room for a slow speaker"
    assert len(first.sequel.text) - len(second.sequel.text) == 25
    later = [prompt.sequel is not None for prompt in reader.write(sentence * 4, 1)]
    assert later == [False, False, True] and second.sequel.closed


@pytest.mark.full
def test_gpt_sovits_and_cosyvoice_serve_callers_together():
    models = {"cosyvoice": tiny("v3-tiny"), "gpt-sovits": noise_sovits()}
    requests = [exactly(12, model="cosyvoice"), exactly(12, model="gpt-sovits", voice=None)]

    async def scenario(engine):
        alone = [await hear(engine, request) for request in requests]
        return alone * 2, await asyncio.gather(*(hear(engine, each) for each in requests * 2))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stretto.engine.engine.PROBE", exactly(1, voice=None, stream=False))
        heard = run(models, scenario, max_batch=2)
    for alone, together in zip(*heard, strict=True):
        np.testing.assert_allclose(together, alone, atol=3e-3, rtol=0)
