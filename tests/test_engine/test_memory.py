"""The budget, and caches whose rows are only as wide as their segments need."""

import asyncio
import random
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from support.graphing import watched
from support.simulation import GPU, PROMPT, Caller, Simulation, assert_served
from support.standins import Faulty, TokenModel, hear, random_request, run, small_t2s

from stretto.engine import LoadError, Request, memory
from stretto.engine.cells import Cells
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.plans import Admission, Step
from stretto.kernels.cache import KVCache, Ring
from stretto.models.contract import Span

SENTENCE = replace(PROMPT, most_tokens=600)


def test_rows_follow_the_budget_and_the_containers_limit(tmp_path, monkeypatch):
    spec = TokenModel(small_t2s()).spec
    spec = replace(spec, cache=replace(spec.cache, columns=2000))
    column = spec.cache.column_bytes(spec.dtype)
    budget = spec.weight_bytes + memory.WORKING_BYTES["cpu"] + 20_001 * column

    def size(max_batch, limit, whole_rows=None):
        found = memory.Budget(spec, limit, max_batch)
        found.fit([spec], 1, whole_rows)
        assert found.used([spec]) <= found.limit
        return found.caches[spec.cache]

    assert size(None, None) == (32, 64_000)
    assert size(20, budget) == (20, 20_000)
    assert size(100, budget).rows == (20_000 - 4000) // memory.SENTENCE_COLUMNS
    assert size(100, budget, whole_rows=50) == (10, 20_000)
    with pytest.raises(LoadError, match="Raise --memory"):
        size(None, 1000)
    (tmp_path / "memory.max").write_text(f"{budget}\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [tmp_path / "memory.max"])
    assert size(20, 2**40) == (20, 20_000)


@pytest.mark.full
def test_an_8_gb_card_holds_128_gpt_sovits_sentences_or_the_longest_segment():
    from support import sizing

    model, free = sizing.sized_sovits(), int(7.2 * sizing.GIB)
    prompt = next(model.prompts(Request(text=sizing.SENTENCE)))
    assert sizing.held(model.spec, prompt, free, tokens=100) >= 128
    longest = replace(prompt, spans=(Span(model.spec.cache.columns - 1500),))
    assert sizing.held(model.spec, longest, free, tokens=1500) >= 1


def test_rings_never_overlap_and_free_cells_join_up_again():
    cells, held, rng = Cells(1000, 50), [], random.Random(0)
    for _ in range(2000):
        if rings := cells.find(rng.choices(range(1, 100), k=rng.randint(1, 2)), 900):
            cells.take(rings)
            held += rings
        if held and rng.random() < 0.8:
            cells.give_back([held.pop(rng.randrange(len(held)))])
        assert all(sum(a) <= b[0] for a, b in pairwise([*sorted(held), (900,)]))
    cells.give_back(held)
    assert cells.free == [(0, 1000)]


def test_ordinary_sentences_fill_a_cache_that_would_hold_few_whole_rows():
    simulation = Simulation(GPU, rows=64, cells=4000 + 64 * 251)
    assert_served(simulation.run([Caller(0, [150], prompt=SENTENCE) for _ in range(200)]))
    steps = [plan for plan in simulation.plans if isinstance(plan, Step)]
    assert max(len(plan.rows) for plan in steps) == 64
    assert not any(plan.widened for plan in steps)
    simulation.assert_pools_are_full()


@pytest.mark.parametrize("spans", [1, 2])
def test_segments_that_all_outgrow_their_rows_at_once_all_finish(spans):
    prompt = replace(SENTENCE, spans=(Span(900),) * spans)
    simulation = Simulation(GPU, rows=64, cells=16_000)
    callers = [Caller(0, [999, 300], prompt=prompt) for _ in range(30)]
    leavers = [Caller(0, [999], prompt=prompt, leaves=n / 10) for n in range(10)]
    simulation.run(leavers + callers)
    assert_served(callers)
    simulation.assert_pools_are_full()


def test_a_listeners_row_is_widened_before_those_that_nobody_is_listening_to():
    simulation = Simulation(GPU, rows=64, cells=16_000)
    unstreamed = [Caller(0, [999], streamed=False, prompt=SENTENCE) for _ in range(40)]
    assert_served(simulation.run([*unstreamed, Caller(0.1, [999], prompt=SENTENCE)]))
    simulation.assert_pools_are_full()


def test_a_row_that_is_already_whole_is_not_widened_by_steps_past_its_limit():
    simulation = Simulation(GPU, cells=16_000)
    scheduler, prompt = simulation.scheduler, replace(SENTENCE, spans=(Span(1805),))
    simulation.submit(Caller(0, [999], prompt=prompt))
    simulation.submit(Caller(0, [999], prompt=replace(PROMPT, most_tokens=3000)))
    while len(scheduler.running) < 2:
        simulation.tick()
    # No result comes back meanwhile, as when a GPU has steps queued.
    steps = list(iter(lambda: scheduler.schedule([Step]), None))
    assert sum(plan.steps for plan in steps) > 201
    assert not any(plan.widened for plan in steps)


def test_state_that_segments_share_is_set_aside_once():
    prompt = replace(PROMPT, state_bytes=10, shared_bytes={1: 100})
    simulation = Simulation(GPU, memory=180)
    assert_served(simulation.run([Caller(0, [500], prompt=prompt) for _ in range(20)]))
    assert max(len(plan.rows) for plan in simulation.plans if isinstance(plan, Step)) == 8
    simulation.assert_pools_are_full()


class Underestimated(TokenModel):
    def random_prompt(self, text):
        return replace(super().random_prompt(text), most_tokens=6)


@pytest.mark.parametrize("recorder", [None, watched])
def test_a_widened_row_gives_the_audio_of_a_whole_one(recorder, monkeypatch):
    model, rng = Underestimated(small_t2s()), random.Random(0)
    requests = [replace(random_request(rng, "|", 30), min_new_tokens=1) for _ in range(30)]
    monkeypatch.setattr(memory, "SENTENCE_COLUMNS", 1)
    spec, plans = model.spec, []
    limit = spec.weight_bytes + memory.WORKING_BYTES["cpu"] + 4.5 * spec.cache.row_bytes(spec.dtype)

    async def together(engine):
        run_plan = engine._worker.run
        engine._worker.run = lambda plan: plans.append(plan) or run_plan(plan)
        return await asyncio.gather(*(hear(engine, request) for request in requests))

    async def alone(engine):
        return [await hear(engine, request) for request in requests]

    heard = run(model, together, bool(recorder), recorder, guard=False, memory=int(limit))
    for audio, expected in zip(heard, run(model, alone, guard=False), strict=True):
        np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)
    steps = [plan for plan in plans if isinstance(plan, Step)]
    assert sum(len(plan.widened) for plan in steps) > 20
    assert max(len(plan.rows) for plan in steps) > 4


