import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support.chinese import check_random_text, check_refusal, phones, recorded

from stretto.models.errors import LoadError
from stretto.models.text import zh
from stretto.models.text.clean import clean
from stretto.models.text.symbols import SYMBOLS_V1
from stretto.models.text.tables import readings, word_list, word_map
from stretto.models.text.zh import words

CASES = recorded("cases.jsonl", "zh")
HARD = recorded("hard_inputs.jsonl", "zh")
# Upstream's phones and ours, where upstream is not marked wrong. It has no third-tone sandhi in
# 递给我, and an optional neutral tone in 新鲜.
MISSES = {"zh-02": ("g ei3", "g ei2"), "zh-55": ("x ian5", "x ian1")}
# What a listener expects where upstream is marked wrong: words, then syllables. Model-labelled.
MENDED = {
    "zh-08": ("一百二十五万人", "yve1 wei2"),
    "zh-14": ("零幺零,八七六五四三二幺", "ling2 , ba1"),
    "zh-17": ("二点一零点三", "dian3 yi1 ling2"),
    "zh-18": ("一千二百名", "yi4 qian1"),
    "zh-19": ("三杠二零二室", "san1 gang"),
    "zh-20": ("一九八七年十月一日", "yi1 jiu3 ba1 qi1 nian2 shir2 yve4 yi1 rir4"),
    "zh-23": ("八点至十七点半", "wei2 ba1"),
    "zh-25": ("只要五十元,很", "yvan2 , hen3"),
    "zh-26": ("标价三百美元", "mei3 yvan2"),
    "zh-29": ("二十五千克,袋子长八十厘米", "chang2 ba1"),
    "zh-31": ("九十平方米", "ping2 fang1 mi3"),
    "zh-37": ("他得了", "de2 le5"),
    "zh-41": ("地跑", "de5 pao3"),
    "zh-53": ("你得先种地", "dei3 xian1 zhong4 di4"),
    "zh-57": ("答案,坚持每天练习", "an4 , jian1"),
}


def said(text, **options):
    groups = zh.phonemes(zh.normalize(text), **options)
    return " ".join(re.sub("AA|EE|OO", "", "".join(group)) for group in groups)


@pytest.mark.parametrize("name", [name for name in CASES if "upstream_wrong" not in CASES[name]])
@pytest.mark.parametrize("v1", [False, True])
def test_recorded_case(name, v1):
    case = CASES[name]
    expected = " ".join(case.get("phones_v1", case["phones"]) if v1 else case["phones"])
    if name in MISSES:
        expected = expected.replace(*MISSES[name])
    text = "." * case.get("padded", False) + case["text"]
    assert " ".join(phones(zh, text, v1=v1)) == expected
    assert zh.normalize(text) == case["normalized"]


@pytest.mark.parametrize("name", [name for name in CASES if "upstream_wrong" in CASES[name]])
def test_upstream_fault_is_mended(name):
    written, syllables = MENDED[name]
    assert written in zh.normalize(CASES[name]["text"])
    assert syllables in said(CASES[name]["text"])


@pytest.mark.parametrize("name", HARD)
def test_hard_input(name):
    row = HARD[name]
    heard = re.sub(r"\W", "", zh.normalize(clean(row["text"]))) or "error: nothing to speak"
    assert heard in (row["expect"], *row.get("also_ok", []))
    assert set(phones(zh, row["text"])) <= set(SYMBOLS_V1)


SPELLED = word_map(
    "2个 两个, 第2名 第二名, 2楼 二楼, 2~3个 两到三个, 2分之1 二分之一, 22000 两万二千, "
    "100010 十万零一十, 007 零零七, 拨打110 拨打幺幺零, 2月2日 二月二日, 2个月2日 两个月两日, "
    "2000年 二零零零年, 2000年前 两千年前, 2030年前 二零三零年前, 活了1000年 活了一千年, "
    "2024-01 二零二四年一月, 2024/1/5 二零二四年一月五日, 2020-2024 二零二零至二零二四, "
    "1000-2000 一千到两千, 90后 九零后, 2:05 两点零五分, 16:9 十六比九, 2-1获胜 二比一获胜, "
    "10-20% 百分之十到百分之二十, 20万-30万 二十万到三十万, -3.5 负三点五, 5-3=2 五减三等于二, "
    "价格<5 价格小于五, 10⁶ 十的六次方, 1½ 一又二分之一, $1.50 一点五美元, 100元/人 一百元每人, "
    "5km/h 五公里每小时, 192.168.1.1 一九二点一六八点一点一, 頭髮乾淨 头发干净, 看著書 看着书"
)


@pytest.mark.parametrize("text", SPELLED)
def test_normalize(text):
    assert zh.normalize(text) == SPELLED[text]


@pytest.mark.parametrize("text", ["100 200", "100，200", "100、200"])
def test_listed_numbers_stay_apart(text):
    assert zh.normalize(text) == "一百,二百"


def test_a_number_too_long_to_name_is_read_in_digits():
    assert zh.normalize("9" * 5000 + "个") == "九" * 5000 + "个"


SAID = word_map(
    "一点一点 yi4 dian3 yi4 dian3, 统一思想 tong3 yi1 si01 xiang3, 大一点 da4 yi4 dian3, "
    "总之一定 zong3 zhir1 yi2 ding4, 乘一辆车 cheng2 yi2 liang4 che1, 想一想 xiang3 yi5 xiang3, "
    "差不多 cha4 bu5 duo1, 管理者 guan2 li2 zhe3, 纸老虎 zhir3 lao2 hu3, 朋友们 peng2 you5 men5, "
    "东西方 dong1 xi1 fang1, 原子 yvan2 zi03, 电子邮件 dian4 zi03 you2 jian4, 舍不得 she3 bu5 de5, "
    "好好学习 hao2 hao3 xve2 xi2, 这儿 zhe4 er4, 女儿 nv3 er2, 一只猫 yi4 zhir1 mao1, "
    "跑得快 pao3 de5 kuai4, 一行代码 yi4 hang2 dai4 ma3, 一行人 yi4 xing2 ren2, 重来 chong2 lai2, "
    "教我 jiao1 wo3, 调一下 tiao2 yi2 xia4, 时长 shir2 chang2, 去还书 qv4 huan2 shu1"
)


