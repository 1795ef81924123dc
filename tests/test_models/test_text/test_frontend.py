"""Modes, language runs, padding and refusals."""

import subprocess
import sys

import pytest

from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text import languages
from stretto.models.text.frontend import FrontEnd

FRONT_END = FrontEnd()

RUNS = {
    ("auto", "OpenAI 2024年发布"): "en:Open A I | zh:二零二四年发布",
    ("auto", "用MP3听，很好"): "zh:用 | en:M P three | zh:听,很好",
    ("auto", "I paid $5 for 饺子 and 3 beers."): (
        "en:I paid five dollars for | zh:饺子 | en:and three beers."
    ),
    ("auto", "C++很冷，-5℃"): "en:C plus plus | zh:很冷,零下五度",
    ("auto", "访问https://a.io/b?c=2获取"): (
        "zh:访问 | en:A dot I O slash b question mark c equals two | zh:获取"
    ),
    ("auto", "100，200是数"): "zh:一百,二百是数",
    ("auto", "标题\n内容"): "zh:标题.内容",
    ("auto", "2024年、東京で"): "ja:2024年、東京で",
    ("auto", "韓國은 나라다"): "ko:한국은 나라다",
    ("auto", "這裡很美"): "zh:这里很美",
    ("auto", "42"): "en:forty-two",
    ("auto", "## XII."): "en:twelve.",
    ("auto", "XX公司"): "en:X X | zh:公司",
    ("auto", "Fine ¯\\_(ツ)_/¯ really ಠ_ಠ (´・ω・`)"): "en:Fine really",
    ("auto", "It is (α) or (x^2, y^2)"): "en:It is, alpha, or, x squared, y squared,",
    ("auto_yue", "你好 Tom"): "yue:你好 | en:Tom",
    ("zh", "42"): "zh:四十二",
    ("zh", "I have 3 cats"): "en:I have three cats",
    ("zh", "他说はい和안녕"): "zh:他说 | ja:はい | zh:和 | ko:안녕",
    (
        "all_zh",
        "I have 3 cats, 25kg each",
    ): "en:I have | zh:三 | en:cats, | zh:二十五千克 | en:each",
}


def phones(text, mode="en", **options):
    return " ".join(phone for run in FRONT_END.read(text, mode, **options) for phone in run.phones)


@pytest.mark.parametrize(("mode", "text"), RUNS)
def test_runs(mode, text):
    runs = FRONT_END.read(text, mode, padded=False)
    assert " | ".join(f"{run.language}:{run.normalized}" for run in runs) == RUNS[mode, text]


def test_modes():
    assert FrontEnd(english_only=True).modes == ("auto", "en")
    assert set(FrontEnd(v1=True).modes) == {"auto", "en", "zh", "ja", "all_zh", "all_ja"}
    assert len(set(FRONT_END.modes)) == 11


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("概要\n\nこれは本です。", "ja"),
        ("一共多少？\n\n42", "zh"),
        ("We ordered three bowls of 牛肉面.\n\n42", "auto"),
        ("他说ありがとう", "auto"),
        ("Hello", "auto"),
    ],
)
def test_the_whole_text_settles_auto_for_its_segments(text, mode):
    assert FRONT_END.check(text, "auto") == mode


def test_closing_and_padding():
    assert phones("Hello there") == "HH AH0 L OW1 DH EH1 R"
    assert phones("Hello there", closed=True) == "HH AH0 L OW1 DH EH1 R ."
    assert phones("Hello there?”", closed=True) == "HH AH0 L OW1 DH EH1 R ?"
    assert phones("No") == ", . N OW1"
    assert phones("No", padded=False) == "N OW1"
    assert phones(". Yes", closed=True) == ". Y EH1 S ."  # one leading mark is enough
    assert phones("🎉 ...", closed=True) == ""


def test_marks_added_to_mandarin_keep_text_and_groups_aligned():
    (run,) = FRONT_END.read("好", "zh", closed=True)
    assert (run.normalized, run.groups) == (".好.", ((".",), ("h", "ao3"), (".",)))


