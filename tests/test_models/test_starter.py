"""The starter voice on its trained weights, by ear and by its invariants."""

import asyncio
import json
import random
import shutil
from base64 import b64decode
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import SENTENCES
from support.graphing import Ops, decode, executor_for, padded, skipped, traced, watched
from support.listening import misheard, word_error_rate
from support.standins import hear, randomised, run

from stretto.engine import Engine, InputError, LoadError, Request
from stretto.models.contract import Chunk, Chunks
from stretto.models.layers.vits import Vits, VitsConfig
from stretto.models.program import Program, Stage
from stretto.models.starter import model, tokens
from stretto.models.starter.vocoder import StarterVocoder

LONG = SENTENCES[11]
WORDS = [
    "Yes", "No", "Hello.", "Okay", "Thanks!", "Stop", "Seven", "Tomorrow", "What?", "Sorry",
    "Goodbye", "Please", "Water", "Correct", "Maybe", "Wait!", "Really?", "Monday", "Left",
    "Welcome", "Go", "Help", "Done", "Why?", "Absolutely", "Coffee", "Next", "Good", "Again",
    "Cancel",
]  # fmt: skip


@pytest.mark.parametrize(
    ("sentences", "limit"),
    [(SENTENCES[1::8], 0.1), pytest.param(SENTENCES, 0.05, marks=pytest.mark.full)],
    ids=["some", "all"],
)
def test_whisper_understands_concurrent_requests_with_default_settings(server, sentences, limit):
    assert word_error_rate(server, sentences) <= limit


@pytest.mark.full
def test_whisper_understands_lone_words(server):
    """With no context, Whisper mishears about one word in ten of the teacher's too."""
    assert word_error_rate(server, WORDS) <= 0.2


