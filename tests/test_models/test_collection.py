"""What a scan finds in the folders that people keep their GPT-SoVITS fine-tunes in."""

import os
import unicodedata

import pytest
import torch
from support.collecting import config, write

from stretto.engine import LoadError
from stretto.models.gpt_sovits import characters, folders
from stretto.models.gpt_sovits.files import HUBERT, find_pair, find_part
from stretto.models.gpt_sovits.naming import BASE_PAIRS
from stretto.models.registry import discover
from stretto.models.sharing import shared
from stretto.models.source import Source
from stretto.server.settings import name_and_spec

PAIR = ("Ann/a.ckpt", "Ann/a.pth")
BASE = [f"GPT_SoVITS/pretrained_models/{name}" for pair in BASE_PAIRS.values() for name in pair]


def halves(folder):
    return {n: " ".join(f.name for f in e.files) for n, e in discover(folder).models.items()}


def voices(folder, model="Ann"):
    found = discover(folder).models[model].voices
    return {each.name: (each.clip.name, each.transcript, each.language) for each in found}


def problems(folder):
    return "\n".join(discover(folder).problems)


def source(**place):
    return Source(device=torch.device("cpu"), dtype=None, **place)


@pytest.mark.parametrize(
    ("files", "found"),
    [
        (
            "Ann/a-e5.ckpt Ann/a-e15.ckpt Ann/a_e4_s48.pth Ann/a_e12_s96.pth Ann/._a-e20.ckpt",
            {"Ann": "a-e15.ckpt a_e12_s96.pth"},
        ),
        ("Pack/派蒙/x.ckpt Pack/派蒙/y.pth __MACOSX/Pack/x.ckpt", {"派蒙": "x.ckpt y.pth"}),
        ("Ann/Ann/a.ckpt Ann/Ann/a.pth", {"Ann": "a.ckpt a.pth"}),
        ("Ann/model/GPT/g.ckpt Ann/model/SoVITS/s.pth", {"Ann": "g.ckpt s.pth"}),
        (
            "Ann/GPT_weights_v2/a-e5.ckpt Ann/SoVITS_weights_v2/b_e8_s96.pth "
            "Ann/GPT_weights_v2/old/a-e1.ckpt",
            {"Ann": "a-e5.ckpt b_e8_s96.pth"},
        ),
        (
            "Ann/v2/a-e1.ckpt Ann/v2/a_e1_s1.pth Ann/v4/a-e2.ckpt Ann/v4/a_e2_s2_l32.pth",
            {"Ann": "a-e2.ckpt a_e2_s2_l32.pth", "Ann-v2": "a-e1.ckpt a_e1_s1.pth"},
        ),
        (
            "GPT_weights/Ann-e5.CKPT SoVITS_weights/ann_e8_s9.pth",
            {"Ann": "Ann-e5.CKPT ann_e8_s9.pth"},
        ),
        (
            "GPT_weights_v2/ann-e5.ckpt SoVITS_weights_v2/bo_e8_s9.pth Cy/c.pth",
            {"ann": "ann-e5.ckpt", "bo": "bo_e8_s9.pth", "Cy": "c.pth"},
        ),
        (
            "GPT_weights_v2/a-e5.ckpt SoVITS_weights_v2/a_e1_s1.pth SoVITS_weights_v4/a_e2_s2.pth",
            {"a": "a-e5.ckpt a_e1_s1.pth", "a-v4": "a_e2_s2.pth"},
        ),
        (
            "Pack/a.ckpt Pack/a.pth Pack/b.ckpt Pack/b.pth",
            {"a": "a.ckpt a.pth", "b": "b.ckpt b.pth"},
        ),
        (
            "One/Ann/a.pth Two/Ann/b.pth Bo/c.pth Two/Bo/d.pth",
            {"Ann-One": "a.pth", "Ann-Two": "b.pth", "Bo": "c.pth", "Bo-Two": "d.pth"},
        ),
        (
            " ".join([*BASE, "GPT_SoVITS/pretrained_models/gsv-v4-pretrained/vocoder.pth"])
            + " logs/a/logs_s2/G_2333.pth tools/uvr5/HP2.pth runtime/x.pth",
            {},
        ),
        (" ".join([*(f"Up/{b}" for b in BASE), "Up/GPT_weights/a-e1.ckpt"]), {"a": "a-e1.ckpt"}),
        ("GPT_SoVITS/pretrained_models/mine.pth", {"mine": "mine.pth"}),
        (" ".join(BASE_PAIRS["gpt-sovits-v2"]), {}),
        ("Pro/s1v3.ckpt Pro/v2Pro/s2Gv2Pro.pth", {"Pro": "s1v3.ckpt s2Gv2Pro.pth"}),
        ("Ann/a-e5.ckpt Ann/s2Gv2ProPlus.pth", {"Ann": "a-e5.ckpt s2Gv2ProPlus.pth"}),
        ("Ann/a_e1_s1_l32.pth Ann/s2Gv4.pth", {"Ann": "a_e1_s1_l32.pth"}),
        (
            "GPT_weights/ann-e5.ckpt SoVITS_weights_v2/ann_e8_s9.pth bo.ckpt SoVITS_weights/bo.pth",
            {"ann": "ann-e5.ckpt ann_e8_s9.pth", "bo": "bo.ckpt bo.pth"},
        ),
        (
            "GPT_weights/Ann/x-e9.ckpt SoVITS_weights/Ann/x_e1_s1.pth "
            "GPT_weights/Bo/x-e2.ckpt SoVITS_weights/Bo/x_e8_s8.pth",
            {"x-Ann": "x-e9.ckpt x_e1_s1.pth", "x-Bo": "x-e2.ckpt x_e8_s8.pth"},
        ),
    ],
)
def test_each_layout_is_found_with_nothing_to_report(tmp_path, files, found):
    write(tmp_path, *files.split())
    assert halves(tmp_path) == found and not problems(tmp_path)


