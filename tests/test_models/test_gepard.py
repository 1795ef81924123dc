"""Gepard on stand-in weights: the design's invariants, its text, its voices and its speed."""

import asyncio
import copy
import random
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch
from support.graphing import Ops, decode, executor_for, padded, traced, watched
from support.peaks import Peak
from support.standins import CodesAsAudio, hear, run, watch_plans
from support.standins_gepard import mixed_requests, noise_gepard, noise_voice

from stretto.engine import InputError, Request, Voice
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.plans import Admission, Prefill, Step
from stretto.kernels.cache import KVCache
from stretto.models.contract import Chunk, Chunks
from stretto.models.gepard.model import CHUNK_FRAMES
from stretto.models.gepard.script import MOST_TOKENS, Script
from stretto.models.gepard.stretch import Stretch
from stretto.models.program import Program
from stretto.models.text.lexicon import Lexicon
from stretto.models.voice import Clip, default_voice

RATE = 22_050
LONG = "The train for the coast leaves from the second platform."
CODES = np.random.default_rng(0).integers(6, size=(12, 32))


@pytest.fixture(scope="module")
def tiny():
    return noise_gepard()


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr("stretto.engine.engine.PROBE", Request(text="Hi.", max_new_tokens=1))


@pytest.fixture
def talker(tiny):
    """The model with its codes for audio."""
    model = copy.copy(tiny)
    model.vocoder = lambda *_: CodesAsAudio()
    return model


def chunks(model, slot, edges, codes=CODES, **fields):
    prompt = next(model.prompts(Request(text="Hello.", **fields)))
    return [Chunk(slot, prompt, codes[:b], a, b, b == edges[-1], 0, 0) for a, b in pairwise(edges)]


def alone(model, pieces):
    vocoder = model.vocoder(1)
    return np.concatenate([decode(vocoder, [piece._replace(slot=0)])[0] for piece in pieces])


@pytest.mark.parametrize("name", ["tiny", pytest.param("full", marks=pytest.mark.full)])
def test_a_crowd_in_reused_rows_and_slots_hears_what_each_would_alone_and_streamed(name, tiny):
    model, requests = tiny if name == "tiny" else noise_gepard(name), mixed_requests(6, longest=9)

    async def scenario(engine):
        solo = [await hear(engine, request) for request in requests]
        with await engine.stream(Request(text="Cancelled.", cfg_scale=2)) as stream:
            await anext(aiter(stream))
        plans, whole = watch_plans(engine), (replace(r, stream=False) for r in requests)
        return solo, await asyncio.gather(*(hear(engine, r) for r in whole)), plans

    solo, together, plans = run(model, scenario, max_batch=5)
    for request, audio, expected in zip(requests, together, solo, strict=True):
        # In a pause, the least rounding error in a stretch's input would move its joins.
        np.testing.assert_allclose(audio, expected, atol=1e-3 * (request.speed == 1), rtol=0)
    assert max(len(plan.rows) for plan in plans if isinstance(plan, Step)) >= 3


@pytest.mark.parametrize("recorder", [None, watched, traced])
@torch.inference_mode()
def test_guided_and_unguided_rows_mix_in_any_order_eagerly_and_in_graphs(talker, recorder):
    def admission(request, rows):
        prompt = next(talker.prompts(request))
        sampling = replace(request.sampling(talker.spec.sampling), max_new_tokens=100)
        return Admission(prompt, rows[: len(prompt.spans)], sampling, request.seed)

    if recorder is traced:  # which is slow
        talker.backbone = copy.deepcopy(talker.backbone)
        del talker.backbone.layers[1:]
    batch = ActiveBatch(talker, KVCache(talker.spec.cache, 7, torch.float32, "cpu"))
    requests, seats, solo = mixed_requests(4, longest=8), [(3,), (5, 0), (1,), (2, 4)], []
    for request in requests:
        batch.prefill([lone := admission(request, (0, 1))], alone=True)
        solo.append(batch.step(lone.rows, 6)[:, 0])

    batch = ActiveBatch(talker, batch.cache)
    if recorder:
        one_each = {stage: stage.buckets[-1:] for stage in batch.stages}
        batch.capture_graphs(recorder, one_each | {batch.prefill_stage: [256]})
    batch.prefill([admission(requests[3], (0, 1))], alone=False)  # traced with other values
    batch.step((0, 1))
    batch.prefill(list(map(admission, requests, seats)), alone=False)  # the prompts wrap
    together = batch.step(range(6), 6)
    for rows, expected in zip(seats, solo, strict=True):
        assert together[:, rows[0]].tolist() == expected.tolist()


