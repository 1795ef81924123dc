"""GPT-SoVITS v3 and v4 on stand-in weights: the invariants, windows, passes and LoRA files."""

import asyncio
import json
import random
from dataclasses import replace
from functools import cache
from itertools import pairwise, zip_longest

import numpy as np
import pytest
import torch
from reference.gpt_sovits.make_checkpoint import save_torch
from reference.gpt_sovits_v4 import make_checkpoint as stand_ins
from support.flow_cases import audio_of, random_segment
from support.graphing import Ops, Watch, decode, executor_for, watched
from support.sovits_cases import FIELDS, MAIN, OTHER, VOICES
from support.standins import hear, random_request, run, watch_plans
from support.standins_flow import noise_flow

from stretto.engine import InputError, Request, Voice
from stretto.engine.costs import Rate
from stretto.engine.plans import Vocode
from stretto.models.checkpoints.pickles import read_torch
from stretto.models.contract import MOST_VOCODER_GRAPHS, Chunks
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits.flow.bigvgan import BigVgan
from stretto.models.gpt_sovits.flow.model import PASS_STEPS
from stretto.models.gpt_sovits.vocoder import MOST_TOKENS
from stretto.models.program import Program
from stretto.models.registry import Loader
from stretto.server.routes.api_v2.fields import TtsFields

full = pytest.mark.full
built = cache(noise_flow)


@pytest.fixture(params=["v4_tiny", pytest.param("v3_tiny", marks=full)])
def model(request):
    return built(request.param)


@pytest.fixture
def short_windows(model):
    """The model with windows of 200 frames, so that a few tokens make several."""
    networks = model.networks._replace(format=replace(model.networks.format, window=200))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "networks", networks)
        yield model


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0, equal_nan=False)


@pytest.mark.parametrize("recorder", [None, pytest.param(watched, marks=full)])
def test_a_batch_equals_its_segments_alone_whatever_else_the_pools_hold(short_windows, recorder):
    model = short_windows
    segments = [
        random_segment(model, 0, 3, 30, sample_steps=1),
        random_segment(model, 1, 0, 1, prompt=17, sample_steps=3),
        random_segment(model, 2, 2, 9, speed=1.7, sample_steps=2),
    ]
    broken = random_segment(model, 3, 1, 2, sample_steps=2)
    broken[0].prompt.frames[:] = np.nan
    vocoder = model.vocoder(4)
    streams, priors = vocoder.streams, vocoder.priors
    for pool in (priors.texts, priors.priors, streams.mels, streams.conditions):
        pool.fill_(torch.nan)
    executor, heard = executor_for(vocoder, recorder), {slot: [] for slot in range(4)}
    for turn in zip_longest(segments[0], broken, *segments[1:]):
        batch = [chunk for chunk in turn if chunk]
        for chunk, samples in zip(batch, decode(vocoder, batch, executor), strict=True):
            heard[chunk.slot].append(samples)
    assert np.isnan(heard[1][-1]).all()
    for chunks in segments:
        close(np.concatenate(heard[chunks[0].slot]), audio_of(model, chunks))


@full
def test_steps_give_the_same_audio_in_one_pass_as_in_many(model, monkeypatch):
    apart = random_segment(model, 0, 0, 8, sample_steps=11)
    monkeypatch.setitem(PASS_STEPS, "cpu", PASS_STEPS["cuda"])
    together = random_segment(model, 0, 0, 8, sample_steps=11)
    assert (len(apart), len(together)) == (11, 2)
    np.testing.assert_array_equal(audio_of(model, together), audio_of(model, apart))