def test_another_programs_weights_do_not_part_a_characters_halves(tmp_path):
    write(tmp_path, "Ann/x.ckpt", "Ann/y.pth", "Ann/a.wav")
    torch.save({"other": torch.zeros(1)}, tmp_path / "Ann/rvc.pth")
    assert halves(tmp_path) == {"Ann": "x.ckpt y.pth"} and list(voices(tmp_path)) == ["a"]


def test_a_config_that_names_a_base_half_keeps_the_characters_other_half(tmp_path):
    write(tmp_path, "Ann/s1v3.ckpt", "Ann/y.pth")
    write(tmp_path, "Ann/infer_config.json", note=config(gpt_path="s1v3.ckpt"))
    assert halves(tmp_path) == {"Ann": "s1v3.ckpt y.pth"}


def test_a_config_cannot_choose_a_pipe(tmp_path):
    write(tmp_path, *PAIR)
    os.mkfifo(tmp_path / "Ann/a-e1.ckpt")
    write(tmp_path, "Ann/infer_config.json", note=config(gpt_path="a-e1.ckpt"))
    assert halves(tmp_path) == {"Ann": "a.ckpt a.pth"} and "gpt_path" in problems(tmp_path)


@pytest.mark.parametrize(
    "files", ["Ann/a.pth Ann/b.pth Ann/a.wav", "Ann/trained/a.pth"], ids=["several", "apart"]
)
def test_clips_that_belong_to_no_fine_tune_are_reported(tmp_path, files):
    write(tmp_path, *files.split(), "Ann/refs/【sad】Alas.wav", "dropped.wav")
    [problem] = discover(tmp_path).problems
    assert "【sad】Alas.wav" in problem and "no fine-tune" in problem


@pytest.mark.parametrize(
    ("half", "added"),
    [("GPT_weights_v2/Ann-e5.ckpt", "SoVITS_weights_v2/Ann.pth"), ("Ann/a.pth", "Ann/refs/a.wav")],
)
def test_the_first_file_in_an_empty_folder_is_noticed(tmp_path, half, added):
    write(tmp_path, half)
    (tmp_path / added).parent.mkdir()
    entry = discover(tmp_path).models["Ann"]
    assert entry.is_current()
    write(tmp_path, added)
    assert not entry.is_current()


