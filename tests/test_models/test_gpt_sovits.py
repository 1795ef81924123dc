"""GPT-SoVITS on stand-in weights: upstream's recordings, and many callers at once."""

import asyncio
import random
from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np
import pytest
import torch
from support.graphing import Ops, decode, executor_for, traced, watched
from support.sovits_cases import MAIN, OTHER, VOICES
from support.standins import REFERENCE, hear, random_request, run, watch_plans

from stretto.engine import InputError, Request, Voice
from stretto.engine.costs import Rate
from stretto.engine.plans import Prefill, Step
from stretto.models.contract import MOST_VOCODER_GRAPHS, Chunk, Chunks
from stretto.models.gpt_sovits import model as model_module
from stretto.models.gpt_sovits.conditioning import Phones, Reference
from stretto.models.gpt_sovits.vocoder import MOST_PHONES, MOST_TOKENS
from stretto.models.program import Program
from stretto.models.registry import Loader
from stretto.models.voice import Clip, default_voice

REAL_SIZES = [pytest.param(n, marks=pytest.mark.full) for n in ("v1", "v2", "v2Pro", "v2ProPlus")]


@pytest.fixture(scope="module")
def tiny(checkpoint):
    return Loader("cpu").load(str(checkpoint("tiny")))


def prompt_for(model, phones, timbre, **fields):
    phones = Phones(phones.astype(np.int64))
    reference = Reference(phones, phones.ids, timbre[None].astype(np.float32))
    return model.prompt(phones, reference, Request(text="prepared", **{"stream": False} | fields))


def chunks_of(slot, prompt, tokens, sizes, noise_scale=0):
    tokens, stops = tokens.astype(np.int64)[:, None], np.cumsum(sizes).tolist()
    return [
        Chunk(
            slot, prompt, tokens[:stop] if prompt.streamed else tokens,
            start, stop, stop == len(tokens), len(tokens), noise_scale,
        )
        for start, stop in pairwise([0, *stops])
    ]  # fmt: skip


def vocode(model, recorded, sizes, **fields):
    """The recorded tokens' audio, in chunks of these sizes."""
    prompt = prompt_for(model, recorded["phone_ids"], recorded["ge"], **fields)
    vocoder, chunks = model.vocoder(1), chunks_of(0, prompt, recorded["tokens"], sizes)
    return np.concatenate([decode(vocoder, [chunk])[0] for chunk in chunks])


def random_segment(model, seed, slot, phones, sizes, **fields):
    """Its chunks, with a timbre of its own and with noise."""
    rng = np.random.default_rng(seed)
    prompt = prompt_for(model, rng.integers(700, size=phones), rng.normal(size=512), **fields)
    return chunks_of(slot, prompt, rng.integers(1024, size=sum(sizes)), sizes, 0.5)


def alone(model, segment):
    vocoder = model.vocoder(1)
    return np.concatenate([decode(vocoder, [chunk._replace(slot=0)])[0] for chunk in segment])


@pytest.mark.parametrize("name", ["tiny", *REAL_SIZES])
def test_sovits_meets_its_recordings(name, checkpoint):
    model = Loader("cpu").load(str(checkpoint(name)))
    recorded = np.load(REFERENCE / f"recorded/sovits_{name}.npz")
    tolerance, flow, outputs = 1e-3 if "Pro" in name else 2e-4, model.vits.flow, []
    for network in (model.encoder, flow):
        network.register_forward_hook(lambda *io: outputs.append(io[2].clone()))
    vocode(model, recorded, [len(recorded["tokens"])])
    (mean, log_std), z = outputs[0].chunk(2, dim=1), outputs[1][flow.lag :][: len(outputs[0])]
    for key, found in {"prior_mean": mean, "prior_log_std": log_std, "z": z}.items():
        np.testing.assert_allclose(found.T[::8], recorded[key], atol=tolerance, rtol=0)

    for key, speed in {"waveform": 1, "waveform_speed_1_25": 1.25}.items():
        audio = vocode(model, recorded, [len(recorded["tokens"])], speed=speed)
        np.testing.assert_allclose(audio, recorded[key], atol=5e-4, rtol=0)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1, 1.25, 4])