@full
@pytest.mark.parametrize(("prompt", "speed"), [(90, 1), (110, 0.7), (90, 3)])
def test_windows_join_as_upstreams_loop_and_one_pass_of_the_vocoder_would(
    short_windows, prompt, speed, monkeypatch
):
    """A prompt of 110 frames is longer than the chunks after it, as v3's longest is."""
    model, size = short_windows, 200 - prompt
    chunks = random_segment(model, 0, 0, int(80 * speed), prompt, speed=speed, sample_steps=1)
    dit, vocoder, features, mels = model.networks.dit, model.vocoder(1), [], []

    def condition(x, tiles, condition=dit.condition):
        features.append(x[tiles.inside])
        return condition(x, tiles)

    def vocode(size, firsts, lengths, vocode=vocoder.streams.vocode.function):
        end = int(firsts + lengths)
        mels.append(vocoder.streams.mels[end - len(features[-1]) : end].clone())
        return vocode(size, firsts, lengths)

    monkeypatch.setattr(dit, "condition", condition)
    vocoder.streams.vocode = replace(vocoder.streams.vocode, function=vocode)
    audio = np.concatenate([decode(vocoder, [chunk])[0] for chunk in chunks])
    assert len(mels) >= 3
    later = min(prompt, size)
    for windows in (features, mels):
        assert len(windows[0]) == 200 and len(windows[1]) == later + size
        for before, after in pairwise(windows):
            close(after[:later], before[-later:])
    mel = torch.cat([mels[0][prompt:], *(each[later:] for each in mels[1:])])
    network = model.networks.vocoder
    padded = torch.cat([7 * mel - 5, torch.zeros(network.spare, 100)])
    whole = network.vocode(padded, torch.tensor([len(mel)])).ravel()[network.lag :]
    close(audio, whole[: len(mel) * vocoder.hop])


@full
def test_a_pass_that_fails_part_way_can_be_planned_again_in_a_used_slot(short_windows):
    model, parts = short_windows, []
    vocoder, chunks = model.vocoder(1), random_segment(model, 0, 0, 30, sample_steps=2)
    decode(vocoder, random_segment(model, 1, 0, 20, prompt=99, sample_steps=1)[:1])
    for chunk in chunks:
        vocoder.plan(Chunks.of([chunk]), program := Program())
        with torch.inference_mode():
            executor_for(vocoder).run(replace(program, commits=[]))
        parts += decode(vocoder, [chunk])
    np.testing.assert_array_equal(np.concatenate(parts), audio_of(model, chunks))


def test_every_frame_is_planned_once_and_fits_the_buckets(model):
    rng, vocoder, format = random.Random(0), model.vocoder(1), model.networks.format
    assert sum(len(stage.buckets) for stage in vocoder.stages) <= MOST_VOCODER_GRAPHS
    cases = [(MOST_TOKENS, 0.25), (MOST_TOKENS, 4), (1, 4), (124, 1), (125, 1), (126, 1)]
    cases += [(rng.randint(1, 700), 2 ** rng.uniform(-2, 2)) for _ in range(30)]
    for tokens, speed in cases:
        prompt, program, samples = rng.choice([format.most_prompt, 281, 333]), Program(), 0
        for chunk in random_segment(model, 0, 0, tokens, prompt, speed=speed, sample_steps=1):
            with Ops() as ops:
                begins, ends = vocoder.plan(Chunks.of([chunk]), program)
            assert not ops.counts
            samples += int((ends - begins)[0])
        frames = int((int(2 * tokens / speed) + (speed != 1)) * format.upsampling)
        assert samples == frames * format.hop
        assert all(size <= stage.buckets[-1] for stage, size, _ in program.calls)


def test_a_slot_takes_the_bytes_that_the_spec_says(model):
    def pool_bytes(vocoder):
        priors, streams = vocoder.priors, vocoder.streams
        pools = priors.texts, priors.priors, priors.timbres.data
        return sum(
            p.nbytes for p in (*pools, streams.mels, streams.conditions, streams.voices.data)
        )

    assert pool_bytes(model.vocoder(3)) - pool_bytes(model.vocoder(2)) == model.spec.slot_bytes