@pytest.mark.parametrize("text", SAID)
def test_readings_and_tones(text):
    assert said(text) == SAID[text]


def test_every_listed_word_can_be_reached():
    corrections = readings("zh/readings.txt")
    assert all(len(word) == len(syllables) for word, syllables in corrections.items())
    listed = [*corrections, *word_list("zh/neutral_tone.txt")]
    assert [word for word in listed if len(words.cut(word)) > 1] == []


def test_what_has_no_reading_is_named():
    check_refusal(zh.normalize, "你好ありがとう", "U+3042 (あ)")
    check_refusal(zh.phonemes, "𠮷野家", "U+20BB7")
    check_refusal(zh.phonemes, "你好\ud800", "U+D800")


def test_any_text_gives_table_phones_or_a_clean_error():
    check_random_text(zh, SYMBOLS_V1)


def test_first_use_from_many_threads_is_silent_and_writes_nothing(tmp_path):
    script = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from stretto.models.text import yue, zh\n"
        "read = lambda each: str(each.phonemes(each.normalize('銀行有2個人')))\n"
        "print(len(set(ThreadPoolExecutor(8).map(read, [zh, yue] * 8))))"
    )
    env = os.environ | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("2\n", "")
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def g2pw(tmp_path):
    """The real layout and inputs. The network reads 長 as zhang3 before 草, and else as chang2."""
    from onnx import TensorProto, helper, numpy_helper, save

    folder = tmp_path / "text/G2PWModel"
    roberta = tmp_path / "pretrained_models/chinese-roberta-wwm-ext-large"
    folder.mkdir(parents=True)
    roberta.mkdir(parents=True)
    vocabulary = {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "草": 3}
    (roberta / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    rows = "長\tㄓㄤ3\n長\tㄔㄤ2\n行\tㄏㄤ2\n和\tㄏㄢ4\n貓\tㄏㄢ4\n"
    (folder / "POLYPHONIC_CHARS.txt").write_text(rows, "utf-8")
    sounds = {"ㄓㄤ": "zhang", "ㄔㄤ": "chang", "ㄏㄤ": "hang", "ㄏㄢ": "han"}
    (folder / "bopomofo_to_pinyin_wo_tune_dict.json").write_text(json.dumps(sounds))
    (folder / "config.py").write_text("use_mask = True\nuse_char_phoneme = False\n")

    votes = np.tile(np.float32([4, 3, 1, 2]), (4, 1))  # han4, hang2, zhang3, chang2
    votes[vocabulary["草"], 2] = 9
    constants = {"votes": votes, "one": np.array([1], np.int64)}
    nodes = [
        helper.make_node("Add", ["position_ids", "one"], ["next"]),
        helper.make_node("Unsqueeze", ["next", "one"], ["column"]),
        helper.make_node("GatherND", ["input_ids", "column"], ["token"], batch_dims=1),
        helper.make_node("Gather", ["votes", "token"], ["scores"]),
        helper.make_node("Mul", ["scores", "phoneme_mask"], ["probs"]),
    ]
    value, whole, real = helper.make_tensor_value_info, TensorProto.INT64, TensorProto.FLOAT
    inputs = [
        *(value(n, whole, ["b", "t"]) for n in ("input_ids", "token_type_ids", "attention_mask")),
        value("phoneme_mask", real, ["b", 4]),
        *(value(name, whole, ["b"]) for name in ("char_ids", "position_ids")),
    ]
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "g2pw", inputs, [value("probs", real, ["b", 4])], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    save(model, folder / "g2pW.onnx")
    return folder


def test_g2pw_reads_polyphones_from_their_context(g2pw, caplog):
    with caplog.at_level("INFO"):
        assert said("它长草，它长猫", g2pw=g2pw) == "ta1 zhang2 cao3 , ta1 chang2 mao1"
    assert "g2pW" in caplog.text
    # Longer than the model's context, with more polyphones than one batch.
    assert said("它长草它长猫" * 40, g2pw=g2pw) == " ".join(
        ["ta1 zhang2 cao3 ta1 chang2 mao1"] * 40
    )


def test_g2pw_yields_to_dictionary_words_mainland_readings_and_v1(g2pw):
    assert said("步行和猫", g2pw=g2pw) == "bu4 xing2 he2 mao1"
    assert said("行", g2pw=g2pw) == "hang2"
    assert said("行", g2pw=g2pw, v1=True) == "xing2"


@pytest.mark.parametrize(
    ("name", "content"),
    [("g2pW.onnx", None), ("g2pW.onnx", "<html>"), ("POLYPHONIC_CHARS.txt", "行\tㄏㄤ2")],
)
def test_a_damaged_g2pw_folder_is_named(g2pw, name, content):
    (g2pw / name).unlink()
    if content:
        (g2pw / name).write_text(content, "utf-8")
    with pytest.raises(LoadError, match=re.escape(str(g2pw))):
        zh.phonemes("你好", g2pw=g2pw)


def test_g2pw_without_a_tokenizer_says_where_to_put_one(g2pw, tmp_path):
    with pytest.raises(LoadError, match=r"tokenizer\.json, inside it"):
        zh.phonemes("你好", g2pw=g2pw.rename(tmp_path / "G2PWModel"))