class NarrowRows:
    """A batch whose rows are placed by hand."""

    def __init__(self):
        self.model = Faulty(small_t2s())
        cache = KVCache(self.model.spec.cache, 4, torch.float32, "cpu", cells=200)
        cache.data.normal_(generator=torch.Generator().manual_seed(0))
        self.batch = ActiveBatch(self.model, cache)

    def admit(self, text, row, ring):
        prompt, sampling = self.model.random_prompt(text), self.model.spec.sampling
        self.batch.prefill([Admission(prompt, (row,), sampling, 0, rings=(ring,))], alone=False)


def fail(*_):
    raise MemoryError


@pytest.mark.parametrize("failing", ["prefill", "move"])
@torch.inference_mode()
def test_a_step_planned_for_a_row_that_then_fails_writes_in_no_other_row(failing, monkeypatch):
    rows = NarrowRows()
    batch = rows.batch
    rows.admit("first", 0, Ring(0, 30))
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        if failing == "move":
            patch.setattr(batch.executor, "run", fail)
            batch.widen({0: Ring(100, 60)})
        else:
            rows.admit("prefill", 0, Ring(100, 60))
    rows.admit("second", 1, Ring(0, 30))
    before = batch.cache.data[..., :30, :].clone()
    batch.step([0], 4)
    assert torch.equal(batch.cache.data[..., :30, :], before)


@torch.inference_mode()
def test_a_row_that_sat_out_a_failed_run_of_steps_is_widened_rightly():
    def after(interrupted):
        rows = NarrowRows()
        rows.admit("waits", 0, Ring(0, 30))
        rows.admit("other", 1, Ring(30, 30))
        with suppress(MemoryError):
            rows.batch.launch(np.array([1]), 3, interrupted)
        rows.batch.widen({0: Ring(100, 60)})
        rows.batch.step([0], 4)
        return rows.batch.decoder.hidden[0]

    torch.testing.assert_close(after(fail), after(lambda: False))
