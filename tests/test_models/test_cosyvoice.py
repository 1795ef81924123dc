"""CosyVoice from its files, against upstream's recordings: voices, language model and speech."""

import json
import os
import shutil
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from reference.cosyvoice.make_checkpoint import make_checkpoint
from support.standins import hear, run
from support.standins_cosyvoice import PACK

from stretto.engine import InputError, Request, Voice, decode_clip
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.guard import trails_off
from stretto.engine.plans import Admission
from stretto.kernels.cache import KVCache
from stretto.models.audio.signal import kaldi_fbank, resample_sinc
from stretto.models.cosyvoice import llm, loading, voices
from stretto.models.cosyvoice.flow.streams import FlowStreams
from stretto.models.cosyvoice.settings import read_yaml
from stretto.models.cosyvoice.tokenizer import END_OF_PROMPT, FIRST_TAG, tags
from stretto.models.errors import LoadError
from stretto.models.registry import Loader
from stretto.models.voice import Clip

TINY = ["v2-tiny", "v3-tiny"]
ALL = [*TINY, *(pytest.param(name, marks=pytest.mark.full) for name in ("v2", "v3"))]
CLIP = decode_clip((PACK / "prompt.wav").read_bytes())
MODES = ("zero_shot", "cross_lingual", "instruct")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @cache
    def folder(name):
        make_checkpoint(name, path := tmp_path_factory.mktemp(name))
        return path

    return folder


@pytest.fixture(scope="module")
def load(folders):
    return cache(lambda name: Loader("cpu").load(str(folders(name))))


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    probe = Request(text="Hi.", voice=Voice(CLIP), min_new_tokens=1, max_new_tokens=1)
    monkeypatch.setattr("stretto.engine.engine.PROBE", probe)


def close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", TINY)
def test_a_clip_gives_the_recorded_features(name, load):
    recorded, encode = np.load(PACK / name[:2] / "frontend.npz"), load(name).conditioner.encode
    waves = {r: resample_sinc(torch.tensor(CLIP.samples), 22_050, 1000 * r) for r in (16, 24)}
    assert [len(wave) for wave in waves.values()] == recorded["samples"].tolist()
    for rate, wave in waves.items():
        close(wave[:800], recorded[f"wave{rate}_head"], 1e-5)
        close(wave[-200:], recorded[f"wave{rate}_tail"], 1e-5)
    close(voices.whisper_mel(waves[16])[recorded["whisper_frames"]].T, recorded["whisper"], 3e-3)
    close(kaldi_fbank(waves[16], 16_000)[recorded["fbank_frames"]].T, recorded["fbank"], 3e-3)
    close(voices.flow_mel(waves[24], encode.highest).T, recorded["mel"], 3e-3)
    voice = encode(CLIP)
    assert voice.tokens.tolist() == recorded["prompt_tokens"].tolist()
    close(voice.mel.T, recorded["mel"][:, : 2 * len(voice.tokens)], 3e-3)
    close(voice.speaker, recorded["speaker"], 3e-3)


@pytest.mark.parametrize("name", TINY)
def test_the_tokenizer_gives_the_recorded_ids(name, load):
    rules, model = json.loads((PACK / name[:2] / "rules.json").read_bytes()), load(name)
    tokenize = model.conditioner.text.tokenize
    assert {t: i for i, t in enumerate(tags(model.version), FIRST_TAG)} == rules["special_tokens"]
    assert tokenize("".join(rules["special_tokens"])) == list(rules["special_tokens"].values())
    for case in rules["tokenizer"]:
        assert tokenize(case["text"]) == case["ids"]
    assert tokenize("a\ud800") == tokenize("a?")


def recorded_request(recorded, mode, **fields):
    text, given = (str(recorded[f"{mode}.{key}"]) for key in ("text", "prompt_text"))
    return Request(
        text=text,
        voice=Voice(CLIP, given if mode == "zero_shot" else ""),
        instructions=given if mode == "instruct" else None,
        normalize=False,
        split=False,
        **fields,
    )