def test_chunks_neither_repeat_nor_drop_samples(tiny, speed):
    recorded = dict(np.load(REFERENCE / "recorded/sovits_tiny.npz"))
    recorded["tokens"] = np.random.default_rng(0).integers(1024, size=int(70 * max(speed, 0.4)))
    total = len(recorded["tokens"])
    sizes = [total * 3 // 5, 4, total - total * 3 // 5 - 4]
    whole = vocode(tiny, recorded, [total], speed=speed)
    np.testing.assert_allclose(vocode(tiny, recorded, sizes, speed=speed), whole, atol=1e-4)
    assert vocode(tiny, recorded, sizes, speed=speed, stream=True).shape == whole.shape


@pytest.mark.parametrize("recorder", [None, watched], ids=["eager", "in buckets"])
def test_a_batch_equals_its_segments_alone_whatever_else_the_pools_hold(tiny, recorder):
    segments = [
        random_segment(tiny, 0, 3, 40, [26, 3], stream=True),
        random_segment(tiny, 1, 0, 1, [1]),
        random_segment(tiny, 2, 2, 30, [9, 4], speed=1.7),
    ]
    broken = random_segment(tiny, 3, 1, 5, [2, 2], stream=True, speed=0.8)
    broken[0].prompt.timbre[:] = np.nan
    vocoder = tiny.vocoder(4)
    for pool in (vocoder.priors.texts, vocoder.priors.priors):
        pool.fill_(torch.nan)
    executor, heard = executor_for(vocoder, recorder), {slot: [] for slot in range(4)}
    for turn in zip_longest(*segments, broken):
        batch = [chunk for chunk in turn if chunk]
        for chunk, samples in zip(batch, decode(vocoder, batch, executor), strict=True):
            heard[chunk.slot].append(samples)
    for segment in segments:
        audio = np.concatenate(heard[segment[0].slot])
        np.testing.assert_allclose(audio, alone(tiny, segment), atol=1e-4, rtol=0, equal_nan=False)


@pytest.mark.full
def test_stages_traced_once_serve_other_lengths_speeds_and_voices(tiny):
    vocoder = tiny.vocoder(2)
    executor = executor_for(vocoder, traced)
    decode(vocoder, random_segment(tiny, 0, 0, 20, [12]), executor)
    segment = random_segment(tiny, 1, 1, 33, [17], stream=True, speed=1.25)
    [audio] = decode(vocoder, segment, executor)
    np.testing.assert_allclose(audio, alone(tiny, segment), atol=1e-4, rtol=0)


def test_a_program_that_fails_part_way_can_be_planned_again(tiny):
    vocoder, segment = tiny.vocoder(1), random_segment(tiny, 0, 0, 9, [26, 3], stream=True)
    executor, parts = executor_for(vocoder), []
    for chunk in segment:
        vocoder.plan(Chunks.of([chunk]), program := Program())
        with torch.inference_mode():
            executor.run(replace(program, commits=[]))
        parts += decode(vocoder, [chunk])
    np.testing.assert_array_equal(np.concatenate(parts), alone(tiny, segment))


@pytest.mark.parametrize("speed", [0.25, 4])
@pytest.mark.parametrize("stream", [False, True])
def test_more_than_a_batch_of_the_longest_segments_fits_the_buckets(tiny, speed, stream):
    [chunk] = random_segment(tiny, 0, 0, MOST_PHONES, [MOST_TOKENS], speed=speed, stream=stream)
    vocoder, program = tiny.vocoder(70), Program()
    with Ops() as ops:
        begins, ends = vocoder.plan(Chunks.of([chunk._replace(slot=n) for n in range(70)]), program)
    assert not ops.counts
    assert (ends - begins == (int(2 * MOST_TOKENS / speed) + 1) * vocoder.hop).all()
    assert sum(len(stage.buckets) for stage in vocoder.stages) <= MOST_VOCODER_GRAPHS
    for stage, size, inputs in program.calls:
        blank = stage.blank(stage.buckets[-1])
        assert size <= stage.buckets[-1]
        assert all(len(given) <= len(room) for given, room in zip(inputs, blank, strict=True))


def test_a_slot_takes_the_bytes_that_the_spec_says(tiny):
    def pool_bytes(vocoder):
        priors = vocoder.priors
        pools = priors.texts, priors.priors, priors.timbres.data, vocoder.streams.tails.data
        return sum(pool.nbytes for pool in pools)

    assert pool_bytes(tiny.vocoder(3)) - pool_bytes(tiny.vocoder(2)) == tiny.spec.slot_bytes


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("speed", [0.25, 0.4, 1, 4])
def test_the_first_chunk_outlasts_the_look_ahead(tiny, device, speed, monkeypatch):
    monkeypatch.setitem(model_module.CHUNK_TOKENS, "cpu", model_module.CHUNK_TOKENS[device])
    sizes = next(tiny.prompts(Request(text="Hello.", speed=speed))).cadence.sizes
    assert len(sizes) == len(model_module.CHUNK_TOKENS[device])
    first = random_segment(tiny, 0, 0, 9, sizes, speed=speed, stream=True)[0]
    begins, ends = tiny.vocoder(1).plan(Chunks.of([first]), Program())
    assert ends - begins > 0.2 * tiny.spec.sample_rate


def test_a_stream_differs_from_the_whole_only_by_what_the_prior_could_not_see(tiny, monkeypatch):
    request = Request(text="Good morning to you.", seed=0, min_new_tokens=90, max_new_tokens=90)

    async def scenario(engine):
        return await hear(engine, request), await hear(engine, replace(request, stream=False))

    streamed, whole = run(tiny, scenario)
    assert np.abs(streamed - whole).max() > 1e-3 and np.corrcoef(streamed, whole)[0, 1] > 0.9
    for name in ("encoder_ssl", "encoder2"):  # the layers that look at later frames
        monkeypatch.setattr(getattr(tiny.encoder, name), "forward", lambda x, *_: x)
    np.testing.assert_allclose(*run(tiny, scenario), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["tiny", pytest.param("v2Pro", marks=pytest.mark.full)])
def test_requests_that_differ_in_every_way_each_equal_their_solo_result(
    name, checkpoint, tiny, monkeypatch
):
    # To the scheduler the device is fast, or on a busy machine it would rightly admit no crowd.
    record = Rate.record
    monkeypatch.setattr(Rate, "record", lambda rate, _, units: record(rate, 1e-5 * units, units))
    model, rng = (
        tiny if name == "tiny" else Loader("cpu").load(str(checkpoint(name))),
        random.Random(3),
    )
    requests = [random_request(rng, "? ", 60, voice=voice) for voice in VOICES * 2]

    async def scenario(engine):
        solo = [await hear(engine, request) for request in requests]
        plans, calls, now = watch_plans(engine), [], engine._scheduler.clock()
        engine._scheduler.clock = lambda: now
        for request in requests:
            calls.append(asyncio.create_task(hear(engine, request)))
            seen = len(plans)
            while len(plans) < seen + 3 and not calls[-1].done():  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        return await asyncio.gather(*calls), solo, plans

    together, solo, plans = run(model, scenario, max_batch=6)
    for audio, expected in zip(together, solo, strict=True):
        np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)
    assert sum(isinstance(plan, Prefill) and not plan.alone for plan in plans) >= 3
    assert max(len(plan.rows) for plan in plans if isinstance(plan, Step)) >= 3


