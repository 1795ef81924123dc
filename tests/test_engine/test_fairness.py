"""A caller who sends no text or reads no audio costs others nothing, and nothing starves."""

from dataclasses import replace

import numpy as np
import pytest
from support.simulation import GPU, PROMPT, TOKEN_SECONDS, Caller, Device, Simulation, assert_served

from stretto.engine.plans import Prefill
from stretto.models.contract import Cadence, Span

FOR_EVER = 10_000
STATEFUL = replace(PROMPT, state_bytes=100)
GUIDED = replace(PROMPT, spans=(Span(50), Span(10)))
IN_ONE_PASS = replace(PROMPT, cadence=Cadence(TOKEN_SECONDS, (1000,), context=200))
SLOW = Device(prefill=(0, 0.15), step=(0.005, 0.001), vocoder=(0.004, 0.15))


def first_audio(simulation, **fields):
    newcomer = Caller(0, [100], **fields)
    simulation.run([newcomer], until=1e-3)
    deadline = simulation.now + 60
    while newcomer.finished is None and simulation.now < deadline:
        simulation.tick()
    assert_served([newcomer])
    return newcomer.first_audio


IDLE_CALLERS = {
    "paused between sentences": {"pause": FOR_EVER},
    "paused in a sentence": {"pause": FOR_EVER, "pauses_within": True},
    "reading nothing": {"reads": 0},
    "reading only what a socket buffers": {"reads": 10},
}


@pytest.mark.parametrize("kind", IDLE_CALLERS)
def test_a_hundred_idle_callers_do_not_delay_a_newcomer(kind):
    simulation = Simulation()
    idle = [Caller(0, [100] * 500, **IDLE_CALLERS[kind]) for _ in range(100)]
    simulation.run(idle, until=1)
    while simulation.scheduler.waiting:
        simulation.tick()
    simulation.run([], until=12)
    assert first_audio(simulation) <= 2 * first_audio(Simulation())
    assert max(caller.request.samples for caller in idle) < 45_000


def test_a_paused_segment_gives_up_its_memory_and_later_finishes():
    simulation = Simulation(memory=150)
    paused = Caller(0, [200], prompt=STATEFUL, pause=30, pauses_within=True)
    simulation.run([paused], until=2)
    assert first_audio(simulation, prompt=STATEFUL) <= 2 * first_audio(Simulation())
    simulation.run([])
    assert_served([paused])
    simulation.assert_pools_are_full()


@pytest.mark.parametrize("delay", [0.01, 1, 4, 4.6, 5])
def test_an_unstreamed_request_delays_a_newcomer_little(delay):
    simulation = Simulation(SLOW)
    simulation.run([Caller(0, [700], streamed=False)], until=delay)
    assert first_audio(simulation) <= 2.5 * first_audio(Simulation(SLOW))


@pytest.mark.parametrize("segments", [[120], [60, 60]])
def test_a_segment_vocoded_in_one_pass_stalls_no_listener_and_is_not_starved(segments):
    whole = Caller(2, [900], streamed=False, prompt=IN_ONE_PASS)  # 2 s of the device
    streams = [Caller(0.45 * index, segments) for index in range(80)]
    assert_served(Simulation().run([*streams, whole]))
    assert whole.finished < 12


def test_streams_that_keep_starting_do_not_keep_unstreamed_requests_waiting():
    def last_finish(streams):
        whole = [Caller(1, [100], streamed=False) for _ in range(40)]
        assert_served(Simulation(GPU, rows=256).run([*streams, *whole]))
        return max(caller.finished for caller in whole)

    assert last_finish([Caller(index / 40, [100]) for index in range(160)]) < 2 * last_finish([])


def test_a_reader_who_is_held_back_does_not_keep_unstreamed_requests_waiting():
    simulation = Simulation()
    held = Caller(0, [200] * 50, reads=1, pause=20)
    simulation.run([held], until=25)
    assert first_audio(simulation, streamed=False) < 1.1 * first_audio(Simulation(), streamed=False)


def test_a_segment_that_needs_two_rows_is_not_overtaken_by_another_models():
    simulation, guided = Simulation(GPU, rows=3, models=2), Caller(0.2, [100], prompt=GUIDED)
    others = [Caller(index / 20, [80 + 7 * (index % 9)], model=1) for index in range(60)]
    assert_served(simulation.run([guided, *others]))
    prefills = [plan for plan in simulation.plans if isinstance(plan, Prefill)]
    started = [segment.request for plan in prefills for segment in plan.segments]
    assert started.index(guided.request) <= 5


def test_listeners_who_read_in_real_time_still_count_so_that_none_stalls():
    callers = [Caller(index, [200] * 16, buffer=3) for index in range(20)]
    assert_served(Simulation().run(callers))
    assert max(caller.first_audio for caller in callers) > 30


def random_caller(rng):
    segments = rng.integers(50, 250, rng.integers(1, 5)).tolist()
    prompt = [PROMPT, STATEFUL, GUIDED][rng.integers(3)]
    caller = Caller(rng.uniform(0, 60), segments, model=rng.integers(2), prompt=prompt)
    changes = [
        {},
        {"buffer": 2},
        {"streamed": False},
        {"leaves": rng.uniform(0, 2)},
        {"reads": rng.choice([0, 5]), "segments": segments * 20, "leaves": 70},
        {"pause": rng.uniform(0, 40), "segments": [*segments, 80]},
        {"pause": rng.uniform(0, 40), "pauses_within": True, "prompt": STATEFUL},
    ]
    return replace(caller, **changes[rng.integers(len(changes))])


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 60))]
)
def test_in_any_mix_active_callers_wait_little_and_never_stall(seed):
    """The device is about half busy, with few rows, and memory for three segments' state."""
    rng = np.random.default_rng(seed)
    simulation = Simulation(rows=8, models=2, memory=300, cells=seed % 2 * 15_000)
    callers = simulation.run([random_caller(rng) for _ in range(40)], until=200)
    active = [caller for caller in callers if caller.leaves == np.inf]
    assert_served(active)
    for caller in active:
        if not caller.streamed:
            assert caller.finished < 3 + sum(caller.segments) * TOKEN_SECONDS
        else:
            assert caller.first_audio - caller.overloaded < 3 + caller.pause * caller.pauses_within
            assert caller.stalled < caller.pause + 3
    simulation.assert_pools_are_full()
