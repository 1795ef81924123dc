import pytest
from support.chinese import check_random_text, check_refusal, phones, recorded

from stretto.models.text import yue
from stretto.models.text.symbols import SYMBOLS_V2

CASES = recorded("cases.jsonl", "yue")
MENDED = {"yue-08": ("Yz Yi2", "Yz Yek3"), "yue-13": ("Yh Yaang4 Yc Yoeng4", "Yh Yong4 Yz Yoeng2")}


@pytest.mark.parametrize("name", CASES)
def test_recorded_case(name):
    case = CASES[name]
    expected = " ".join(case["phones"])
    if "upstream_wrong" in case:
        expected = expected.replace(*MENDED[name])
    assert " ".join(phones(yue, case["text"])) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我搭𨋢上去。", "我搭𨋢上去."),
        ("$100", "一百元"),
        ("HK$50同US$2", "五十港元同两美元"),
        ("2個鐘", "两個鐘"),
        ("電話係21234567", "電話係二一二三四五六七"),
        ("好～", "好-"),
    ],
)
def test_normalize(text, expected):
    assert yue.normalize(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("唔", "Ym Ym4"),
        ("屋", "Yuk Yk1"),
        ("𨋢", "Yl Yip1"),
        ("瓩", "Yc Yin1 Yng Yaa5"),
        ("2萬", "Yl Yoeng5 Ym Yaan6"),
        ("20000", "Yl Yoeng5 Ym Yaan6"),
        ("-1.5", "Yf Yu6 Yj Yat1 Yd Yim2 Yng Yg5"),
    ],
)
def test_phones(text, expected):
    assert phones(yue, text) == expected.split()


def test_what_has_no_reading_is_named():
    check_refusal(yue.normalize, "你好привет", "U+043F (п)")
    check_refusal(yue.phonemes, "你好艹", "U+8279")


def test_any_text_gives_table_phones_or_a_clean_error():
    check_random_text(yue, SYMBOLS_V2)
