"""Policy, on a fake clock. The simulated CPU keeps up with about ten streams."""

import numpy as np
import pytest
from support.simulation import GPU, RATE, TOKEN_SECONDS, Caller, Device, Simulation, assert_served

from stretto.engine import READER_TIMEOUT_SECONDS, OverloadedError
from stretto.engine.costs import Rate
from stretto.engine.deadlines import BUFFER_SECONDS
from stretto.engine.input_processor import SEGMENTS_IN_FLIGHT
from stretto.engine.plans import Prefill, Step, Vocode
from stretto.engine.sequence import SegmentStatus


def crowd(count, over, seed=0, most_segments=6, shortest=10, **options):
    rng = np.random.default_rng(seed)
    lengths = (
        rng.integers(shortest, 300, rng.integers(1, most_segments + 1)) for _ in range(count)
    )
    return [Caller(rng.uniform(0, over), segments.tolist(), **options) for segments in lengths]


def test_eight_streams_at_once_start_soon_and_never_stall():
    callers = Simulation().run([Caller(0, [200] * 5) for _ in range(8)])
    assert_served(callers)
    assert max(caller.first_audio for caller in callers) < 2


@pytest.mark.parametrize("seed", range(3))
def test_under_overload_newcomers_wait_and_listeners_do_not_stall(seed):
    callers = Simulation().run(crowd(50, over=5, seed=seed))
    assert_served(callers)
    assert max(caller.first_audio for caller in callers) > 10


def test_streams_start_in_the_order_they_came():
    callers = Simulation().run([Caller(index / 100, [150] * 3) for index in range(25)])
    starts = [caller.arrives + caller.first_audio for caller in callers]
    assert starts == sorted(starts)


def test_a_stream_that_has_queued_starts_with_audio_in_hand():
    simulation = Simulation(rows=1)
    _, late = callers = [Caller(0, [300] * 8), Caller(1, [300])]
    simulation.run(callers, until=0.5 + 1)
    late.reads = 0
    while not late.request.output:
        simulation.tick()
    assert late.request.unread_seconds >= min(1, late.request.queued_seconds / 4) > 0.3


def test_a_burst_of_slow_prefills_waits_for_slack():
    assert_served(Simulation(Device(prefill=(0, 0.3))).run(crowd(12, over=2, shortest=60)))


def test_a_fast_device_batches_steps_and_chunks():
    simulation = Simulation(GPU, rows=128)
    callers = simulation.run(crowd(200, over=1, most_segments=2))
    assert_served(callers)
    assert max(len(plan.rows) for plan in simulation.plans if isinstance(plan, Step)) > 64
    assert max(len(plan.segments) for plan in simulation.plans if isinstance(plan, Vocode)) > 16


def test_a_stream_overtakes_a_backlog_of_unstreamed_requests():
    stream = Caller(3, [200] * 3)
    assert_served(Simulation().run([*crowd(60, over=0, streamed=False), stream]))
    assert stream.first_audio < 0.5


def test_an_unstreamed_request_is_not_starved_by_endless_streams():
    whole = Caller(5, [200, 200], streamed=False)
    streams = [Caller(index / 6, [120]) for index in range(240)]  # more than there is time for
    assert_served(Simulation().run([*streams, whole]))
    assert whole.finished < 10


def test_chunk_boundaries_do_not_depend_on_load():
    def boundaries(others):
        simulation, caller = Simulation(), Caller(1, [92, 93, 20])  # 92 ends on a boundary
        simulation.run([caller, *others])
        return [
            (chunk.start, chunk.stop, chunk.last, len(chunk.tokens))
            for plan in simulation.plans
            if isinstance(plan, Vocode)
            for segment, chunk in zip(plan.segments, plan.chunks, strict=True)
            if segment.request is caller.request
        ]

    assert boundaries([]) == boundaries(crowd(12, over=2))