@full
@pytest.mark.parametrize("name", ["v4_tiny", "v3_tiny"])
@torch.inference_mode()
def test_no_stage_touches_the_host_or_widens_half_precision(name):
    vocoder = noise_flow(name, "meta", torch.float16).vocoder(2)
    for stage in vocoder.stages:
        size = stage.buckets[0]
        inputs = [torch.from_numpy(array).to("meta") for array in stage.blank(size)]
        with Watch("meta"):
            result = stage.function(size, *inputs)
        assert not stage.outputs or (result.dtype, len(result)) == (torch.float32, size)


@full
@pytest.mark.parametrize("name", ["v4_tiny", "v3_tiny"])
def test_half_precision_is_close_to_single(name):
    wide, narrow = (
        audio_of(model, random_segment(model, 0, 0, 6, sample_steps=2))
        for model in (built(name), noise_flow(name, dtype=torch.float16))
    )
    assert np.corrcoef(wide, narrow)[0, 1] > 0.999


@full
def test_callers_with_different_steps_share_plans_and_each_equal_their_solo_result(
    model, monkeypatch
):
    # To the scheduler the device is fast, or it would rightly run one window at a time.
    record = Rate.record
    monkeypatch.setattr(Rate, "record", lambda rate, _, units: record(rate, 1e-5 * units, units))
    rng, voices = random.Random(3), [None, VOICES[1], replace(VOICES[1], auxiliary=(OTHER,))]
    requests = [
        random_request(rng, "? ", 20, voice=voices[steps % 3], sample_steps=steps)
        for steps in (1, 2, 3, 4)
    ]

    async def scenario(engine):
        solo = [await hear(engine, replace(each, stream=not each.stream)) for each in requests]
        plans, now = watch_plans(engine), engine._scheduler.clock()
        engine._scheduler.clock = lambda: now
        return await asyncio.gather(*(hear(engine, each) for each in requests)), solo, plans

    together, solo, plans = run(model, scenario, overlaps=True, max_batch=6)
    for audio, expected in zip(together, solo, strict=True):
        close(audio, expected, 1e-3)
    batches = [plan.chunks for plan in plans if isinstance(plan, Vocode)]
    assert max(len({chunk.prompt.steps for chunk in batch}) for batch in batches) > 1


@full
def test_a_stream_gets_each_window_as_it_is_finished_and_a_cancel_stops_between_steps(model):
    request = Request(text="Hello.", min_new_tokens=300, max_new_tokens=300, sample_steps=2)

    async def scenario(engine):
        plans, stream = watch_plans(engine), await engine.stream(request)
        seconds = [len(chunk) / model.spec.sample_rate async for chunk in stream]
        plans.clear()
        call = asyncio.create_task(hear(engine, replace(request, sample_steps=128)))
        while sum(isinstance(plan, Vocode) for plan in plans) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        await hear(engine, Request(text="Hi.", max_new_tokens=1, sample_steps=1))
        return seconds, sum(isinstance(plan, Vocode) for plan in plans)

    seconds, passes = run(model, scenario, max_batch=1)
    assert len(seconds) >= 2 and 4 < seconds[0] < 7 and sum(seconds) == pytest.approx(12.3)
    assert passes < 64


def test_a_voice_needs_its_transcript(model):
    with pytest.raises(InputError, match="needs the clip's transcript") as caught:
        model.check_voice(Voice(MAIN))
    assert caught.value.param == "ref_text"


def test_api_v2s_fields_reach_the_model(model):
    fields = {key: value for key, value in FIELDS.items() if key != "noise_scale"}
    request = TtsFields(**fields, sample_steps=5).request(None, None)
    assert next(model.prompts(request)).steps == 5
    assert request.sampling(model.spec.sampling).noise_scale == 1
    sampled = TtsFields(**fields, super_sampling=True).request(None, None)
    if model.networks.format.version == "v4":
        assert next(model.prompts(sampled)).steps == 32
    else:
        with pytest.raises(InputError, match="super_sampling is not supported"):
            next(model.prompts(sampled))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @cache
    def write(name):
        stand_ins.make_checkpoint(name, folder := tmp_path_factory.mktemp("files"), lora=True)
        return folder

    return write


