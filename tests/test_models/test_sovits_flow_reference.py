"""GPT-SoVITS v3 and v4 against upstream's recordings, from files as they are published."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from reference.gpt_sovits_v4 import make_checkpoint as stand_ins
from support.flow_cases import audio_of, prompt_for, reference_with, segment
from support.graphing import decode
from support.sovits_cases import MAIN, OTHER
from support.standins import hear, run, watch_plans
from support.standins_flow import RECORDED

from stretto.engine import Request, Voice
from stretto.models.gpt_sovits.conditioning import Phones, Reference
from stretto.models.gpt_sovits.flow.formats import FORMATS
from stretto.models.gpt_sovits.flow.tiles import Tiles, tiled
from stretto.models.registry import Loader
from stretto.models.voice import Clip

NAMES = ["v4_tiny", "v3_tiny", *(pytest.param(n, marks=pytest.mark.full) for n in ("v4", "v3"))]
PROMPT_FRAMES = 24  # of the stages' records


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def load(name, tmp_path_factory):
    """Gives the base model, or with `lora` its fine-tune."""
    stand_ins.make_checkpoint(name, folder := tmp_path_factory.mktemp(name), lora=True)
    [tuned] = folder.glob("SoVITS_weights_*/*.pth")
    specs = str(folder), f"{folder / 's1v3.ckpt'},{tuned}"
    return cache(lambda lora=False: Loader("cpu").load(specs[lora]))


def close(found, expected, tolerance=2e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def as_int16(audio):
    return (audio * 32768).astype(np.int32)


def features_of(model, recorded, timbre, speed):
    """As the graphs make them: what the flow's condition is given after a voice's frames."""
    dit, seen = model.networks.dit, []
    reference = reference_with(timbre, np.zeros((16, dit.sizes.features + 100)))
    prompt = prompt_for(model, recorded["phone_ids"], reference, speed=speed, sample_steps=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dit, "condition", lambda x, tiles: seen.append(x[tiles.inside]) or x)
        decode(model.vocoder(1), segment(prompt, recorded["tokens"])[:1])
    return seen[0][16:]


def mel_of(model, features, steps):
    """The flow's steps alone, over these features, from the recorded noise."""
    size, dit, flow = len(features), model.networks.dit, model.vocoder(1).streams
    tiles = Tiles.of(torch.tensor([size]), room := int(tiled(np.array(size))))
    flow.conditions[1 : 1 + size] = dit.condition(features[tiles.places], tiles)[tiles.inside]
    flow.mels[1 : 1 + size] = stand_ins.noise(size)[0].T
    flow.mels[1 : 1 + PROMPT_FRAMES] = model.networks.format.mel(MAIN)[100 : 100 + PROMPT_FRAMES]
    for step in range(steps):
        flow.step.function(room, torch.tensor([[size, PROMPT_FRAMES, 1, 1, 1, step, steps]]))
    return flow.mels[1 + PROMPT_FRAMES : 1 + size].T[::4]


@pytest.mark.parametrize("version", FORMATS)
def test_mels(version):
    recorded = np.load(RECORDED / f"mel_{version}.npz")
    mels = {"reference": FORMATS[version].mel(MAIN), "auxiliary": FORMATS[version].mel(OTHER)}
    assert [len(mel) for mel in mels.values()] == recorded["frames"].tolist()
    for key, mel in mels.items():
        close(mel.T[::3, ::4], recorded[key], 1e-3)


@pytest.mark.parametrize("lora", [False, True], ids=["base", "lora"])
@torch.inference_mode()
def test_features_and_flow(name, load, lora):
    model, recorded = load(lora), np.load(RECORDED / f"stages_{name}.npz")
    prefix = "lora_" * lora
    timbre = model.conditioner.timbre.embed([MAIN], None)[None].numpy()
    close(timbre[0], recorded[f"{prefix}ge"])
    features = features_of(model, recorded, timbre, 1)
    close(features.T[::8], recorded[f"{prefix}features"])
    close(model.conditioner.features(recorded["tokens"], recorded["phone_ids"], timbre), features)
    for steps in [4] if lora else [1, 4, 8]:
        close(mel_of(model, features, steps), recorded[f"{prefix}mel_{steps}"])
    if lora:
        qkv = model.networks.dit.blocks[0].attention.qkv
        merged = qkv(torch.eye(model.networks.dit.sizes.width)) - qkv.base.bias
        close(merged.T[:16, :16], recorded["lora_merged_to_q"])
    else:
        close(features_of(model, recorded, timbre, 1.25).T[::16], recorded["features_speed_1_25"])