def test_a_replaced_file_with_the_same_size_and_time_is_not_shared_with_the_old(tmp_path):
    def load(path):
        return {path.read_text()}

    held = []
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (1, 1))
        held.append(shared(load, (tmp_path / name).replace(tmp_path / "a.pth")))
    assert held == [{"old"}, {"new"}]


def test_names_are_text_however_the_system_spelled_them(tmp_path):
    zipped, decomposed = os.fsdecode("派蒙".encode("gbk")), unicodedata.normalize("NFD", "Zoé")
    write(tmp_path, f"{zipped}/a.pth", f"{decomposed}/a.pth", "two\nlines/a.pth")
    assert set(halves(tmp_path)) == {"派蒙", "Zoé"}
    assert r"'two\nlines'" in problems(tmp_path)


def test_what_cannot_be_used_is_reported_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MOST_DEPTH", 2)
    write(tmp_path, "Ann/a-e1.ckpt", "Ann/a-e2.ckpt", "Ann/a.pth", "Ann/G_2333.pth", "Pack.7z")
    write(tmp_path, "a/b/c/deep.pth", "Empty/infer_config.json", note=config())
    (tmp_path / "Ann/a-e2.ckpt").write_bytes((tmp_path / "Ann/a-e2.ckpt").read_bytes()[:-9])
    (tmp_path / "lfs.pth").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "gone.pth").symlink_to("nowhere")
    (tmp_path / "Ann/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.ckpt")
    torch.save({"other": torch.zeros(1)}, tmp_path / "rvc.pth")
    assert halves(tmp_path) == {"Ann": "a-e1.ckpt a.pth"}
    reasons = {
        "a-e2.ckpt": "truncated", "G_2333.pth": "snapshot", "Pack.7z": "unpack it",
        "Empty": "no weights", "lfs.pth": "Git LFS", "gone.pth": "link to nothing",
        "pipe.ckpt": "not a regular file", "rvc.pth": "not a SoVITS file", "/c'": "folders deep",
    }  # fmt: skip
    lines = discover(tmp_path).problems
    assert len(lines) == len(reasons)
    for name, reason in reasons.items():
        assert any(name in line and reason in line for line in lines), name


@pytest.mark.parametrize(
    ("stem", "name", "text"),
    [
        ("【开心】今天天气真好", "开心", "今天天气真好"),
        ("[happy] What a day", "happy", "What a day"),
        ("【生气】01", "生气", ""),
        ("激动说话-既然找到了，就开始吧。", "激动说话", "既然找到了，就开始吧。"),
        ("sad#I never saw it again.", "sad", "I never saw it again."),
        ("Well-known words are the best.", *["Well-known words are the best."] * 2),
        ("今天的天气真是很好", *["今天的天气真是很好"] * 2),
        ("vo_ann_0042", "vo_ann_0042", ""),
        ("参考音频-1", "参考音频-1", ""),
    ],
)
def test_a_clips_name_gives_its_emotion_and_transcript(tmp_path, stem, name, text):
    write(tmp_path, *PAIR, f"Ann/{stem}.wav", f"Ann/._{stem}.wav")
    assert voices(tmp_path) == {name: (f"{stem}.wav", text, "auto")}


def test_a_lone_pair_at_the_top_takes_no_dropped_voice_for_its_own(tmp_path):
    write(tmp_path, "Ann.ckpt", "Ann.pth", "【sad】Alas.wav", "bo.wav", "private/【a】b.wav")
    assert list(voices(tmp_path)) == ["sad"]