@pytest.mark.full
def test_whisper_hears_all_of_two_thousand_words(server):
    rng, paragraphs = random.Random(0), []
    while len(" ".join(paragraphs).split()) < 2000:
        paragraphs.append(" ".join(rng.sample(SENTENCES, 5)))
    text = "\n\n".join(paragraphs)
    reply = server.speak(text, stream_format="sse", response_format="pcm", sample_rate=16_000)
    events = [json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: {")]
    data = b"".join(b64decode(event["audio"]) for event in events if "audio" in event)
    samples = np.frombuffer(data, "<i2") / np.float32(32768)

    stamps = [event for event in events if event["type"] == "speech.audio.timestamp"]
    assert " ".join(stamp["text"] for stamp in stamps).split() == text.split()
    groups = [stamps[start : start + 4] for start in range(0, len(stamps), 4)]  # each under 30 s
    said = [" ".join(stamp["text"] for stamp in group) for group in groups]
    clips = [samples[int(g[0]["start"] * 16_000) : int(g[-1]["end"] * 16_000)] for g in groups]
    assert misheard(said, [(clip, 16_000) for clip in clips]) <= 0.05


def test_streamed_and_batched_equal_whole_and_alone(starter):
    requests = [
        Request(text=text, seed=seed, speed=speed)
        for seed, (text, speed) in enumerate(
            [("No.", 1), (LONG, 1), (" ".join(SENTENCES[:3]), 1), ("Slowly.", 0.25), (LONG, 4)]
        )
    ]

    async def scenario(engine):
        streamed = await asyncio.gather(*(hear(engine, request) for request in requests))
        return streamed, [(await engine.synthesize(request)).samples for request in requests]

    for streamed, whole in zip(*run(starter, scenario), strict=True):
        assert whole.std() > 0.01
        np.testing.assert_allclose(streamed, whole, atol=1e-3, rtol=0)


def test_the_decoder_speaks_every_phone_in_order_and_stops(starter, monkeypatch):
    texts = [
        "Oh.",
        "I",
        "Very " * 30 + "good.",
        "7 " * 90,
        LONG,
        "a" * 150,
        *SENTENCES[:20],
        *WORDS,
    ]
    places = {}

    class Recording:
        hop = 1
        stages = (Stage(lambda size: torch.ones(size, 1), [64], lambda _: [], outputs=True),)

        def plan(self, chunks, program):
            codes = np.split(chunks.tokens[:, 0], chunks.offsets[1:])
            for prompt, own in zip(chunks.prompts, codes, strict=True):
                places[prompt] = tokens.decode(own)[0]
            begins = program.add(*self.stages, len(codes)) + np.arange(len(codes))
            return begins, begins + 1

    monkeypatch.setattr(starter, "vocoder", lambda slots: Recording())

    async def scenario(engine):
        places.clear()  # of the warm-up
        await asyncio.gather(*(engine.synthesize(Request(text=text, seed=0)) for text in texts))

    run(starter, scenario)
    assert len(places) >= len(texts)
    for prompt, spoken in places.items():
        assert spoken[np.diff(spoken, prepend=-1) != 0].tolist() == [*range(len(prompt.phones))]


def small_vocoder(starter, slots):
    """The trained refiner before a small VITS, with every slot full of NaN."""
    config = VitsConfig(32, (2,), (4,), (3,), ((1,),), False, hidden=16, couplings=1)
    vocoder = StarterVocoder(starter.refiner, randomised(Vits(config)), slots)
    vocoder.scripts[:] = vocoder.streams.tails.data[1:] = torch.nan
    return vocoder


def segment(starter, slot, phones, speed, cuts):
    """The chunks of a script whose phones last 1, 2, 3, ... tokens."""
    prompt = starter.prompt([("S", "IY1") * (phones // 2)], speed)
    codes = tokens.encode(1 + np.arange(len(prompt.phones)) % tokens.LONGEST_PHONE)[:, None]
    return [
        Chunk(slot, prompt, codes[:stop], start, stop, index == len(cuts), slot, 0.5)
        for index, (start, stop) in enumerate(pairwise([0, *cuts, len(codes)]))
    ]


@pytest.mark.parametrize("recorder", [None, padded, watched, traced])
def test_chunks_in_a_batch_and_in_graphs_equal_each_segment_whole(starter, recorder):
    plans = [(2, 0.25, [3, 10]), (10, 1, [7, 75]), (8, 4, [30, 31]), (4, 1.7, [1, 2, 21])]
    vocoder = small_vocoder(starter, len(plans))
    vocoder.read_stage = replace(vocoder.read_stage, buckets=[64])
    vocoder.streams.stage = replace(vocoder.streams.stage, buckets=[192])
    vocoder.stages = [vocoder.read_stage, vocoder.streams.stage]
    executor = executor_for(vocoder, recorder)
    queues = [segment(starter, slot, *plan) for slot, plan in enumerate(plans)]
    heard, late = [[] for _ in plans], [queues[3], queues[0]]
    queues = queues[1:3]
    while batch := [queue.pop(0) for queue in queues if queue]:
        for chunk, audio in zip(batch, decode(vocoder, batch, executor), strict=True):
            heard[chunk.slot].append(audio)
        queues, late = queues + late, []
    for slot, (phones, speed, _) in enumerate(plans):
        [whole] = decode(vocoder, segment(starter, slot, phones, speed, []))
        assert whole.std() > 0.01
        np.testing.assert_allclose(np.concatenate(heard[slot]), whole, atol=1e-4)


def test_the_longest_segments_fit_the_buckets_and_their_plan_runs_no_tensor_op(starter):
    speeds = [0.25, 1, *[4] * 68]
    vocoder, program = small_vocoder(starter, len(speeds)), Program()
    codes = np.zeros((tokens.LONGEST_SEGMENT, 1), np.int64)
    prompts = [starter.prompt([("S",) * (tokens.PLACES - 2)], speed) for speed in speeds]
    chunks = [Chunk(i, p, codes, 0, len(codes), True, 0, 0.5) for i, p in enumerate(prompts)]
    with Ops() as ops:
        begins, ends = vocoder.plan(Chunks.of(chunks), program)
    assert not ops.counts
    frames = tokens.FRAMES_PER_TOKEN * len(codes)
    assert (ends - begins).tolist() == [vocoder.hop * frames / speed for speed in speeds]
    with torch.inference_mode():
        assert executor_for(vocoder, skipped).run(program).numel() >= ends.max()


def test_speed_scales_the_length(starter):
    engine = Engine(starter)
    normal, fast = (engine.say(Request(text="Good morning.", seed=0, speed=s)) for s in (1, 2))
    assert normal.sample_rate == 22_050
    assert len(normal.samples) / len(fast.samples) == pytest.approx(2, rel=0.02)


def test_text_that_overflows_a_script_is_cut_without_loss_or_refused_unsplit(starter):
    text = "7 " * 100  # 200 characters, 500 phones
    scripts = [prompt.phones // 2 for prompt in starter.prompts(Request(text=text))]
    assert max(map(len, scripts)) <= tokens.PLACES
    assert sum((script == tokens.PHONE_IDS["V"]).sum() for script in scripts) == 100
    with pytest.raises(InputError, match="Leave split on"):
        next(starter.prompts(Request(text=text, split=False)))


def test_tokens_give_back_the_timing_they_were_made_from():
    places, before, after = tokens.decode(tokens.encode(np.array([1, 3, 2])))
    assert places.tolist() == [0, 1, 1, 1, 2, 2]
    assert before.tolist() == [0, 0, 1, 2, 0, 1]
    assert after.tolist() == [0, 2, 1, 0, 1, 0]


def test_the_shipped_weights_are_small():
    assert model.WEIGHTS.stat().st_size < 12e6


def test_a_folder_can_hold_the_weights_and_a_damaged_file_is_named(tmp_path):
    shutil.copy(model.WEIGHTS, tmp_path)
    assert Engine(str(tmp_path)).say("Hello.").samples.std() > 0.01
    for name in ("en_US-ljspeech-medium.onnx", "starter.safetensors"):
        (tmp_path / name).write_bytes(b"<html>Not found</html>")
        with pytest.raises(LoadError, match=name):
            Engine(str(tmp_path))
