"""The invariants, and what happens when things go wrong, on the running engine."""

import asyncio
import random
import threading
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from support.standins import (
    WORDS,
    Faulty,
    GuidedModel,
    TokenModel,
    hear,
    noise_starter,
    random_request,
    run,
    small_t2s,
    watch_plans,
)

from stretto.engine import (
    Engine,
    InputError,
    LoadError,
    Request,
    SynthesisError,
    decode_clip,
)
from stretto.engine.plans import Prefill, Step, Vocode
from stretto.models.layers.t2s import T2SDecoder


def short_starter():
    """The starter's own classes, with few enough columns to wrap."""
    model = noise_starter(width=32)
    model.spec = replace(model.spec, cache=replace(model.spec.cache, columns=101))
    return model


FAMILIES = {
    "t2s": (lambda: TokenModel(small_t2s()), "|", 30),
    "guided": (GuidedModel, "|", 30),
    "starter": (short_starter, "? ", 60),
}


async def after_plans(plans, count, limit=0.05):
    """Wait for the device to run `count` more plans, if it has that many to run."""
    target, loop = len(plans) + count, asyncio.get_running_loop()
    deadline = loop.time() + limit
    while len(plans) < target and loop.time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.0005)


@pytest.mark.parametrize("overlaps", [pytest.param(False, marks=pytest.mark.full), True])
@pytest.mark.parametrize(
    "family", ["t2s", "guided", pytest.param("starter", marks=pytest.mark.full)]
)
def test_random_arrivals_and_cancellations_leave_each_request_as_it_is_alone(family, overlaps):
    build, separator, longest = FAMILIES[family]
    model, rng = build(), random.Random(overlaps)
    requests = [random_request(rng, separator, longest) for _ in range(30)]
    cancels = [rng.randrange(60) if rng.random() < 0.25 else None for _ in requests]

    async def call(engine, plans, request, cancel):
        with await engine.stream(request) as stream:
            if cancel is None:
                return np.concatenate([chunk async for chunk in stream])
            return await after_plans(plans, cancel)

    async def crowded(engine):
        plans, calls, run_plan = watch_plans(engine), [], engine._worker.run

        steps_before = sum(engine.batch_sizes.values())

        def steps():
            return sum(engine.batch_sizes.values()) - steps_before

        def unrewound(plan):
            """How often the batch empties depends on timing, and the column has to go round."""
            if isinstance(plan, Prefill) and steps() <= model.spec.cache.columns:
                plan.alone = False
            return run_plan(plan)

        engine._worker.run = unrewound
        for request, cancel in zip(requests, cancels, strict=True):
            calls.append(asyncio.create_task(call(engine, plans, request, cancel)))
            await after_plans(plans, rng.randrange(8))
        return await asyncio.gather(*calls), plans, steps()

    async def alone(engine):
        return [(await engine.synthesize(request)).samples for request in requests]

    heard, plans, steps = run(model, crowded, overlaps=overlaps, max_batch=6)
    for audio, expected, cancel in zip(heard, run(model, alone), cancels, strict=True):
        if cancel is None:
            np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)

    # The run must have been the hard case: rows shared steps, and the column went right round.
    assert steps > model.spec.cache.columns
    assert max(len(plan.rows) for plan in plans if isinstance(plan, Step)) >= 3


def test_models_of_one_shape_share_rows_and_keep_their_own_voices():
    models = {name: TokenModel(small_t2s()) for name in "ab"}
    models["b"].t2s.head.weight.neg_()
    rng = random.Random(0)
    requests = [random_request(rng, "|", 30, model=name) for name in "ab" * 8]

    async def scenario(engine):
        assert len(engine._worker.caches) == 1
        together = await asyncio.gather(*(hear(engine, request) for request in requests))
        return together, [await hear(engine, request) for request in requests]

    for together, alone in zip(*run(models, scenario, max_batch=3), strict=True):
        assert together.tolist() == alone.tolist()


def fixed(text, tokens=40, **fields):
    return Request(text=text, min_new_tokens=tokens, max_new_tokens=tokens, **{"seed": 1} | fields)


def test_a_newcomer_gets_audio_while_others_are_still_decoding():
    async def scenario(engine):
        with await engine.stream(fixed("first", 1400)) as first:
            chunks = aiter(first)
            await anext(chunks)
            await hear(engine, fixed("second"))
            return len(first._request.segments[0].tokens)

    assert run(TokenModel(small_t2s(1500)), scenario) < 1400


