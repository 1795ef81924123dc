"""Text as people send it, through the whole front end. The expected readings are model-labelled."""

import json
import re
import sys
import unicodedata
from pathlib import Path

import pytest

from stretto.models.text.clean import clean, without_markup
from stretto.models.text.frontend import FrontEnd, segments
from stretto.models.text.plain import plain_characters

FRONT_END = FrontEnd()
LINES = Path(__file__).with_name("misread.jsonl").read_text("utf-8").splitlines()
KINDS = {case["kind"]: case for case in map(json.loads, LINES)}

SIGNS = {
    "r = -.45": "r equals negative point four five",
    "Press # or *.": "Press pound or star.",
    "Dial *67 first": "Dial star six seven first",
    "Blood type O- is rare": "Blood type O-negative is rare",
    "Take B-12 at 8 km/h": "Take B twelve at eight kilometers per hour",
    "She got a B- today": "She got a B-minus today",
    "a<b and c>d": "a less than b and c greater than d",
    "₺500 or ₲20": "five hundred Turkish lira or twenty guaranis",
    "3 100, or 3 20": "three thousand, one hundred, or three, twenty",
    "A B, 1 2 3": "A B, one two three",
    "x ⊕ y": "x circled plus y",
    "SELECT * FROM *all* rows*": "select star from all rows",
    "Pay $5-$10, or 5$": "Pay five dollars to ten dollars, or five dollars",
    "Press <Enter> now :/": "Press Enter now",
    "It turned 2 ° on 8 fl oz": "It turned two degrees on eight fluid ounces",
    'He wrote "I am 27" there': "He wrote I am twenty-seven there",
    "W-what? Th-that D-day": "what? that D-day",
    "x ** 2 in *.py": "x squared in star dot py",
    "Copyright © 2024, &c": "Copyright twenty twenty-four, et cetera",
    "Plan A- for B- and T-cells": "Plan A for B and T-cells",
    "Type O- or A-negative": "Type O-negative or A-negative",
    "His D-dimer rose :D": "His D-dimer rose",
    "Use the `<div>` tag": "Use the div tag",
    "One\\\ntwo": "One two",
    "> 1. First\n> 2. Second": "one, First two, Second",
    'See [the docs][1].\n\n[1]: https://example.com/a/long/way/down "Docs"': "See the docs.",
    "The code is 500 lines long": "The code is five hundred lines long",
    "Chapter 1 100 Years": "Chapter one, one hundred Years",
    "Two 401-ks, one 1099 form": "Two four oh one K's, one ten ninety-nine form",
    "In 1795 / 1805": "In seventeen ninety-five slash eighteen oh five",
    "Mail b-1_c@home": "Mail b dash one underscore c at home",
    "邮箱12_3-b@x.com": "邮箱twelve underscore three dash b at x dot com",
    "The phone is 150 grams": "The phone is one hundred fifty grams",
    "Core 12700K": "Core one two seven zero zero K",
    "Set $name": "Set dollar name",
    "运动30min/天": "运动三十分钟每天",
    "增长-百分之1": "增长负百分之一",
    "请打110或120": "请打幺幺零或幺二零",
    "1/2 컵": "이분의 일 컵",
    "A×Bのコラボ": "AかけるBのコラボ",
    "按#号键或*键，a<b": "按井号键或星号键,a小于b",
    "生日蛋糕的1/4给浙A88K66": "生日蛋糕的四分之一给浙A八八K六六",
    "对的打√，错的打×": "对的打勾,错的打叉",
    "○ 3 100円は×です": "3100円はバツです",
    "3 20 맞으면 ○": "삼, 이십 맞으면 동그라미",
}
LANGUAGES = {
    "我在奈雪の茶喝了一杯。": ["zh"],
    "今天去鮮の每日買果汁": ["zh"],
    "我昨天去了すき家吃午餐": ["zh", "ja", "zh"],
    "日本の文化": ["ja"],
    "地面を這う": ["ja"],
    "現在日本の人口": ["ja"],
    "現在の問題": ["ja"],
    "比較的安全な道を我々は選んだ": ["ja"],
}
SOUNDS = {
    "mmm": "M",
    "Grr": "G ER1",
    "BRRR": "B ER1",
    "pfft": "P F T",
    "th' end": "DH AH0 EH1 N D",
    "th'other": "DH AH1 DH ER0",
    "swingin'": "S W IH1 NG IH0 N",
    "ssh": "EH1 S EH1 S EY1 CH",
}


def runs(text, mode="auto"):
    mode = FRONT_END.check(text, mode)
    return [FRONT_END.read(each.text, mode, padded=False) for each in segments(text, mode)]


def reading(text, mode="auto"):
    sentences = ["".join(run.normalized for run in each) for each in runs(text, mode)]
    return (" " if sentences[0].isascii() else "").join(sentences)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_misreading(kind):
    case = KINDS[kind]
    for mode in (case["language"], "auto_yue" if case["language"] == "yue" else "auto"):
        said = reading(case["input"], mode)
        assert all(re.search(pattern, said, re.I) for pattern in case["must_say"]), said
        assert not any(re.search(pattern, said, re.I) for pattern in case["must_not_say"]), said
        assert reading(case["second"], mode) == case["second_is_read"]


@pytest.mark.parametrize("text", SIGNS)
def test_signs(text):
    assert reading(text) == SIGNS[text]


@pytest.mark.parametrize(
    "around",
    [
        "cat {} dog",
        *(
            pytest.param(each, marks=pytest.mark.full)
            for each in ("猫{}狗", "ネコ{}イヌ", "개 {} 소")
        ),
    ],
)
def test_a_sign_is_said_unless_it_is_a_picture_or_listed_as_silent(around):
    def letters(text):
        return re.sub(r"[\Wー]", "", reading(text))

    signs = (c for c in map(chr, range(sys.maxunicode // 8)) if unicodedata.category(c)[0] == "S")
    kept = {sign for sign in signs if plain_characters(f"1{sign}") == f"1{sign}"} | {*"#%&@\\§¶‰"}
    without = letters(around.format(""))
    silent = {sign for sign in kept if letters(around.format(sign)) == without}
    assert len(kept) > 500
    assert silent <= {*"`|~▪◦★♠♣♥♦>"}


def test_a_picture_as_a_bullet_ends_the_item_before_it():
    assert [each.text for each in segments("✅ Fast\n● Cheap", "en")] == ["✅ Fast", "● Cheap"]


@pytest.mark.parametrize("text", LANGUAGES)
def test_a_little_kana_does_not_make_chinese_japanese(text):
    assert [run.language for each in runs(text) for run in each] == LANGUAGES[text]


@pytest.mark.parametrize("text", SOUNDS)
def test_noises_and_clipped_words_are_not_spelled(text):
    ((run,),) = runs(text)
    assert " ".join(run.phones) == SOUNDS[text]


@pytest.mark.parametrize(
    "markup", ['<b style="color: red; top: 0">', "[cite: 1, 2]", "$f(x, y) = 1$", "【4:0†a, b】"]
)
@pytest.mark.parametrize("method", [None, "cut5"])
def test_no_cut_falls_inside_markup(markup, method):
    text = f"The opening words {markup} go on for long enough to be cut, and then they end."
    assert markup in next(segments(text, "en", method)).text


def test_models_that_read_spelling_and_readers_of_cues_get_no_tags_either():
    text = "\x1b[1m<think></think>It is <font size=2>so</font>【1†a】."
    assert clean(text) == without_markup(text) == "It is so."