def load(folder, sovits):
    return Loader("cpu").load(f"{folder / 's1v3.ckpt'},{sovits}")


@full
def test_lora_fine_tunes_hold_their_bases_own_tensors_and_leave_them_as_they_were(folders):
    folder = folders("v4_tiny")
    base = Loader("cpu").load(str(folder))
    chunks = random_segment(base, 0, 0, 3, sample_steps=1)
    before = audio_of(base, chunks)
    tuned = load(folder, next(folder.glob("SoVITS_weights_v4/*")))
    places = [{p.data_ptr() for p in each.networks.dit.parameters()} for each in (base, tuned)]
    assert places[0] == places[1] and base.networks.vocoder is tuned.networks.vocoder
    assert base.spec.shared_bytes == tuned.spec.shared_bytes
    assert tuned.spec.weight_bytes - base.spec.weight_bytes == 2 * 4 * 8 * 192 * (3 + 9 + 1 + 1)
    assert np.abs(audio_of(tuned, chunks) - before).max() > 1e-2
    np.testing.assert_array_equal(audio_of(base, chunks), before)


@full
@pytest.mark.parametrize(("version", "rate"), [("v3", 24_000), ("v4", 48_000)])
def test_a_full_fine_tune_takes_the_rate_and_vocoder_of_its_version(folders, version, rate):
    folder = folders(f"{version}_tiny")
    contents = read_torch(folder / stand_ins.SOVITS[version])
    save_torch(contents, path := folder / "loose" / "ann_e2_s96.pth")
    with pytest.raises(LoadError, match="Is this a v3 or a v4 model"):
        load(folder, path)
    contents["config"]["model"]["version"] = version
    save_torch(contents, path)
    assert load(folder, path).spec.sample_rate == rate


@full
@pytest.mark.parametrize("fault", ["missing", "extra", "misshapen"])
@pytest.mark.parametrize(
    ("file", "entry", "name"),
    [
        ("s2Gv3.pth", "weight", "wns1.enc.in_layers.3.bias"),
        ("s2Gv3.pth", "weight", "cfm.estimator.proj_out.weight"),
        ("s2Gv3.pth", "weight", "bridge.0.bias"),
        (
            "SoVITS_weights_v3/standin_e1_s1_l8.pth",
            "weight",
            "cfm.base_model.model.estimator.transformer_blocks.1.attn.to_k.lora_B.default.weight",
        ),
        (f"{stand_ins.BIGVGAN}/bigvgan_generator.pt", "generator", "activation_post.act.beta"),
    ],
)
def test_a_bad_tensor_is_named_with_its_file(folders, file, entry, name, fault):
    folder = folders("v3_tiny")
    path, tuned = folder / file, folder / "SoVITS_weights_v3/standin_e1_s1_l8.pth"
    original, contents = path.read_bytes(), read_torch(path)
    tensor = contents[entry].pop(name)
    changes = {"extra": {name: tensor, f"{name}2": tensor}, "misshapen": {name: tensor[1:]}}
    contents[entry] |= changes.get(fault, {})
    save_torch(contents, path)
    try:
        with pytest.raises(LoadError, match=name.removeprefix("cfm.estimator.")) as refusal:
            load(folder, tuned if path == tuned else folder / "s2Gv3.pth")
    finally:
        path.write_bytes(original)
    assert str(refusal.value).startswith(str(path))


@full
def test_another_bigvgan_is_refused(tmp_path):

    config = stand_ins.read("configs", "bigvgan_tiny")
    for change in ({"sampling_rate": 22_050}, {"upsample_rates": [8, 8, 8]}, {"activation": "x"}):
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(LoadError, match=f"config.json.*{next(iter(change))}"):
            BigVgan.load(tmp_path, torch.device("cpu"), torch.float32)