@pytest.mark.parametrize("recorder", [None, watched, pytest.param(traced, marks=pytest.mark.full)])
def test_chunks_of_any_lengths_share_a_call_eagerly_and_in_graphs(tiny, recorder):
    edges = [0, 2, 3], [0, 1, 2], [0, 3, 6]  # every turn below takes the same bucket
    streams = [chunks(tiny, slot, each, CODES[slot:]) for slot, each in enumerate(edges)]
    vocoder = tiny.vocoder(3)
    vocoder.tails.data[1:] = torch.nan
    executor = executor_for(vocoder, recorder)
    (a, b), (c, d), (e, f) = streams
    turns = [c, a], [e, d], [b, f]  # openings, an opening beside a later chunk, and endings
    heard = [[], [], []]
    for turn in turns:
        for chunk, audio in zip(turn, decode(vocoder, turn, executor), strict=True):
            heard[chunk.slot].append(audio)
    for parts, (_, last) in zip(heard, streams, strict=True):
        whole = alone(tiny, [last._replace(start=0)])
        np.testing.assert_allclose(np.concatenate(parts), whole, atol=5e-5, rtol=0)


def test_a_batch_over_the_largest_bucket_is_cut_and_stays_in_order(tiny, monkeypatch):
    monkeypatch.setattr("stretto.models.gepard.vocoder.MOST_FRAMES", 4)
    batch = [chunks(tiny, slot, [0, size], CODES[slot:])[0] for slot, size in enumerate((1, 2, 3))]
    vocoder = tiny.vocoder(3)
    heard = decode(vocoder, batch, executor_for(vocoder, padded))
    for audio, chunk in zip(heard, batch, strict=True):
        np.testing.assert_allclose(audio, alone(tiny, [chunk]), atol=5e-5, rtol=0)


@pytest.mark.parametrize("device", CHUNK_FRAMES)
def test_the_largest_inputs_have_a_bucket_and_are_planned_without_a_tensor(
    tiny, device, monkeypatch
):
    monkeypatch.setitem(CHUNK_FRAMES, "cpu", CHUNK_FRAMES[device])
    vocoder, decoder, program = tiny.vocoder(70), tiny.decoder(2), Program()
    with Ops() as ops:
        request = Request(text="x", cfg_scale=2, speed=4)
        prompt = tiny.prompt([1] * MOST_TOKENS, tiny.null_prefix, request)
        ids, *_ = decoder.inputs([prompt], Program())
        size = max(prompt.cadence.sizes)
        chunk = Chunk(0, prompt, CODES.repeat(size, 0), 0, size, False, 0, 0)
        vocoder.plan(Chunks.of([chunk._replace(slot=slot) for slot in range(70)]), program)
    assert not ops.counts and len(ids) <= decoder.buckets[-1]
    assert program.output_rows == 70 * size
    assert max(call.size for call in program.calls) <= vocoder.stage.buckets[-1]


def test_a_failed_batch_leaves_every_slot_as_it_was(tiny):
    first, second = chunks(tiny, 0, [0, 2, 4])
    vocoder = tiny.vocoder(2)
    opening = decode(vocoder, [first])
    with tiny.codec.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        decode(vocoder, [second, *chunks(tiny, 1, [0, 1])])
    audio = np.concatenate(opening + decode(vocoder, [second]))
    np.testing.assert_array_equal(audio, alone(tiny, [first, second]))


def test_the_spec_counts_what_is_on_the_device(tiny):
    networks = tiny.backbone, tiny.frames, tiny.cloner, tiny.codec
    held = [tensor for each in networks for tensor in (*each.parameters(), *each.buffers())]
    held += tiny.words, tiny.decoder(1).voices.data
    assert tiny.spec.weight_bytes == pytest.approx(sum(t.nbytes for t in held), rel=1e-3)
    one, two = (tiny.vocoder(slots).tails.data.nbytes for slots in (1, 2))
    assert tiny.spec.slot_bytes == two - one and tiny.words.dtype == torch.bfloat16