@pytest.mark.parametrize("name", ALL)
@torch.inference_mode()
def test_the_language_model_gives_the_recorded_logits_and_tokens(name, load, monkeypatch):
    model, recorded = load(name), np.load(PACK / name / "llm.npz")
    spec, offsets = model.spec, np.array([model.lm.vocabulary.first_text, 0, 6564])
    prompts = [next(model.prompts(recorded_request(recorded, mode))) for mode in MODES]

    def steps(count):
        batch = ActiveBatch(model, KVCache(spec.cache, 3, spec.dtype, spec.device))
        greedy = replace(spec.sampling, temperature=0)
        batch.prefill([Admission(p, (i,), greedy, 0) for i, p in enumerate(prompts)], alone=False)
        for _ in range(count):
            yield model.lm.logits(batch.decoder.hidden[:3]), batch.step([0, 1, 2])[0, :, 0]

    greedy = np.stack([drawn for _, drawn in steps(48 if "tiny" in name else 24)], axis=1)
    forced = iter([*recorded["forced"].tolist(), 0])
    monkeypatch.setattr(llm, "sample_aware_of_repeats", lambda *_: torch.full((3,), next(forced)))
    scores = torch.stack([logits for logits, _ in steps(12)], dim=1)
    for mode, prompt, tokens, logits in zip(MODES, prompts, greedy, scores, strict=True):
        own = {key.partition(".")[2]: recorded[key] for key in recorded if key.startswith(mode)}
        assert prompt.inputs.tolist() == (offsets[own["rows"][:, 0]] + own["rows"][:, 1]).tolist()
        assert (prompt.least, prompt.stop_at) == tuple(n * len(own["text_ids"]) for n in (2, 20))
        assert tokens[: len(own["greedy"])].tolist() == own["greedy"].tolist()
        close(logits.gather(1, torch.tensor(own["top_ids"]).long()), own["top_values"], 5e-4)
        close(logits.logsumexp(1), own["logsumexp"], 5e-4)
        if "tiny" in name and mode == "zero_shot":
            close(logits[0], own["prefill_logits"], 5e-4)


@pytest.mark.parametrize("name", TINY)
def test_speech_is_the_recorded_speech(name, load, monkeypatch):
    model, recorded = load(name), np.load(PACK / name / "tts.npz")
    voice = Voice(CLIP, str(recorded["prompt_text"]))
    request = Request(text=str(recorded["text"]), voice=voice, temperature=0, noise_scale=0)
    planned, plan = [], FlowStreams.plan

    def spy(streams, pieces, program):
        frames = plan(streams, pieces, program)
        planned.append((pieces[0].tokens.tolist(), streams.mels[pieces[0].slot + 1, : frames[0]]))
        return frames

    monkeypatch.setattr(FlowStreams, "plan", spy)

    async def scenario(engine):
        planned.clear()
        chunks = [chunk async for chunk in await engine.stream(request)]
        unstreamed = [replace(request, stream=False, speed=speed) for speed in (1, 1.3)]
        return chunks, *[await hear(engine, each) for each in unstreamed]

    chunks, unstreamed, faster = run(model, scenario, guard=False, max_batch=1)
    calls, whole_mel = [tokens for tokens, _ in planned[:-2]], planned[-1][1]
    waves = {key[5:]: recorded[key] / 32767 for key in recorded if key.startswith("wave_")}
    assert [len(tokens) for tokens in calls] == recorded["flow_call_tokens"].tolist()
    assert calls[-1] == recorded["tokens"].tolist()
    assert [len(chunk) for chunk in chunks] == recorded["chunk_samples"].tolist()
    close(np.concatenate(chunks[:-1]), waves["stream"][: -len(chunks[-1])], 3e-3)
    close(chunks[-1][::4], waves["causal_tail"], 3e-3)
    close(whole_mel.T[:, ::4], recorded["mel_whole"], 1e-4)
    close(unstreamed[::4], waves["whole"], 3e-3)
    assert len(faster) == recorded["speed_samples"]
    close(faster[::16], waves["speed"], 3e-3)


