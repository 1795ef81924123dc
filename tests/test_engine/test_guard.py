"""The guard on the output, timestamps, and text that arrives in pieces."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.standins import CodesAsAudio, TokenModel, hear, noise_starter, run, small_t2s

from stretto.engine import Request, SynthesisError
from stretto.kernels.noise import derive_key

FIRST_KEY = derive_key(0, 0)
FAULTS = ["empty", "runaway", "loop", "silence", "nan"]


class Scripted(TokenModel):
    """Counts from 1 to 100, unless the fault is for every draw or for the first key's."""

    def __init__(self, fault, *, always=False):
        super().__init__(small_t2s(400))
        self.fault, self.always = fault, always

    def random_prompt(self, text):
        return replace(super().random_prompt(text), most_tokens=200)

    def decoder(self, rows):
        decoder = super().decoder(rows)

        def step(rows, draw, attend):
            counts, fault = draw.counts, self.fault
            faulty = (draw.keys == FIRST_KEY) | (self.always and draw.keys != 0)
            tokens = torch.where(faulty & (fault == "loop"), counts % 5, counts) + 1
            ends = torch.where(faulty, {"empty": 0, "runaway": 999}.get(fault, 100), 100)
            return tokens[:, None], counts == ends

        decoder.step = step
        return decoder

    def vocoder(self, slots):
        vocoder = CodesAsAudio()

        def scale(chunk):
            faulty = self.always or chunk.key == FIRST_KEY
            return {"silence": 0, "nan": np.nan}.get(self.fault, 1) if faulty else 1

        vocoder.decode = lambda chunks: [
            audio * scale(chunk)
            for chunk, audio in zip(chunks, CodesAsAudio().decode(chunks), strict=True)
        ]
        return vocoder


def outcome(fault, *, stream, always=False, guard=True, **fields):
    """The samples that came, the error if any, and the guard's counts."""
    model = Scripted(None)

    async def scenario(engine):
        model.fault, model.always = fault, always
        audio, error = [], None
        heard = await engine.stream(Request(text="a|b|c", seed=0, stream=stream, **fields))
        try:
            async for chunk in heard:
                audio += chunk.tolist()
        except SynthesisError as caught:
            error = caught
        return audio, error, {k: n for k, n in heard.events.items() if k != "stall"}

    return run(model, scenario, guard=guard, max_batch=3)


@pytest.mark.parametrize(
    ("fault", "stream"),
    [*((fault, False) for fault in FAULTS), ("empty", True), ("silence", True), ("nan", True)],
)
def test_a_faulty_segment_that_nobody_has_heard_is_made_again(fault, stream):
    expected = [*range(1, 101)] * 3
    assert outcome(fault, stream=stream) == (expected, None, {f"{fault}_retried": 1})


@pytest.mark.parametrize("fault", ["runaway", "loop"])
def test_one_that_is_partly_sent_ends_its_stream_with_an_error(fault):
    audio, error, events = outcome(fault, stream=True)
    assert 0 < len(audio) < 200 and error and events == {f"{fault}_failed": 1}


@pytest.mark.parametrize("fault", FAULTS)
def test_retries_run_out(fault):
    audio, error, events = outcome(fault, stream=False, always=True)
    assert not audio and error and events == {f"{fault}_retried": 2, f"{fault}_failed": 1}


def test_no_guard_and_a_callers_limit_let_everything_through_but_nan_and_nothing():
    for fault, length in {"runaway": 400, "loop": 100, "silence": 100}.items():
        audio, error, events = outcome(fault, stream=False, guard=False)
        assert length - 10 <= len(audio) - 200 <= length and not error and not events
    assert len(outcome("runaway", stream=True, max_new_tokens=300)[0]) == 500
    for fault in ("nan", "empty"):
        assert outcome(fault, stream=False, guard=False)[2] == {f"{fault}_failed": 1}


class Pausing(TokenModel):
    """Draws the given tokens, of which 0 is silent, whatever the seed."""

    def __init__(self):
        super().__init__(small_t2s(400))
        self.script = torch.arange(1, 101)

    def random_prompt(self, text):
        prompt = super().random_prompt(text)
        return replace(prompt, most_tokens=200, fewest_tokens=20, silent_tokens=(0,))

    def decoder(self, rows):
        decoder = super().decoder(rows)
        decoder.step = lambda rows, draw, attend: (
            self.script[draw.counts % len(self.script), None],
            draw.counts == len(self.script),
        )
        return decoder


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ([*range(1, 51), *[0] * 300], None),
        ([*range(1, 31), *[0] * 130, *range(31, 61)], None),
        ([*range(1, 11), *[0] * 300], "runaway"),
        ([*range(1, 51), *[0] * 130, *range(51, 200)], "runaway"),
        ([*[1, 2, 3, 0] * 40, *[0] * 30], "loop"),
        ([0] * 100, "silence"),
    ],
    ids=["trailing", "inner", "too little speech", "cut in a word", "loop", "no speech"],
)
def test_runs_of_silent_tokens_are_no_fault_and_hide_none(script, fault, stream):
    model = Pausing()

    async def scenario(engine):
        model.script, audio = torch.tensor(script), []
        heard = await engine.stream(Request(text="a", stream=stream))
        with suppress(SynthesisError):
            async for chunk in heard:
                audio += chunk.tolist()
        return audio, [event for event in heard.events if event.endswith("_failed")]

    audio, failures = run(model, scenario, guard=True)
    assert failures == ([f"{fault}_failed"] if fault else [])
    assert fault or audio == script[:200]


def test_text_that_comes_in_pieces_has_the_timestamps_of_the_whole():
    pieces = ["Good morning. ", "*** ", "It is late. Come in."]
    request = Request(text=pieces[0], seed=0, min_new_tokens=20, max_new_tokens=20)

    async def scenario(engine):
        async def more():
            while not stream.timestamps:  # noqa: ASYNC110 - speech must start without the rest
                await asyncio.sleep(0.001)
            for piece in pieces[1:]:
                yield piece

        stream = await engine.stream(request, more())
        return np.concatenate([chunk async for chunk in stream]), stream.timestamps

    audio, timestamps = run(noise_starter(width=32), scenario)
    spoken = ["".join(pieces)[stamp.text_start : stamp.text_end] for stamp in timestamps]
    assert spoken == ["Good morning.", "It is late.", "Come in."]
    length, pause = 20 * 512 / 22_050, 5512 / 22_050
    expected = [(index * (length + pause), index * (length + pause) + length) for index in range(3)]
    np.testing.assert_allclose([stamp[:2] for stamp in timestamps], expected)
    assert len(audio) == 3 * (20 * 512 + 5512)


def test_closing_a_stream_that_is_waiting_for_text_lets_go_of_its_model():
    async def scenario(engine):
        async def never():
            yield await asyncio.Future()

        with await engine.stream(Request(text="text", max_new_tokens=2), never()) as stream:
            await anext(chunks := aiter(stream))
        await hear(engine, Request(text="text", max_new_tokens=2))
        await asyncio.sleep(0.01)
        await chunks.aclose()
        return engine._models.pinned["default"].leases

    assert run(TokenModel(small_t2s()), scenario) == set()
