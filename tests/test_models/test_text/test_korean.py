"""The Korean front end. The expected readings here are model-labelled."""

import json
import random
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TESTS

from stretto.models.errors import InputError
from stretto.models.text import ko
from stretto.models.text.ko.sounds import Syllable, pronounce
from stretto.models.text.symbols import SYMBOLS_V2
from stretto.models.text.tables import word_map

pytest.importorskip("mecab_ko")

LINES = (TESTS / "reference/text/cases.jsonl").read_text("utf-8").splitlines()
CASES = [case for case in map(json.loads, LINES) if case["id"].startswith("ko-")]
RIGHT = [case for case in CASES if "upstream_wrong" not in case]

SOUNDS = word_map(
    "가져 가저, 희망 히망, 닦다 닥따, 넋과 넉꽈, 앉다 안따, 여덟 여덜, 넓다 널따, 핥다 할따, "
    "밟다 밥따, 밟는 밤는, 밟아 발바, 넓죽하다 넙쭈카다, 흙과 흑꽈, 맑다 막따, 맑게 말께, "
    "읊고 읍꼬, 놓고 노코, 많고 만코, 닳지 달치, 각하 가카, 밝히다 발키다, 맏형 마텽, "
    "꽂히다 꼬치다, 앉히다 안치다, 숱하다 수타다, 닿소 다쏘, 놓는 논는, 뚫네 뚤레, 많아 마나, "
    "깎아 까까, 꽃을 꼬츨, 값을 갑쓸, 겉옷 거돋, 맛없다 마덥따, 맛있다 마싣따, 디귿이 디그시, "
    "굳이 구지, 밭이 바치, 굳히다 구치다, 닫혀 다처, 먹는 멍는, 흙만 흥만, 담력 담녁, 협력 혐녁, "
    "난로 날로, 칼날 칼랄, 생산량 생산냥, 국밥 국빱, 껴안다 껴안따, 닮고 담꼬, 안기다 안기다, "
    "할게 할께, 할수록 할쑤록, 먹을게 머글께, 알지 알지, 꽃잎이 꼰니피, 솜이불 솜니불, "
    "색연필 생년필, 서울역 서울력, 금요일 그묘일, 독약 도갹, 십육 심뉵"
)


def groups(text):
    return ko.phonemes(ko.normalize(text))


def phones(text):
    return [phone for group in groups(text) for phone in group]


def as_written(text):
    return {at: Syllable.of(char) for at, char in enumerate(text) if char != " "}


@pytest.mark.parametrize("case", RIGHT, ids=lambda case: case["id"])
def test_recorded_phones(case):
    assert phones(case["normalized"]) == case["phones"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *SOUNDS.items(),
        ("할 수", "할 쑤"),
        ("밥 먹어", "밤 머거"),
        ("옷 안", "옫 안"),
        ("밥을 남겨", "바블 남겨"),
        ("밥을 라면", "바블 라면"),
    ],
)
def test_sound_changes(text, said):
    assert pronounce(text) == as_written(said)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3.05도", "삼 쩜 영오도"),
        ("2024년 6월 10월", "이천이십사년 유월 시월"),
        ("2024. 6. 9.(일)", "이천이십사년 유월 구일 일요일"),
        ("10000 110000 100,010,000", "만, 십일만, 일억일만"),
        ("007", "공공칠"),
        ("21살 20명 1번째 3시간", "스물한살 스무명 첫번째 세시간"),
        ("3개월 3달러 3시즌", "삼개월 삼달러 삼시즌"),
        ("제3장 1번 출구 20대 3대 2", "제삼장 일번 출구 이십대 삼대 이"),
        ("09:05 14:00", "아홉시 오분 십사시"),
        ("3~5개", "세개에서 다섯개"),
        ("10-20%", "십에서 이십 퍼센트"),
        ("₩35,000", "삼만오천원"),
        ("$3.50", "삼달러 오십센트"),
        ("010-1234-5678", "공일공, 일이삼사, 오육칠팔"),
        ("1588-2000으로", "일오팔팔, 이공공공으로"),
        ("1/3", "삼분의 일"),
        ("-5℃", "마이너스 오도"),
        ("60km/h", "시속 육십 킬로미터"),
        ("ㄱ과 B", "기역과 비"),
        ("ㅋㅋ좋아ㅠㅠ", "크크좋아"),
        ("大韓民國 한자(漢字)", "대한민국 한자"),
        (unicodedata.normalize("NFD", "값진 한글"), "값진 한글"),
    ],
)
def test_normalize(text, expected):
    assert ko.normalize(text) == expected


def test_groups_are_words_and_only_a_final_letter_is_closed():
    assert ["".join(group) for group in groups("왜 가")] == ["ㅇㅗㅐ空", "ㄱㅏ", "."]
    assert phones("가 ") == ["ㄱ", "ㅏ", "空"]


@pytest.mark.parametrize(("text", "named"), [("이것은 かな", "か"), ("привет", "п"), ("𠮷", "𠮷")])
def test_what_has_no_reading_is_named(text, named):
    with pytest.raises(InputError, match=named):
        groups(text)


@pytest.mark.parametrize("unit", ["뷁", "9", "學"])
def test_long_runs_come_whole_in_short_groups(unit):
    said = groups(unit * 5000)
    assert max(map(len, said)) < 60
    assert sum(map(len, said)) > 10_000


@pytest.mark.full
@pytest.mark.parametrize("unit", ["뷁", "9", "비가 와서 "])
def test_fifty_thousand_characters(unit):
    assert len(phones(unit * (50_000 // len(unit)))) >= 50_000


def test_any_string_gives_table_phones_or_an_input_error():
    rng = random.Random(0)
    common = [*"0123456789" * 3, *'.,:/-~%$₩"   ()월시개번제할게없밟육ㅋㅏㄳ學\0\ud800\u0301\n']
    read = 0
    for _ in range(1500):
        hangul = (chr(rng.randrange(0xAC00, 0xD7A4)) for _ in range(40))
        pool = [*common, *hangul, chr(rng.randrange(0x110000))]
        text = "".join(rng.choices(pool, k=rng.randrange(20)))
        try:
            said = phones(text)
        except InputError:
            continue
        read += 1
        assert set(said) <= set(SYMBOLS_V2), text
    assert read > 1200


def test_threads_agree():
    texts = [case["text"] for case in CASES] * 10
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(groups, texts)) == list(map(groups, texts))