def test_clips_belong_to_the_character_whose_folder_or_name_they_have(tmp_path, monkeypatch):
    write(tmp_path, *PAIR, "Ann/refs/日语/【a】x.wav", "Ann/【a】y.wav", "Ann/b.WAV", "Ann/B.lab")
    write(tmp_path, "Ann/Kid/k.pth", "Ann/Kid/k.wav", "bo.pth", "cy.pth", "bo.wav", "other.wav")
    write(tmp_path, "refs/Cy/calm.wav")
    assert voices(tmp_path) == {
        "b": ("b.WAV", tmp_path / "Ann/B.lab", "auto"),
        "a": ("【a】y.wav", "y", "auto"),
        "a-2": ("【a】x.wav", "x", "ja"),
    }
    assert [list(voices(tmp_path, name)) for name in ("Kid", "bo", "cy")] == [
        ["k"],
        ["bo"],
        ["calm"],
    ]
    monkeypatch.setattr(characters, "MOST_VOICES", 2)
    write(tmp_path, "Ann/more.wav")
    assert len(voices(tmp_path)) == 2 and "has 4 clips" in problems(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "clip", "text", "stated", "language"),
    [
        ("utf-8", "平静.wav", "你好。", "中文", "zh"),
        ("utf-8-sig", "平静.wav", "你好。", "多语种混合", "auto"),
        ("utf-16", "平静.wav", "你好。", "Chinese", "zh"),
        ("gbk", "平静.wav", "你好。", "auto", "auto"),
        ("gbk", "new.wav", "你好。", "zh", "zh"),
        ("gbk", "new.wav", "こんにちは。", "日文", "ja"),
        ("cp932", "普通の声.wav", "こんにちは。", "ja", "ja"),
        ("big5", "平靜.wav", "你好嗎。", "zh", "zh"),
        ("cp1252", "new.wav", "It’s a café.", "en", "en"),
        ("cp949", "보통.wav", "안녕하세요.", "ko", "ko"),
    ],
)
@pytest.mark.parametrize("backslash", ["\\\\", "\\"], ids=["escaped", "typed"])
def test_a_config_from_windows_chooses_the_files_and_voices(
    tmp_path, encoding, clip, text, stated, language, backslash
):
    write(tmp_path, "Ann/a-e5.ckpt", "Ann/a-e9.ckpt", "Ann/b.pth", f"Ann/refs/{clip}")
    emotions = {"calm": (rf"Refs\{clip}", text, stated)}
    saved = config(emotions, gpt_path=r"D:\trained\Ann\A-e5.ckpt", sovits_path=r".\b.pth")
    saved = "// Typed in\n" + saved.replace("\n}", ",\n}")
    saved = saved.replace("\\\\", backslash).replace("\n", "\r\n")
    (tmp_path / "Ann/infer_config.json").write_bytes(saved.encode(encoding))
    assert halves(tmp_path) == {"Ann": "a-e5.ckpt b.pth"} and not problems(tmp_path)
    assert voices(tmp_path) == {"calm": (clip, text, language)}


@pytest.mark.parametrize("path", ["../Bo/b.wav", "{root}/Bo/b.wav", "happy/a.wav", "", 5, "a\0"])
def test_a_config_reaches_no_file_but_its_characters(tmp_path, path):
    write(tmp_path, *PAIR, "Ann/sad/a.wav", "Bo/b.wav", "Bo/b.pth")
    path = path.format(root=tmp_path) if isinstance(path, str) else path
    write(tmp_path, "Ann/infer_config.json", note=config({"x": (path,)}, sovits_path="../Bo/b.pth"))
    assert list(voices(tmp_path)) == ["a"] and halves(tmp_path)["Ann"] == "a.ckpt a.pth"
    assert "ref_wav_path" in problems(tmp_path) and "sovits_path" in problems(tmp_path)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"{\n'a'}", "line 2"),
        (b"[]", "JSON object"),
        (b'{"emotion_list": 1}', "emotion_list"),
        (config({"x": ("a.wav", "こんにちは", "ja")}).encode("cp932"), "Save it as UTF-8"),
        (b" " * 2**21, "larger than"),
    ],
    ids=range(5),
)
def test_a_config_that_cannot_be_read_is_reported_and_costs_only_itself(tmp_path, data, reason):
    write(tmp_path, *PAIR, "Ann/a.wav")
    (tmp_path / "Ann/infer_config.json").write_bytes(data)
    assert reason in problems(tmp_path) and list(voices(tmp_path)) == ["a"]


