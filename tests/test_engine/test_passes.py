"""Scheduling a vocoder whose chunks are long and take several passes, as a flow's do."""

from dataclasses import replace

import numpy as np
import pytest
from support.simulation import GPU, PROMPT, RATE, TOKEN_SECONDS, Caller, Simulation, assert_served

from stretto.engine.costs import CostModel
from stretto.engine.plans import Outcome, Vocode
from stretto.models.contract import Cadence

WINDOW = 200  # tokens of chunk, and as many of prompt: 5 s each
STEP_SECONDS = 0.01  # for a whole window, as on a small GPU


def flow(steps, pass_steps=8):
    cadence = Cadence(
        TOKEN_SECONDS, (WINDOW,), whole=True, passes=-(-steps // pass_steps), effort=steps,
        prompt_tokens=WINDOW,
    )  # fmt: skip
    return replace(PROMPT, cadence=cadence, most_tokens=700)


class Flows(Simulation):
    """Model 1 is a flow, and model 0 streams small chunks."""

    def __init__(self):
        super().__init__(GPU, rows=64, models=2)
        self.models[1].costs = CostModel()
        self.run([Caller(0, [64], model=1, prompt=flow(1))])
        self.plans.clear()

    def execute(self, plan):
        if not isinstance(plan, Vocode) or not plan.chunks[0].prompt.cadence.whole:
            return super().execute(plan)
        outcome = Outcome(0.001)
        for index, chunk in enumerate(plan.chunks):
            cadence, tokens = chunk.prompt.cadence, chunk.stop - chunk.start
            steps = cadence.effort / cadence.passes
            outcome.seconds += steps * STEP_SECONDS * (WINDOW + tokens) / (2 * WINDOW)
            done = chunk.pass_number + 1 == cadence.passes
            outcome.audio[index] = np.zeros(round(done * tokens * TOKEN_SECONDS * RATE), "f4"), done
        self.now += outcome.seconds
        return outcome


def test_a_chunk_has_every_token_and_takes_its_passes_in_order():
    simulation = Flows()
    assert_served(simulation.run([Caller(0, [250], model=1, prompt=flow(20))]))
    chunks = [
        chunk for plan in simulation.plans if isinstance(plan, Vocode) for chunk in plan.chunks
    ]
    assert [(c.start, c.pass_number) for c in chunks] == [
        (s, n) for s in (0, 200) for n in range(3)
    ]
    assert {len(chunk.tokens) for chunk in chunks} == {250}


@pytest.mark.full
@pytest.mark.parametrize("streamed", [True, False])
def test_a_long_flow_neither_stalls_nor_holds_back_another_models_streams(streamed):
    def stalled(pass_steps):
        listeners = [Caller(0.3 * n, [100] * 4) for n in range(20)]
        slow = Caller(1, [200] * 2, streamed, model=1, prompt=flow(128, pass_steps))
        Flows().run([*listeners, slow])
        return sum(each.stalled for each in listeners), max(each.first_audio for each in listeners)

    stall, first_audio = stalled(pass_steps=8)
    assert stall == 0 and first_audio < 0.3
    assert stalled(pass_steps=128)[1] > 1


@pytest.mark.full
@pytest.mark.parametrize("steps", [(8,), (32,), (4, 32, 128)], ids=str)
def test_under_overload_newcomers_wait_and_no_listener_stalls(steps):
    rng = np.random.default_rng(0)
    callers = [
        Caller(
            0.05 * n,
            rng.integers(100, 260, 4).tolist(),
            model=1,
            prompt=flow(steps[n % len(steps)]),
        )
        for n in range(480 // max(steps) + 20)
    ]
    Flows().run(callers)
    assert_served(callers)
    assert max(caller.first_audio for caller in callers) > 5


def test_unstreamed_callers_finish_one_after_another_and_not_all_at_the_end():
    callers = Flows().run([Caller(0, [200], False, model=1, prompt=flow(32)) for _ in range(8)])
    ends = sorted(caller.first_audio for caller in callers)
    assert ends[0] < 0.3 * ends[-1]


def test_a_flow_that_was_loaded_on_demand_is_measured_before_it_is_batched():
    simulation = Flows()
    simulation.models[1].costs = CostModel()
    simulation.run([Caller(0, [20], False, model=1, prompt=flow(2)) for _ in range(8)])
    first, second, *_ = (len(plan.chunks) for plan in simulation.plans if isinstance(plan, Vocode))
    assert first == 1 and second > 1