def test_seeds_repeat_and_differ_between_requests_and_segments():
    async def scenario(engine):
        return [
            (await hear(engine, fixed("same|same", seed=seed))).tolist()
            for seed in (1, 1, 2, -1, 2**80, None, None)
        ]

    first, again, *others = run(TokenModel(small_t2s()), scenario)
    assert first == again
    assert first[:40] != first[40:]
    assert len({tuple(tokens) for tokens in [first, *others]}) == 6


def test_a_long_text_is_prepared_a_few_segments_at_a_time():
    class Counting(TokenModel):
        prepared_count = 0

        def random_prompt(self, text):
            self.prepared_count += 1
            return super().random_prompt(text)

    async def scenario(engine):
        model.prepared_count = 0
        with await engine.stream(fixed("|".join(["text"] * 1000))):
            await asyncio.sleep(1)

    model = Counting(small_t2s())
    run(model, scenario)
    assert 0 < model.prepared_count < 20  # 1.6 s each, and nobody reads


@pytest.mark.parametrize("stage", ["prepare", "prefill", "vocode", "nan"])
def test_one_requests_failure_touches_no_other(stage):
    async def scenario(engine):
        texts = ["one", stage, "two", f"fine|{stage}|never", "three"]
        calls = (hear(engine, fixed(text, stream=False)) for text in texts)
        heard = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(result) for result in heard[1::2]] == [SynthesisError] * 2
        for text, audio in zip(texts[::2], heard[::2], strict=True):
            assert audio.tolist() == (await hear(engine, fixed(text))).tolist()

    run(Faulty(small_t2s()), scenario)


def test_a_request_that_needs_more_rows_than_there_are_is_refused():
    with pytest.raises(InputError, match="needs 2 rows"):
        Engine(GuidedModel(), max_batch=1).say("text")


def test_a_failed_step_fails_its_batch_and_the_engine_goes_on(monkeypatch):
    async def scenario(engine):
        expected = await hear(engine, fixed("text"))
        with monkeypatch.context() as patch:
            patch.setattr(T2SDecoder, "step", lambda *_: 1 / 0)
            with pytest.raises(SynthesisError, match="ZeroDivisionError"):
                await hear(engine, fixed("text"))
        assert (await hear(engine, fixed("text"))).tolist() == expected.tolist()

    run(TokenModel(small_t2s()), scenario)


def test_running_into_the_models_cap_is_an_error_unless_asked_for():
    model = noise_starter(width=32)
    model.spec = replace(model.spec, sampling=replace(model.spec.sampling, max_new_tokens=70))

    def samples(guard=True, **fields):
        request = Request(text="Hello.", seed=0, **fields)
        return len(run(model, lambda engine: hear(engine, request), guard=guard))

    with pytest.raises(SynthesisError, match="far longer than the text"):
        samples()
    assert samples(guard=False) == samples(max_new_tokens=70) == samples(max_new_tokens=60) + 5120
    with pytest.raises(InputError, match="at most 70"):
        samples(min_new_tokens=71)


def test_an_empty_segment_is_an_error():
    model = TokenModel(small_t2s())
    model.t2s.head.register_forward_hook(lambda *io: io[2].index_fill(1, model.last, 99))
    model.last = model.t2s.waves.new_tensor([39]).long()
    with pytest.raises(SynthesisError, match="no speech"):
        run(model, lambda engine: hear(engine, Request(text="text", min_new_tokens=0)))


def test_stopping_ends_every_stream_and_the_engine_can_start_again():
    engine = Engine(TokenModel(small_t2s()))

    async def interrupted():
        async with engine:
            stream = await engine.stream(fixed("|".join(["text"] * 100)))
        with pytest.raises(SynthesisError, match="stopped"):
            [chunk async for chunk in stream]

    asyncio.run(interrupted())
    assert engine.say(fixed("text")).samples.tolist() == engine.say(fixed("text")).samples.tolist()
    with pytest.raises(RuntimeError, match="not running"):
        asyncio.run(engine.stream("text"))


