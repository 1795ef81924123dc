"""The limit on the silence that one request adds."""

import asyncio

import pytest
from support.speaking import humming

from stretto.engine import InputError, Request

SENTENCE = "This is a whole sentence of ordinary length. "
BREAK = '<break time="30s"/>'


def first_audio(text, **fields):
    async def scenario():
        async with humming() as engine:
            return await anext(aiter(await engine.stream(Request(text=text, **fields))))

    return asyncio.run(scenario())


@pytest.mark.parametrize(
    "text", [SENTENCE * 400, (SENTENCE + BREAK) * 100], ids=["alone", "breaks"]
)
def test_over_an_hour_of_pauses_is_refused_before_any_audio(text):
    with pytest.raises(InputError, match="3,600 s at most") as refusal:
        first_audio(text, pause=10)
    assert refusal.value.param == "pause"
    assert len(first_audio(text, pause=5))


def test_the_usual_pause_is_never_refused():
    assert len(first_audio("Hello, " * 14_000, pause=0.3, split_method="cut5"))
