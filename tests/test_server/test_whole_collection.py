"""Every layout in one collection, on real networks: each character speaks in its own voice."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from reference.gpt_sovits import make_checkpoint as v2
from reference.gpt_sovits_v4 import make_checkpoint as v4
from support.collecting import config
from support.serving import decode, serving
from support.sovits_cases import MAIN
from typer.testing import CliRunner

from stretto.engine import Engine, Request, Voice, decode_clip
from stretto.models.gpt_sovits import model
from stretto.server.cli import app
from stretto.server.settings import Settings

pytestmark = pytest.mark.full

BASE = "GPT_SoVITS/pretrained_models"
WEIGHT_BYTES = 2**30
TEXT = "It is a fine day."
SETTINGS = {"seed": 1, "min_new_tokens": 12, "max_new_tokens": 12, "sample_steps": 2}
PAIMON = ("原神/派蒙/x.ckpt", "原神/派蒙/y.pth")
# Each voice's GPT file, SoVITS file, clip and transcript.
VOICES = {
    "Epochs": ("Epochs/a-e15.ckpt", "Epochs/a_e12_s96.pth", "Epochs/【calm】Fine.wav", "Fine"),
    "派蒙": (*PAIMON, "原神/派蒙/参考音频/【默认】你好呀.wav", "你好呀"),
    "派蒙/开心": (*PAIMON, "原神/派蒙/参考音频/【开心】好耶.wav", "好耶"),
    "Twice": ("Twice/Twice/t.ckpt", "Twice/Twice/t.pth", "Twice/Twice/ref.wav", ""),
    "Own": ("Own/GPT_weights_v2/o-e1.ckpt", "Own/SoVITS_weights_v2/o_e1_s1.pth", "Own/o.wav", ""),
    "Case": ("GPT_weights_v2/Case-e1.ckpt", "SoVITS_weights_v2/case_e1_s1.pth", "case.wav", ""),
    "OnlyGpt": ("OnlyGpt/g.ckpt", f"{BASE}/{v2.SOVITS_V2}", "OnlyGpt/g.wav", ""),
    "OnlySovits": (f"{BASE}/{v2.T2S_V2}", "OnlySovits/s.pth", "OnlySovits/s.wav", ""),
    "胡桃/sad": ("胡桃/h-e5.ckpt", "胡桃/h.pth", "胡桃/refs/一.wav", "唉，真可惜。"),
    "Four": ("Four/f.ckpt", "Four/f_e1_s1_l4.pth", "Four/【calm】Good day.wav", "Good day"),
    "Three": (f"{BASE}/s1v3.ckpt", "Three/v3/t.pth", "Three/【calm】Good day.wav", "Good day"),
}  # fmt: skip
UNUSED = ("Epochs/a-e5.ckpt", "Epochs/a_e4_s32.pth", "胡桃/h-e9.ckpt")


def save(path, seed):
    """Each file has weights of its own."""
    if path.suffix == ".ckpt":
        fields = {"weight": v2.weights("t2s_tiny", seed), "config": v2.config("t2s_tiny")}
    elif path.parent.name == "v3":
        fields = {
            "weight": v4.weights("sovits_tiny", seed),
            "config": v4.read("configs", "sovits_tiny"),
        }
    elif path.parent.name == "Four":
        v4.save_lora(v4.MODELS["v4_tiny"], path.parent, seed)
        next(path.parent.glob("*/*.pth")).rename(path)
        return
    else:
        fields = {"weight": v2.weights("sovits_tiny", seed), "config": v2.config("sovits_tiny")}
    v2.save_torch(fields, path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("collection")
    v2.make_checkpoint("tiny", root / BASE)
    for name in ("v3_tiny", "v4_tiny"):
        v4.make_checkpoint(name, root / BASE)
    weights = dict.fromkeys([*UNUSED, *(half for voice in VOICES.values() for half in voice[:2])])
    for seed, name in enumerate(weights, 1):
        if not name.startswith(BASE):
            save(root / name, seed)
    for index, (_, _, clip, _) in enumerate(VOICES.values()):
        (root / clip).parent.mkdir(exist_ok=True)
        samples = np.roll(MAIN.samples, 5000 * index)[: int(3.2 * MAIN.sample_rate)]
        soundfile.write(root / clip, samples, MAIN.sample_rate)
    emotions = {"sad": (r"refs\一.wav", "唉，真可惜。", "中文")}
    saved = config(emotions, gpt_path="h-e5.ckpt", sovits_path="h.pth")
    (root / "胡桃/infer_config.json").write_bytes(saved.encode("gbk"))
    for file in [each for each in root.rglob("*") if each.is_file()]:
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7 Mac OS X")
    return root


def alone(root, gpt, sovits, clip, text):
    """From an engine that is given the two files and the clip."""
    voice = Voice(decode_clip((root / clip).read_bytes()), text)
    engine = Engine(f"{root / gpt},{root / sovits}", models_dir=root, guard=False, max_batch=1)
    return engine.say(Request(text=TEXT, voice=voice, **SETTINGS))


def assert_is(data, speech):
    samples, rate = decode(data)
    assert rate == speech.sample_rate
    np.testing.assert_allclose(samples, speech.samples.clip(-1, 1), atol=1e-3, rtol=0)


def test_each_character_speaks_in_its_own_voice_with_room_for_two(root):
    expected = {name: alone(root, *files) for name, files in VOICES.items()}
    assert len({each.samples[:4000].round(2).tobytes() for each in expected.values()}) == len(
        VOICES
    )
    assert [expected[name].sample_rate for name in ("Three", "Four")] == [24_000, 48_000]

    engine = Engine({"base": str(root)}, models_dir=root, guard=False, max_batch=2)
    manager, most = engine._models, []

    def load(spec, load=manager._load):
        """Tiny models differ too much in size for any two, and no three, to fit one budget."""
        loaded = load(spec)
        loaded.spec = replace(loaded.spec, weight_bytes=WEIGHT_BYTES)
        return loaded

    def install(*args, install=manager._install):
        most.append(len(manager.on_demand) + 1)
        return install(*args)

    manager._load, manager._install = load, install
    manager._budget.limit = manager._budget.used(manager._specs()) + 2.5 * WEIGHT_BYTES

    with serving(engine) as server, ThreadPoolExecutor(6) as callers:
        listed = {each["id"] for each in server.client.get("/v1/models").json()["data"]}
        assert listed == {"base", *(name.partition("/")[0] for name in VOICES)}
        assert not engine.catalog.collection.problems

        def speak(name):
            reply = server.speak(TEXT, voice=name, response_format="wav", **SETTINGS)
            return reply.raise_for_status().content

        names = [*VOICES, *reversed(VOICES)]
        for name, data in zip(names, callers.map(speak, names), strict=True):
            assert_is(data, expected[name])
        assert max(most) == 2 and len(most) >= len(listed)


def test_the_weight_routes_mix_one_characters_epoch_with_anothers_half(root, monkeypatch):
    monkeypatch.setattr(model, "DEFAULTS", replace(model.DEFAULTS, max_new_tokens=12))
    gpt, (_, sovits, clip, _) = "Epochs/a-e5.ckpt", VOICES["Own"]
    fields = {
        "text": TEXT,
        "text_lang": "en",
        "prompt_lang": "en",
        "ref_audio_path": clip,
        "seed": 1,
    }
    engine = Engine({"base": str(root)}, models_dir=root, guard=False, max_batch=1)
    with serving(engine, voices=root) as server:
        for half, path in {"gpt": gpt, "sovits": sovits}.items():
            server.client.get(f"/set_{half}_weights?weights_path={path}").raise_for_status()
        reply = server.client.post("/tts", json=fields).raise_for_status()
    assert_is(reply.content, alone(root, gpt, sovits, clip, ""))


def test_the_check_command_says_what_cannot_be_used(root, tmp_path):
    (tmp_path / "GPT_SoVITS").symlink_to(root / "GPT_SoVITS")
    for name in ("Four", "Own"):
        shutil.copytree(root / name, tmp_path / name)
    arguments = ["check", "--models-dir", str(tmp_path)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0 and "48000 Hz" in result.output and "Four/calm" in result.output

    soundfile.write(tmp_path / "Own/short.wav", MAIN.samples[:32_000], MAIN.sample_rate)
    shutil.copy(root / "Own/o.wav", tmp_path / "Four/untold.wav")
    (tmp_path / "page.pth").write_text("<html>")
    shutil.copy(root / "Three/v3/t.pth", tmp_path / "which.pth")
    result = CliRunner().invoke(app, arguments)
    failures = [line for line in result.output.splitlines() if "FAILED" in line]
    reasons = ("HTML page", "v3 or a v4", "transcript", "too short")
    assert result.exit_code == 1 and len(failures) == len(reasons)
    assert all(reason in line for reason, line in zip(reasons, failures, strict=True))


def test_a_model_can_be_given_as_a_characters_folder_or_a_tts_infer_yaml(root, tmp_path):
    gpt, sovits, _, _ = VOICES["Case"]
    section = f"custom:\n  t2s_weights_path: {root / gpt}\n  vits_weights_path: {root / sovits}\n"
    (tmp_path / "tts_infer.yaml").write_text(section)
    entries = [str(root / "Epochs"), str(tmp_path / "tts_infer.yaml")]
    engine = Settings(model=entries, no_guard=True, max_batch=1).engine()
    with serving(engine) as server:
        replies = [
            server.speak(TEXT, voice=voice, response_format="wav", **SETTINGS).raise_for_status()
            for voice in ("Epochs/calm", "alloy")
        ]
    assert replies[0].content == replies[1].content
    assert_is(replies[0].content, alone(root, *VOICES["Epochs"]))
    assert engine._models.pinned["tts_infer"].model.spec.files == (root / gpt, root / sovits)