def test_a_broken_loop_fails_requests_and_health():
    async def main():
        async with Engine(TokenModel(small_t2s())) as engine:
            engine._worker.run = lambda plan: 1 / 0
            with pytest.raises(SynthesisError, match="engine has failed"):
                await hear(engine, fixed("text"))
            assert engine.health()["status"] == "unavailable"

    asyncio.run(main())


def test_chunks_of_different_streams_share_a_batch():
    async def scenario(engine):
        plans = watch_plans(engine)
        await asyncio.gather(*(hear(engine, fixed(word)) for word in WORDS))
        return max(len(plan.chunks) for plan in plans if isinstance(plan, Vocode))

    assert run(TokenModel(small_t2s()), scenario) > 1


def test_the_python_api_names_its_callers_mistakes_and_works_in_a_notebook(tmp_path):
    with pytest.raises(TypeError, match="dict of names"):
        Engine(["starter"])
    with pytest.raises(LoadError, match="holds no model"):
        Engine(tmp_path)
    with pytest.raises(TypeError, match="file's bytes"):
        decode_clip("clip.wav")
    for name in ("text", "speed", "language"):
        with pytest.raises(InputError, match=name):
            Request(**{"text": "Hi.", name: None})

    async def notebook():
        return Engine(TokenModel(small_t2s())).say(fixed("text"))

    assert len(asyncio.run(notebook()).samples) == 40


def test_a_queued_request_prepares_only_its_first_segment():
    class Counting(TokenModel):
        def random_prompt(self, text):
            prepared.append(text)
            return super().random_prompt(text)

    async def scenario(engine):
        with patch.object(engine._scheduler, "schedule", return_value=None):
            stream = await engine.stream(fixed("a|b|c"))
            await asyncio.sleep(0.2)
            assert prepared[-1] == "a"
        engine._scheduler.on_change()
        assert sum([len(chunk) async for chunk in stream]) == 120

    prepared = []
    run(Counting(small_t2s()), scenario)


def test_what_only_time_brings_is_not_left_to_the_watchdog(monkeypatch):
    """A stream takes the whole device until it is seen not to be read, which no event tells of."""
    monkeypatch.setattr("stretto.engine.core.WATCH_SECONDS", 1000)
    monkeypatch.setattr("stretto.engine.deadlines.MOST_LOAD", 0)

    async def scenario(engine):
        with await engine.stream(fixed("|".join(["text"] * 100))) as unread:
            await anext(chunks := aiter(unread))
            assert len(await asyncio.wait_for(hear(engine, fixed("text")), 20)) == 40
            await chunks.aclose()

    run(TokenModel(small_t2s()), scenario)


def test_a_gpu_has_the_next_steps_queued_before_it_is_waited_for_even_as_requests_arrive():
    async def scenario(engine):
        run_plan, queued, depths = engine._worker.run, [], []

        def watched(plan):
            wait = run_plan(plan)
            queued.append(plan)

            def waited():
                if isinstance(plan, Step) and first.segments and first.segments[0].generated < 900:
                    depths.append(sum(isinstance(other, Step) for other in queued))
                queued.remove(plan)
                return wait()

            return waited

        engine._worker.run = watched
        with await engine.stream(fixed("first", 1000, stream=False)) as stream:
            first = stream._request
            for word in WORDS:
                await hear(engine, fixed(word, 12))
            engine._worker.run, seen = run_plan, list(depths)
        return seen

    depths = run(TokenModel(small_t2s(1100)), scenario, overlaps=True)
    assert len(depths) > 5 and set(depths) == {2}


def test_a_prompts_filter_runs_off_the_devices_threads_and_its_failure_is_its_own():
    threads = set()

    def doubled(audio, last):
        threads.add(threading.current_thread().name.partition("_")[0])
        return audio.repeat(2)

    class Filtered(TokenModel):
        def random_prompt(self, text):
            factories = {"doubled": lambda: doubled, "broken": lambda: 1 / 0}
            return replace(super().random_prompt("text"), filter=factories.get(text))

    def scenario(engine):
        calls = (hear(engine, fixed(text)) for text in ("plain", "doubled", "broken"))
        return asyncio.gather(*calls, return_exceptions=True)

    plain, twice, error = run(Filtered(small_t2s()), scenario)
    assert twice.tolist() == plain.repeat(2).tolist() and isinstance(error, SynthesisError)
    assert threads == {"filter"}
