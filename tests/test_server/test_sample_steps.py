"""GPT-SoVITS v3's own fields, over HTTP."""

import pytest
from support.serving import serving
from support.standins import watch_plans
from support.standins_flow import noise_flow

from stretto.engine import Engine
from stretto.engine.plans import Vocode

pytestmark = pytest.mark.full
TTS = {"text": "Hi.", "text_lang": "en", "ref_audio_path": "default", "prompt_lang": "en"}


@pytest.fixture(scope="module")
def v3():
    with serving(Engine(noise_flow("v3_tiny"), guard=False, max_batch=2)) as server:
        yield server


def test_both_routes_take_the_steps_that_are_asked_for_up_to_the_limit(v3):
    plans = watch_plans(v3.engine)
    routes = (
        lambda steps: v3.speak("Hi.", max_new_tokens=12, sample_steps=steps),
        lambda steps: v3.client.post("/tts", json=TTS | {"sample_steps": steps, "seed": 0}),
    )
    for ask, steps in zip(routes, (3, 2), strict=True):
        plans.clear()
        assert ask(steps).status_code == 200
        chunks = [chunk for plan in plans if isinstance(plan, Vocode) for chunk in plan.chunks]
        assert [chunk.pass_number for chunk in chunks if not chunk.start] == list(range(steps))
        for refused in (ask(0), ask(129)):
            assert refused.status_code == 400 and "sample_steps" in refused.text


def test_super_sampling_is_refused(v3):
    reply = v3.client.post("/tts", json=TTS | {"super_sampling": True})
    assert reply.status_code == 400 and "super_sampling is not supported" in reply.text