def test_v3_gets_its_prefix_unless_the_caller_has_given_one(load, monkeypatch):
    monkeypatch.setattr("stretto.models.cosyvoice.text.TextReader._join", lambda *_: None)
    model, prefix = load("v3-tiny"), "You are a helpful assistant."
    tokenize, text = model.conditioner.text.tokenize, model.lm.vocabulary.text
    own = f"Be brief.{END_OF_PROMPT}"
    for fields, lead, speech in [
        ({"voice": Voice(CLIP, "At 5")}, f"{prefix}{END_OF_PROMPT}At five.", 22),
        ({"voice": Voice(CLIP, f"{own}Hi.")}, f"{own}Hi.", 22),
        ({"voice": Voice(CLIP, " ")}, f"{prefix}{END_OF_PROMPT}", 0),
        ({"instructions": "Be brief."}, f"{prefix} {own}", 0),
        ({"instructions": own}, own, 0),
        ({"text": f"{own}Go. Go."}, own, 0),
    ]:
        request = Request(**{"text": "Go. Go.", "voice": Voice(CLIP, "Hi.")} | fields)
        expected = [6561, *text(tokenize(lead) + tokenize("Go.")), 6563]
        prompts = list(model.prompts(request))
        assert [p.inputs[: len(p.inputs) - speech].tolist() for p in prompts] == [expected] * 2
        assert [request.text[slice(*p.text_span)] for p in prompts] == ["Go."] * 2


def test_clips_are_cached_by_content_and_a_short_one_gets_a_warning(load, caplog):
    samples, model = CLIP.samples[:12_000], load("v2-tiny")
    first, again, other = (
        next(model.prompts(Request(text="Hi.", voice=Voice(Clip(samples.copy(), rate))))).voice
        for rate in (22_050, 22_050, 8000)
    )
    assert first is again is not other
    assert caplog.text.count("lasts only 0.5 s") == 1


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"voice": Voice(Clip(CLIP.samples[:10_000], 22_050))}, "ref_audio", "too short"),
        ({"voice": Voice(Clip(np.tile(CLIP.samples, 34), 22_050))}, "ref_audio", "too long"),
        ({"voice": Voice(Clip(CLIP.samples * np.nan, 22_050))}, "ref_audio", "not finite"),
        ({"voice": Voice(CLIP, "abc " * 200)}, "ref_text", "tokens"),
        ({"voice": Voice(CLIP, "abc " * 20_000)}, "ref_text", "characters"),
        ({"instructions": "abc " * 200}, "instructions", "too long"),
        ({"text": "abc " * 200 + f"{END_OF_PROMPT}Hi."}, "input", "too long"),
        ({"text": f"Be brief.{END_OF_PROMPT} ..."}, "input", "nothing to speak"),
        ({"text": "abc " * 200, "split": False}, "split", "Leave split on"),
    ],
)
def test_what_cannot_be_spoken_is_refused(load, fields, param, words):
    with pytest.raises(InputError, match=words) as caught:
        next(load("v3-tiny").prompts(Request(**{"text": "Hi.", "voice": Voice(CLIP)} | fields)))
    assert caught.value.param == param


def test_the_longest_of_everything_fits_a_row(load):
    model, voice = load("v2-tiny"), Voice(Clip(np.resize(CLIP.samples, 480_000), 16_000), "x" * 500)
    request = Request(text="z" * 500, voice=voice, normalize=False, split=False)
    assert next(model.prompts(request)).spans[0].length == 2 + 500 + 500 + 750
    assert model.decoder(1).buckets[-1] >= 1752
    assert model.spec.cache.columns > 1752 + model.spec.sampling.max_new_tokens + 16


