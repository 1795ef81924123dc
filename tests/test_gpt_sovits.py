"""GPT-SoVITS on stand-in weights: upstream's recordings, and many callers at once."""

import asyncio
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from standins import REFERENCE, hear, random_request, run, watch_plans

from stretto.engine import InputError, Request, Voice, decode_clip
from stretto.engine.scheduling.pace import Rate
from stretto.engine.scheduling.plans import Prefill, Step
from stretto.models.contract import Chunk, Graphs
from stretto.models.gpt_sovits.conditioning import Phones, Reference
from stretto.models.layers.padding import padded
from stretto.models.layers.streaming import Carry, Signal
from stretto.models.registry import Loader
from stretto.models.voice import Clip, default_voice

REAL_SIZES = [pytest.param(n, marks=pytest.mark.full) for n in ("v1", "v2", "v2Pro", "v2ProPlus")]
MAIN, OTHER = (
    decode_clip((REFERENCE / f"recorded/{name}.wav").read_bytes())
    for name in ("reference", "auxiliary")
)
VOICES = [
    None,
    Voice(MAIN, "The morning train was late again, so we walked home."),
    Voice(MAIN, auxiliary=(OTHER,)),
    Voice(Clip(MAIN.samples[::-1].copy(), 16_000), "你好，世界。"),
]


@pytest.fixture(scope="module")
def tiny(checkpoint):
    return Loader("cpu").load(str(checkpoint("tiny")))


@torch.inference_mode()
def vocode(model, recorded, sizes, **fields):
    """The recorded tokens' audio, in chunks of these sizes."""
    phones = Phones(torch.tensor(recorded["phone_ids"]).long())
    reference = Reference(phones, phones.ids, torch.tensor(recorded["ge"]))
    request = Request(text="prepared", **{"stream": False} | fields)
    prompt, vocoder = model.prompt(phones, reference, request), model.vocoder(1, Graphs())
    tokens, start, parts = recorded["tokens"].astype(np.int64)[:, None], 0, []
    for stop in np.cumsum(sizes).tolist():
        known = tokens[:stop] if request.stream else tokens
        parts += vocoder.decode([Chunk(0, prompt, known, start, stop, stop == len(tokens), 0, 0)])
        start = stop
    return np.concatenate(parts)


@pytest.mark.parametrize("name", ["tiny", *REAL_SIZES])
@torch.inference_mode()
def test_sovits_meets_its_recordings(name, checkpoint):
    model = Loader("cpu").load(str(checkpoint(name)))
    recorded = np.load(REFERENCE / f"recorded/sovits_{name}.npz")
    tolerance = 1e-3 if "Pro" in name else 2e-4
    phones, tokens = (
        padded([torch.tensor(recorded[key]).long()], "cpu", Graphs())
        for key in ("phone_ids", "tokens")
    )
    timbre = torch.tensor(recorded["ge"])[None]
    prior = model.encoder(*tokens, model.encoder.read(*phones), phones[1], timbre)
    mean, log_std = prior.chunk(2, dim=2)
    lag = sum(coupling.lag for coupling in model.vits.flow)
    signal = Signal(torch.nn.functional.pad(mean, (0, 0, 0, lag)), torch.tensor([lag]))
    carry = Carry(torch.zeros(1, model.vits.tail_size), opening=True)
    for coupling in model.vits.flow:
        signal = coupling(signal, carry, timbre)
    for key, found in {"prior_mean": mean, "prior_log_std": log_std, "z": signal.values}.items():
        np.testing.assert_allclose(found[0].T[::8], recorded[key], atol=tolerance, rtol=0)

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


def test_a_stream_differs_from_the_whole_only_by_what_the_prior_could_not_see(tiny, monkeypatch):
    request = Request(text="Good morning to you.", seed=0, min_new_tokens=90, max_new_tokens=90)

    async def scenario(engine):
        return await hear(engine, request), await hear(engine, replace(request, stream=False))

    streamed, whole = run(tiny, scenario)
    assert np.abs(streamed - whole).max() > 1e-3 and np.corrcoef(streamed, whole)[0, 1] > 0.9
    for name in ("encoder_ssl", "encoder2"):  # the layers that look at later frames
        monkeypatch.setattr(getattr(tiny.encoder, name), "forward", lambda x, inside: x)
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
        alone = [await hear(engine, request) for request in requests]
        plans, calls, now = watch_plans(engine), [], engine._ledger.clock()
        engine._ledger.clock = lambda: now
        for request in requests:
            calls.append(asyncio.create_task(hear(engine, request)))
            seen = len(plans)
            while len(plans) < seen + 3 and not calls[-1].done():  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        return await asyncio.gather(*calls), alone, plans

    together, alone, plans = run(model, scenario, max_batch=6)
    for audio, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(audio, expected, atol=1e-3, rtol=0)
    assert sum(isinstance(plan, Prefill) and not plan.alone for plan in plans) >= 3
    assert max(len(plan.rows) for plan in plans if isinstance(plan, Step)) >= 3


def test_only_mandarin_has_bert_features_and_voices_are_cached_by_content(tiny):
    prompt = next(tiny.prompts(Request(text="你好 hello", voice=VOICES[1], split=False)))
    assert prompt.bert.any(dim=1).tolist().count(True) == 4
    assert next(tiny.prompts(Request(text="Hello."))).bert is None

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
    from listening import misheard

    voice = default_voice()
    assert misheard([voice.text], [(voice.clip.samples, voice.clip.sample_rate)]) <= 0.1