@torch.inference_mode()
def test_vocoder(name, load):
    vocoder, recorded = load().networks.vocoder, np.load(RECORDED / f"stages_{name}.npz")
    mel = torch.cat([3 * stand_ins.noise(16)[0].T - 5, torch.zeros(vocoder.spare, 100)])
    samples = vocoder.vocode(mel, torch.tensor([16])).ravel()[vocoder.lag :]
    close(samples[: len(recorded["waveform"])], recorded["waveform"])


def test_sequential_chunks(name, load, monkeypatch):
    if name == "v3":
        pytest.skip("upstream's chunks were not recorded at this size")
    model, recorded = load(), np.load(RECORDED / f"chunks_{name}.npz")
    conditioner, vocoder, mels = model.conditioner, model.networks.vocoder, []
    clip = Clip(np.tile(MAIN.samples, 2), MAIN.sample_rate)
    timbre = conditioner.timbre.embed([clip], None)[None].numpy()
    tokens = conditioner.timbre.prompt_tokens(conditioner.hubert.features(clip)).numpy()
    assert tokens.tolist() == recorded["prompt_tokens"].tolist()
    reference = Reference(Phones(recorded["prompt_phone_ids"]), tokens, timbre)
    frames = conditioner.prompt_frames(reference, model.networks.format.mel(clip))
    prompt = prompt_for(
        model, recorded["phone_ids"], reference._replace(frames=frames), sample_steps=4
    )

    def vocode(mel, lengths, vocode=vocoder.vocode):
        mels.append(mel[: lengths[0]])
        return vocode(mel, lengths)

    monkeypatch.setattr(vocoder, "vocode", vocode)
    audio = as_int16(audio_of(model, segment(prompt, recorded["tokens"])))
    first, second = mels
    close(torch.cat([first, second[2 * vocoder.reach :]]).T[::20], recorded["sequential_mel"], 1e-3)
    assert len(audio) == recorded["sequential_samples"]
    close(audio[::37], recorded["sequential_waveform"], 4)
    seam = recorded["sequential_seam"]
    close(audio[recorded["seam_start"] :][: len(seam)], seam, 4)


def test_pipeline(name, load, monkeypatch):
    cases = json.loads((RECORDED / "pipeline.json").read_text())
    [case] = [each for each in cases if each["model"] == name and not each["parallel_infer"]]
    model, rate = load(), case["sample_rate"]
    request = Request(
        text=case["text"], voice=Voice(MAIN, case["prompt_text"], "en"), language="en", top_k=1,
        split_method="cut0", noise_scale=0, sample_steps=case["sample_steps"],
        pause=9600 / rate,  # Upstream counts its 0.3 s at 32 kHz.
    )  # fmt: skip
    [prompt] = model.prompts(request)
    assert prompt.phones.tolist() == case["prompt_phone_ids"] + case["phone_ids"]
    assert prompt.tokens.tolist() == case["prompt_tokens"]

    async def scenario(engine):
        plans = watch_plans(engine)
        return await hear(engine, request), plans[-1].chunks[0].tokens

    probe = Request(text="Hi.", max_new_tokens=1, sample_steps=1)
    monkeypatch.setattr("stretto.engine.engine.PROBE", probe)
    audio, tokens = run(model, scenario, max_batch=1)
    assert (model.spec.sample_rate, tokens[:, 0].tolist()) == (rate, case["tokens"])
    close(as_int16(audio), np.load(RECORDED / case["waveform"])["waveform"], 4)