def test_only_mandarin_has_bert_features_and_voices_are_cached_by_content(tiny):
    prompt = next(tiny.prompts(Request(text="你好 hello", voice=VOICES[1], split=False)))
    assert prompt.bert.any(axis=1).sum() == 4 and len(prompt.bert) == len(prompt.spoken)
    assert prompt.transcript_bert is None
    first, second = (next(tiny.prompts(Request(text=t, voice=VOICES[3]))) for t in ("Hi.", "No."))
    assert first.bert is None and first.transcript_bert is second.transcript_bert
    assert len(first.transcript_bert) == len(first.phones) - len(first.spoken)
    with Ops() as ops:
        next(tiny.prompts(Request(text="Hello.", voice=VOICES[3])))
    assert not ops.counts

    reference, voice = tiny.conditioner.reference, VOICES[1]
    same = replace(voice, clip=Clip(MAIN.samples.copy(), MAIN.sample_rate))
    assert reference(same) is reference(voice)
    for other in (replace(voice, text="Other words."), replace(voice, auxiliary=(OTHER,))):
        assert reference(other) is not reference(voice)


@pytest.mark.parametrize(
    ("voice", "param", "words"),
    [
        (Voice(Clip(MAIN.samples[:64_000], 32_000)), "ref_audio", "too short"),
        (Voice(Clip(np.tile(MAIN.samples, 4), 32_000)), "ref_audio", "too long"),
        (Voice(MAIN, auxiliary=(MAIN,) * 40), "aux_ref_audio_paths", "120 s"),
        (Voice(MAIN, "word " * 200), "ref_text", "too long"),
        (Voice(MAIN, "Привет"), "ref_text", "transcript"),
        (Voice(MAIN, "Hello.", "fr"), "ref_language", "fr"),
    ],
)
def test_a_voice_that_cannot_be_used_is_refused(tiny, voice, param, words):
    with pytest.raises(InputError, match=words) as caught:
        next(tiny.prompts(Request(text="Hello.", voice=voice)))
    assert caught.value.param == param


def test_a_segment_too_long_for_a_row_is_cut_without_loss_or_refused_unsplit(tiny):
    text = "7 " * 200
    prompts = list(tiny.prompts(Request(text=text, split_method="cut0")))
    assert sum(len(prompt.spoken) for prompt in prompts) == 200 * 5 + 1
    assert all(prompt.spans[0].length + 1500 <= tiny.spec.cache.columns for prompt in prompts)
    with pytest.raises(InputError, match="Leave split on"):
        next(tiny.prompts(Request(text=text, split=False)))


def test_the_default_voice_says_its_transcript():
    from support.listening import misheard

    voice = default_voice()
    assert misheard([voice.text], [(voice.clip.samples, voice.clip.sample_rate)]) <= 0.1


@pytest.mark.parametrize("phones", [1, 65, 170])
def test_the_guards_bound_passes_three_phones_a_second(tiny, phones):
    prompt = prompt_for(tiny, np.zeros(phones), np.zeros(512))
    assert min(prompt.most_tokens, tiny.spec.sampling.max_new_tokens) / 25 > phones / 3