def test_korean_is_not_closed_in_the_middle_of_a_sentence():
    assert phones("새meeting", "ko") == "ㅅ ㅐ M IY1 T IH0 NG"


@pytest.mark.parametrize(
    ("text", "mode", "same"),
    [("人々", "zh", "人人"), ("a々好的", "yue", "a好的"), ("有٣个", "zh", "有3个")],
)
def test_repeat_marks_and_foreign_digits(text, mode, same):
    assert phones(text, mode) == phones(same, mode)


def test_only_gpt_sovits_gets_the_dots_of_initials():
    assert phones("the U.S. army").count(".") == 2
    assert "." not in FrontEnd(english_only=True).phonemes("the U.S. army", "en")[1]


def test_english_that_is_not_normalised_is_read_as_it_stands():
    assert phones("Room 42", normalize=False) == phones("Room four two")


def test_a_face_is_silent_in_text_that_is_not_normalised():
    assert phones("안녕(•ㅿ•)좋아", "auto", normalize=False) == phones("안녕 좋아", "auto")


def test_markup_is_checked_if_it_is_going_to_be_read():
    text = "See [this](https://example.com/Привет)."
    assert FRONT_END.check(text, "auto") == "auto"
    with pytest.raises(InputError, match="Cyrillic"):
        FRONT_END.check(text, "auto", normalize=False)


@pytest.mark.parametrize(
    ("options", "text", "mode", "message", "param"),
    [
        ({}, "Hello", "fr", "cannot speak 'fr'", "language"),
        ({}, "ーー ヶ", "auto", "nothing to speak", "input"),
        ({}, "你好。Привет", "auto", "Cyrillic", "input"),
        ({}, "The sign said 出口.", "en", "Chinese letters", "input"),
        ({}, "你好。\U00020002", "zh", "no Mandarin reading", "input"),
        ({"v1": True}, "안녕", "auto", "cannot speak Korean", "input"),
        ({"v1": True}, "你好", "yue", "cannot speak Cantonese", "language"),
        ({"english_only": True}, "はい", "auto", "cannot speak Japanese", "input"),
        ({"lacking": {"zh": "No RoBERTa."}}, "你好", "auto", "No RoBERTa", "input"),
    ],
)
def test_a_fault_at_the_end_of_a_long_text_is_found_at_once(options, text, mode, message, param):
    lead = "" if "nothing" in message else "All is well. " * 100
    with pytest.raises(InputError, match=message) as raised:
        FrontEnd(**options).check(lead + text, mode)
    assert raised.value.param == param


@pytest.mark.parametrize("language", ["zh", "yue", "ja", "ko"])
def test_a_missing_extra_gives_its_install_command(language, monkeypatch):
    monkeypatch.setattr(languages, "_has_package", lambda name: False)
    FRONT_END.warm([language])
    assert phones("42", FRONT_END.check("English needs no extra.\n\n42", language)) == phones("42")
    with pytest.raises(InputError, match=rf"pip install '\.\[{language}\]'"):
        FRONT_END.check(languages.SAMPLES[language], language)


def test_an_unknown_split_method_is_refused():
    with pytest.raises(InputError, match="cut0, cut1"):
        Request(text="Hello", split_method="cut9")


def test_english_loads_no_other_language():
    script = (
        "import sys; from stretto.models.text.frontend import FrontEnd;"
        "FrontEnd().phonemes('Hello there.', 'auto'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert "stretto.models.text.en" in loaded
    assert not {"jieba", "pypinyin", "pyopenjtalk", "mecab_ko", "ToJyutping", "torch"} & {*loaded}


@pytest.mark.parametrize("mode", ["auto", "ko", "all_ko"])
@pytest.mark.parametrize("letter", "ㅿㆁㆆ")
def test_an_archaic_korean_letter_is_refused_before_any_segment(letter, mode):
    with pytest.raises(InputError, match="no Korean reading"):
        FRONT_END.check(f"안녕하세요. {letter}. 좋아요.", mode)