def test_a_folder_given_as_the_model_is_one_character_at_its_last_epoch(tmp_path):
    write(tmp_path, *PAIR, "Ann/a-e3.ckpt", "Two/a.pth", "Two/b.pth")
    assert [file.name for file in find_pair(source(folder=tmp_path / "Ann"))] == [
        "a-e3.ckpt",
        "a.pth",
    ]
    write(tmp_path, "Pack/Ann/a.pth", "Pack/Bo/b.pth")
    for folder in ("Two", "Pack"):
        with pytest.raises(LoadError, match="several fine-tunes"):
            find_pair(source(folder=tmp_path / folder))


@pytest.mark.parametrize(
    ("folder", "phones", "saved_in", "base"),
    [
        ("GPT_weights", 512, "", "s2G488k.pth"),
        ("GPT_weights", 732, "", "s2G2333k.pth"),
        ("GPT_weights_v4", 732, "", "s2Gv4.pth"),
        ("Ann", 732, "GPT_weights_v2Pro", "s2Gv2Pro.pth"),
    ],
)
def test_a_lone_gpt_half_takes_its_versions_base(tmp_path, folder, phones, saved_in, base):
    write(tmp_path, *BASE, f"{folder}/a.ckpt")
    table = {"model.ar_text_embedding.word_embeddings.weight": torch.zeros(phones, 1)}
    fields = {"weight": table, "config": {"train": {"half_weights_save_dir": saved_in}}}
    torch.save(fields, half := tmp_path / folder / "a.ckpt")
    assert [file.name for file in find_pair(source(files=(half,)))] == ["a.ckpt", base]


YAML = """custom:  # 自定义
  cnhuhbert_base_path: elsewhere/hubert
\tdevice: cuda
  t2s_weights_path: {gpt}
  version: v2Pro
  vits_weights_path: {sovits}
v2:
  t2s_weights_path: never
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    ("gpt", "sovits", "found"),
    [
        ("GPT_weights/派蒙-e5.ckpt", "SoVITS_weights/new.pth", ("派蒙-e5.ckpt", "new.pth")),
        (
            r"D:\tts\gpt_weights\派蒙-e5.ckpt",
            r'"SoVITS_weights\new.pth"',
            ("派蒙-e5.ckpt", "new.pth"),
        ),
        ("GPT_weights/派蒙-e5.ckpt", "", ("派蒙-e5.ckpt", "s2Gv2Pro.pth")),
    ],
)
def test_a_tts_infer_yaml_is_read_as_upstream_would(tmp_path, encoding, gpt, sovits, found):
    write(
        tmp_path, *BASE, "GPT_weights/派蒙-e5.ckpt", "SoVITS_weights/new.pth", "elsewhere/hubert/x"
    )
    write(tmp_path, name := "GPT_SoVITS/configs/tts_infer.yaml")
    (path := tmp_path / name).write_bytes(YAML.format(gpt=gpt, sovits=sovits).encode(encoding))
    before, given = path.stat(), source(files=(path,))
    pair = find_pair(given)
    assert tuple(file.name for file in pair) == found
    assert find_part(given, pair, HUBERT) == tmp_path / "elsewhere/hubert"
    assert name_and_spec(str(path))[0] == "tts_infer"
    assert path.stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (YAML.format(gpt="gone.ckpt", sovits=""), "t2s_weights_path, 'gone.ckpt', was not found"),
        ("custom:\n  a: [\n", "not valid YAML.*line 3"),
        ("other: 1", "no section"),
    ],
    ids=range(3),
)
def test_a_faulty_tts_infer_yaml_is_refused_with_the_cause(tmp_path, text, reason):
    write(tmp_path, "tts_infer.yaml", note=text)
    with pytest.raises(LoadError, match=reason):
        find_pair(source(files=(tmp_path / "tts_infer.yaml",)))