def test_the_yaml_is_read_as_data(folders, tmp_path):
    def untagged(value):
        if not isinstance(value, dict):
            return value
        return {key: untagged(each) for key, each in value.items() if key != "_tag"}

    for name in TINY:
        expected = untagged(json.loads((PACK / name / "config.json").read_text())["model"])
        assert read_yaml(folders(name) / f"cosyvoice{name[1]}.yaml", *expected) == expected
    path, made = tmp_path / "settings.yaml", tmp_path / "made"
    text = f"a: !apply:os.mkdir ['{made}']\r\nb: !!python/object/apply:os.mkdir ['{made}']\r\n"
    path.write_text(text, encoding="utf-8-sig")
    assert read_yaml(path, "a", "b") == {"a": [str(made)], "b": [str(made)]}
    assert not made.exists()
    for text, words in {
        "a: !ref <a>": "itself",
        "a: !ref <b>": "lacks the entry 'b'",
        "a: !ref <b> * 9\nb: x": "not a product",
        "a: [": "cannot be read",
        "": "no settings",
        "#" * 2**19: "limit",
    }.items():
        path.write_text(text)
        with pytest.raises(LoadError, match=words):
            read_yaml(path, "a")


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("flow.pt", None, "lacks flow.pt"),
        ("llm.pt", b"version https://git-lfs.github.com/spec/v1", "llm.pt is a Git LFS pointer"),
        ("campplus.onnx", b"<html>", "campplus.onnx is not a whole ONNX model"),
        ("CosyVoice-BlankEN/vocab.json", b"{", "vocab.json"),
        ("CosyVoice-BlankEN/config.json", b"{}", "config.json.*hidden_size"),
    ],
)
def test_a_broken_folder_is_refused_by_name(folders, tmp_path, file, content, words):
    shutil.copytree(folders("v3-tiny"), tmp_path / "m", copy_function=os.symlink)
    (path := tmp_path / "m" / file).unlink()
    if content:
        path.write_bytes(content)
    with pytest.raises(LoadError, match=words):
        Loader("cpu").load(str(tmp_path / "m"))


def test_a_name_fetches_its_repository_and_a_missing_extra_is_named(folders, monkeypatch):
    asked = set()

    def fetch(repository, name, revision):
        asked.add((repository, revision))
        return folders("v3-tiny") / name

    monkeypatch.setattr(loading.hub, "download", fetch)
    assert Loader("cpu").load("FunAudioLLM/Fun-CosyVoice3-0.5B-2512@abc").version == 3
    assert asked == {("FunAudioLLM/Fun-CosyVoice3-0.5B-2512", "abc")}
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(LoadError, match=r"\.\[cosyvoice\]"):
        Loader("cpu").load("cosyvoice2")


@pytest.mark.full
@pytest.mark.parametrize("name", TINY)
def test_stretto_check_passes(name, folders):
    from stretto.server.commands.diagnosis import diagnose

    findings = list(diagnose(str(folders(name)), "cpu", "auto"))
    assert [finding for finding in findings if finding.passed is False] == []
    assert sum(finding.passed is True for finding in findings) == 5


@pytest.mark.parametrize(("name", "passes"), [("v2-tiny", False), ("v3-tiny", True)])
def test_speech_that_ends_in_version_3s_silence_is_no_runaway(load, name, passes):
    [prompt] = load(name).prompts(Request(text="Good morning.", voice=Voice(CLIP)))
    tokens = np.full((prompt.most_tokens, 1), 2241)
    assert not trails_off(prompt, tokens)
    tokens[:50, 0] = range(100, 150)
    assert trails_off(prompt, tokens) == passes


def test_onnxruntime_averages_a_partial_window_as_the_speaker_model_needs(tmp_path):
    zeros = helper.make_tensor("pads", TensorProto.INT64, [6], [0] * 6)
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["y"]),
        helper.make_node(
            "AveragePool", ["y"], ["z"], kernel_shape=[100], strides=[100], ceil_mode=1
        ),
    ]
    x, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, None]) for name in "xz")
    graph = helper.make_graph(nodes, "pooling", [x], [z], [zeros])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=9)
    (path := tmp_path / "pooling.onnx").write_bytes(model.SerializeToString())
    close(voices.OnnxModel(path)(torch.ones(1, 1, 130)), [1, 1], 1e-6)