def test_a_slow_reader_holds_back_only_its_own_stream_and_times_out():
    simulation = Simulation(rows=2)
    idle = [Caller(0, [200] * 100, reads=0) for _ in range(3)]
    others = crowd(4, over=20)
    simulation.run([*idle, *others], until=120)
    assert_served(others)
    assert len(simulation.models[0].slots.free) == len(simulation.models[0].rows.free) == 2
    for caller in idle:
        assert 0 < caller.request.unread_seconds <= BUFFER_SECONDS + SEGMENTS_IN_FLIGHT * 5

    idle[0].reads = np.inf
    simulation.run([], until=60)
    assert idle[0].samples == 100 * 200 * TOKEN_SECONDS * RATE
    simulation.now += READER_TIMEOUT_SECONDS
    simulation.scheduler.abort_absent_readers()
    assert "stopped reading" in str(idle[1].request.error)


def test_a_full_queue_refuses_until_there_is_room():
    simulation = Simulation(rows=2, max_queue=3)
    for _ in range(5):
        simulation.submit(Caller(0, [50]))
    with pytest.raises(OverloadedError):
        simulation.submit(Caller(0, [50]))
    simulation.run([])
    assert_served(simulation.run([Caller(0, [50])]))


def test_a_chunk_keeps_its_tokens_when_its_slot_goes_to_another():
    simulation = Simulation()
    simulation.run([Caller(0, [50])])
    chunk = next(plan for plan in simulation.plans if isinstance(plan, Vocode)).chunks[0]
    simulation.models[0].tokens[:] = 9
    assert not chunk.tokens.any()


def test_a_cancelled_request_is_in_no_later_step():
    simulation, leaver, stayer = Simulation(), Caller(0, [500]), Caller(0, [500])
    simulation.run([leaver, stayer], until=0.2)
    assert len(simulation.models[0].rows.free) == 30
    simulation.scheduler.abort(leaver.request, RuntimeError())
    simulation.plans.clear()
    simulation.run([])
    assert {len(plan.rows) for plan in simulation.plans if isinstance(plan, Step)} == {1}
    assert_served([stayer])


def test_steps_in_flight_never_count_for_a_segment_that_took_over_their_row():
    simulation, short, late = Simulation(rows=1), Caller(0, [2]), Caller(0, [50])
    scheduler = simulation.scheduler
    simulation.submit(short)
    simulation.write(short)
    plans = [scheduler.schedule(kinds) for kinds in ([Prefill], [Step], [Step])]
    *outcomes, stale = map(simulation.execute, plans)
    for plan, outcome in zip(plans, outcomes, strict=False):
        scheduler.update(plan, outcome)
    simulation.run([])
    simulation.submit(late)
    simulation.tick()  # its prefill

    [segment] = late.request.segments
    assert segment.index in plans[2].segment_indices
    scheduler.update(plans[2], stale)
    assert (segment.status, segment.generated, segment.steps_in_flight) == (
        SegmentStatus.DECODING,
        0,
        0,
    )


def test_when_the_host_is_behind_newcomers_wait_and_then_start_with_more_in_hand():
    simulation, listener, newcomer = (
        Simulation(GPU),
        Caller(0, [300] * 9, buffer=1),
        Caller(0, [300]),
    )
    simulation.run([listener], until=0.1)
    simulation.scheduler.host_delay.lag = 0.1
    simulation.run([newcomer], until=0.1)
    assert newcomer.request in simulation.scheduler.waiting
    simulation.scheduler.abort(listener.request, RuntimeError())
    while not newcomer.samples:
        simulation.tick()
    assert newcomer.samples / RATE >= 0.8


def test_one_off_costs_stay_out_of_an_estimate_and_a_lasting_change_gets_in():
    rate = Rate()
    for seconds in [30, *[0.01] * 50, 30, *[0.01] * 5]:
        rate.record(seconds, 1)
    assert rate.each == pytest.approx(0.01, rel=0.1)
    for _ in range(300):
        rate.record(0.1, 1)
    assert rate.each == pytest.approx(0.1, rel=0.1)
