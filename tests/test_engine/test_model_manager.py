"""Loading on demand with room for few models: idle callers never keep a model in."""

import asyncio
import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support.graphing import padded
from support.standins import TokenModel, hear, run, small_t2s

from stretto.engine import Request, SynthesisError
from stretto.models.catalog import Collection, Entry

WEIGHT_BYTES = 2**26
LONG = "|".join(f"part {index}" for index in range(40))


def request(model, text="text"):
    return Request(text=text, model=model, seed=0, min_new_tokens=30, max_new_tokens=30)


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr("stretto.engine.input_processor.IDLE_WRITER_SECONDS", 0.05)


def with_room_for(count, scenario):
    """Each of ann, bob and cy has weights of its own, and cy another shape of cache."""
    loads = []

    def load(name):
        model = TokenModel(small_t2s(80 if name == "cy" else 64))
        model.t2s.head.weight.mul_(len(name) + ord(name[0]) % 3)
        model.spec = replace(model.spec, weight_bytes=WEIGHT_BYTES)
        loads.append((name, weakref.ref(model.t2s)))
        return model

    def prepared(engine):
        manager = engine._models
        manager.catalog.collection = Collection({n: Entry(n, "") for n in ("ann", "bob", "cy")})
        manager._load = load
        manager._budget.limit = (
            manager._budget.used(manager._specs()) + (count + 0.5) * WEIGHT_BYTES
        )
        return asyncio.wait_for(scenario(engine, loads), 60)

    return run({"base": TokenModel(small_t2s())}, prepared, max_batch=4)


async def read(stream):
    return np.concatenate([chunk async for chunk in stream]).tolist()


def test_a_paused_response_lets_its_model_go_and_goes_on_when_its_text_comes():
    async def scenario(engine, loads):
        expected = await hear(engine, request("ann", "one|two"))
        written = asyncio.Event()

        async def more():
            await written.wait()
            yield "two"

        paused = asyncio.create_task(read(await engine.stream(request("ann", "one"), more())))
        await asyncio.gather(hear(engine, request("bob")), hear(engine, request("bob")))
        gc.collect()
        assert loads[0][1]() is None and set(engine.health()["models"]) == {"base", "bob"}
        written.set()
        assert await paused == expected.tolist()
        return [name for name, _ in loads]

    assert with_room_for(1, scenario) == ["ann", "bob", "ann"]


@pytest.mark.parametrize("stream", [True, False])
def test_a_caller_who_reads_nothing_lets_its_model_go_and_loses_nothing(stream):
    async def scenario(engine, loads):
        long = replace(request("ann", LONG), stream=stream)
        expected = await hear(engine, long)
        unread = await engine.stream(long)
        await hear(engine, request("bob"))
        assert not unread._request.ended
        assert await read(unread) == expected.tolist() and len(unread.timestamps) == 40

    with_room_for(1, scenario)


def test_a_suspended_response_that_ends_or_is_closed_loads_nothing():
    async def scenario(engine, loads):
        done = asyncio.Event()

        async def more():
            await done.wait()
            yield " "

        ending, closed = [await engine.stream(request("ann"), more()) for _ in range(2)]
        await hear(engine, request("bob"))
        closed.close()
        done.set()
        assert len(await read(ending)) == 30
        return [name for name, _ in loads]

    assert with_room_for(1, scenario) == ["ann", "bob"]


def test_whichever_model_falls_idle_first_makes_room():
    async def scenario(engine, loads):
        manager = engine._models
        older, newer = await manager.acquire("ann"), await manager.acquire("bob")
        third = asyncio.create_task(hear(engine, request("cy")))
        while not older.loaded.draining:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        queued = asyncio.create_task(hear(engine, request("ann")))
        manager.release(newer)
        await asyncio.gather(third, queued)
        manager.release(older)
        return [name for name, _ in loads], set(engine.health()["models"])

    assert with_room_for(2, scenario) == (["ann", "bob", "cy"], {"base", "ann", "cy"})


def test_unloading_the_last_model_of_a_shape_frees_its_cache():
    async def scenario(engine, _):
        await hear(engine, request("cy"))
        cache = weakref.ref(list(engine._worker.caches.values())[1].data)
        await hear(engine, request("ann"))
        assert cache() is None and len(engine._worker.caches) == 1
        await hear(engine, request("cy"))

    with_room_for(1, scenario)


def test_a_model_loaded_later_records_its_graphs_while_others_are_served():
    async def scenario(engine, _):
        loop, served = asyncio.get_running_loop(), []

        def recorder(function):
            if not served:  # In the middle of recording, a request is served from start to end.
                speech = asyncio.run_coroutine_threadsafe(hear(engine, request("base")), loop)
                served.append(speech.result(30))
            return padded(function)

        engine._worker.new_recorder = lambda: recorder
        await hear(engine, request("ann"))
        models = engine.health()["models"]
        assert len(served[0]) == 30 and models["ann"]["graphs"] and not models["base"]["graphs"]

    with_room_for(1, scenario)


def test_requests_for_two_cold_models_at_once_are_each_served_after_one_load():
    async def scenario(engine, loads):
        await asyncio.gather(*(hear(engine, request(name)) for name in ("ann", "bob", "cy")))
        return [name for name, _ in loads]

    assert with_room_for(1, scenario) == ["ann", "bob", "cy"]


def test_stopping_ends_a_load_that_waits_and_leaves_nothing_in_the_way():
    async def scenario(engine, _):
        busy = await engine._models.acquire("ann")
        waiting = asyncio.create_task(hear(engine, request("bob")))
        while not busy.loaded.draining:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await engine.stop()
        with pytest.raises(SynthesisError, match="stopped"):
            await waiting
        await engine.start()
        return [len(await hear(engine, request(name))) for name in ("ann", "bob")]

    assert with_room_for(1, scenario) == [30, 30]