def test_audio_starts_after_two_frames_and_every_frame_is_delivered(tiny):
    async def scenario(engine):
        requests = (Request(text="Hi.", stop_threshold=1, max_new_tokens=n) for n in (1, 2, 3, 13))
        return [[len(chunk) // 1024 async for chunk in await engine.stream(r)] for r in requests]

    assert run(tiny, scenario) == [[1], [2], [2, 1], [2, 2, 4, 5]]


def test_the_settings_for_stopping_and_guidance(talker):
    base = Request(text="Good day.", seed=1, stop_threshold=1, max_new_tokens=8)
    changes = [
        {},
        {"stop_threshold": 0, "min_new_tokens": 0},
        {"stop_threshold": 0, "min_new_tokens": 5},
        {"cfg_scale": 1},
        {"cfg_scale": 3, "cfg_frames": 0},
        {"cfg_scale": 3},
        {"seed": 2},
    ]
    requests = [replace(base, **change) for change in changes]
    heard = run(talker, lambda engine: asyncio.gather(*(hear(engine, r) for r in requests)))
    assert [len(codes) // 32 for codes in heard] == [8, 1, 5, 8, 8, 8, 8]
    assert [np.array_equal(codes, heard[0]) for codes in heard[3:]] == [True, True, False, False]
    assert [len(next(talker.prompts(r)).spans) for r in requests[3:6]] == [1, 1, 2]


@torch.inference_mode()
def test_codes_are_drawn_independently_and_only_from_their_own_levels(tiny):
    prompt, hot = (
        next(tiny.prompts(Request(text="Hi."))),
        replace(tiny.spec.sampling, temperature=10),
    )
    batch = ActiveBatch(tiny, KVCache(tiny.spec.cache, 8, torch.float32, "cpu"))
    batch.prefill([Admission(prompt, (row,), hot, row) for row in range(8)], alone=True)
    codes = batch.step(range(8), 40)[..., :-1]
    assert tuple(codes.max(axis=(0, 1)) + 1) == (8, 7, 6, 6) * 8
    neighbours = np.concatenate([codes[1:], codes[:-1]], axis=2).reshape(-1, 64)
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(64)).max() < 0.3


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.8, 1.01, 1.7, 4])
def test_a_stretch_keeps_the_pitch_and_the_end_however_it_is_cut(speed):
    time = np.arange(2 * RATE) / RATE
    tones = np.sin(2 * np.pi * np.where(time < 1.7, 220, 660) * time).astype(np.float32)
    whole = Stretch(RATE, speed)(tones, last=True)
    assert len(whole) == round(len(tones) / speed) and whole.dtype == np.float32
    for part, pitch in ((whole[: len(whole) // 2], 220), (whole[-len(whole) // 10 :], 660)):
        assert np.abs(np.fft.rfft(part, RATE)).argmax() == pytest.approx(pitch, rel=0.02)

    cuts = sorted(random.Random(0).sample(range(1024, len(tones), 1024), 12))
    stretch, pieces = Stretch(RATE, speed), np.split(tones, cuts)
    parts = [stretch(piece, last=piece is pieces[-1]) for piece in pieces]
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-6)


@pytest.mark.parametrize("speed", [0.25, 0.9, 1.5, 4])
def test_the_first_chunk_has_audio_at_any_speed(tiny, speed):
    prompt = next(tiny.prompts(Request(text="Hi.", speed=speed)))
    opening = noise_voice(1).clip.samples[: 1024 * prompt.cadence.sizes[0]]
    assert len(prompt.filter()(opening, False)) >= 1024
    assert len(prompt.filter()(opening[:1024], True)) == round(1024 / speed)


def test_the_engine_stretches_what_the_codec_makes(tiny):
    plain = Request(text="Hi.", seed=0, stop_threshold=1, max_new_tokens=5)
    requests = plain, replace(plain, speed=0.8)
    made, slow = run(tiny, lambda engine: asyncio.gather(*(hear(engine, r) for r in requests)))
    assert next(tiny.prompts(plain)).filter is None
    np.testing.assert_allclose(slow, Stretch(RATE, 0.8)(made, last=True), atol=1e-3, rtol=0)


@pytest.mark.parametrize("speed", [0.25, 1, 1.01, 2, 3, 4])
def test_cudas_chunks_are_drawn_well_before_a_listener_needs_them(tiny, speed, monkeypatch):
    step_seconds, spare_seconds = 0.003, 0.04
    monkeypatch.setitem(CHUNK_FRAMES, "cpu", CHUNK_FRAMES["cuda"])
    prompt = next(tiny.prompts(Request(text="Hi.", speed=speed)))
    sizes, samples = prompt.cadence.sizes, noise_voice(10).clip.samples
    stretch = prompt.filter() if prompt.filter else lambda audio, last: audio
    sent = accumulate(len(stretch(samples[: 1024 * size], False)) / RATE for size in sizes)
    for seconds, frames in zip(sent, accumulate([*sizes[1:], sizes[-1]]), strict=True):
        assert seconds - step_seconds * frames >= spare_seconds


@torch.inference_mode()
def test_a_long_clip_is_encoded_in_windows_as_in_one_pass(tiny, monkeypatch):
    encoder, samples = tiny.cloner.encoder, torch.from_numpy(noise_voice(5).clip.samples)
    with Peak() as whole:
        expected = encoder(samples)
    monkeypatch.setattr("stretto.models.gepard.cloning.WINDOW", 24)
    with Peak() as windowed:
        torch.testing.assert_close(encoder(samples), expected, atol=1e-5, rtol=0)
    assert windowed.bytes < 0.6 * whole.bytes


def test_text_is_cleaned_respelled_and_cut_as_for_every_model(tiny, tmp_path):
    (tmp_path / "words").write_text("nginx  engine x\n")
    script = Script(tiny.script.tokenize, Lexicon.load(tmp_path / "words"))
    text = "# Hi 😀\n\nRun **nginx** now. ¿Qué tal?"
    [line] = script.lines(Request(text=text))
    assert (line.text, line.span) == ("Hi. Run engine x now. ¿Qué tal?", (0, len(text)))
    assert [line.text for line in script.lines(Request(text=text, normalize=False))] == [text]
    assert next(script.lines(Request(text="Hi, you.", split_method="cut0"))).text == "Hi, you."


@pytest.mark.parametrize("stream", [True, False])
def test_short_sentences_join_a_neighbour(tiny, stream):
    segments = [f"Yes. No. {LONG}", LONG, f"Well? {LONG} Bye."]
    text = " ".join(segments)
    prompts = tiny.prompts(Request(text=text, stream=stream, voice=noise_voice(0.5)))
    assert [text[slice(*prompt.text_span)] for prompt in prompts] == segments


def test_the_default_voice_is_one_speaker_throughout_a_request(talker):
    async def more():
        yield " Bye."

    async def scenario(engine):
        async def prefixes(text, more=None):
            plans = watch_plans(engine)
            async for _ in await engine.stream(Request(text=text, max_new_tokens=1), more):
                pass
            prefills = (plan for plan in plans if isinstance(plan, Prefill))
            return [id(each.prompt.prefix) for plan in prefills for each in plan.admissions]

        several = f"{LONG} {LONG}", 'Hi. <break time="10ms"/> Bye.'
        return [await prefixes(text) for text in (LONG, *several)], await prefixes("Hi.", more())

    (one, sentences, runs), pieces = run(talker, scenario)
    assert one == [id(talker.null_prefix)]
    assert sentences == runs == pieces == [id(talker.cloner.prefix(default_voice().clip))] * 2


@pytest.mark.parametrize("text", ["слово " * 80, "See https://example.com" + "/ab" * 400, "ﷺ" * 90])
def test_a_segment_too_long_for_a_row_is_cut_without_loss_or_refused_unsplit(text):
    script = Script(lambda text, _: list(text.encode()))
    lines = list(script.lines(Request(text=text)))
    assert max(len(line.ids) for line in lines) <= MOST_TOKENS
    read = "".join(text[slice(*line.span)] for line in lines)
    assert [*filter(str.isalnum, read)] == [*filter(str.isalnum, text)]
    with pytest.raises(InputError, match="Leave split on"):
        next(script.lines(Request(text=text, split=False)))


def test_the_longest_prompt_leaves_room_for_every_frame(tiny):
    prompt = tiny.prompt([1] * MOST_TOKENS, tiny.null_prefix, Request(text="x", cfg_scale=2))
    assert prompt.spans[0].length + tiny.spec.sampling.max_new_tokens == tiny.spec.cache.columns


def test_the_guards_bound_grows_with_what_there_is_to_say(tiny):
    texts = ("No.", "It is on the table.", "It is $1,234,567.89")
    assert [next(tiny.prompts(Request(text=text))).most_tokens for text in texts] == [118, 214, 574]


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"text": "... 😀"}, "input", "nothing to speak"),
        ({"text": "Hi. And \ud83d", "normalize": False}, "input", "not valid Unicode"),
        ({"voice": noise_voice(0.49)}, "ref_audio", "too short"),
        ({"voice": noise_voice(60.1)}, "ref_audio", "too long"),
        ({"voice": Voice(Clip(np.full(RATE, np.nan, np.float32), RATE))}, "ref_audio", "finite"),
    ],
)
def test_what_cannot_be_spoken_is_refused_before_any_audio(tiny, fields, param, words):
    with pytest.raises(InputError, match=words) as caught:
        next(tiny.prompts(Request(**{"text": "Hello."} | fields)))
    assert caught.value.param == param


def test_a_short_clip_gets_a_warning_and_voices_are_cached_by_content(tiny, caplog):
    tiny.check_voice(noise_voice(3))
    assert not caplog.text
    clip = Clip(noise_voice(0.5).clip.samples[:4000], 8000)
    prefix = tiny.cloner.prefix(clip)
    assert "may be cloned poorly" in caplog.text and prefix.shape == (8, 64)
    assert tiny.cloner.prefix(Clip(clip.samples.copy(), 8000)) is prefix
    assert not np.allclose(tiny.cloner.prefix(Clip(clip.samples[::-1], 8000)), prefix)
