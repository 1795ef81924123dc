"""The Japanese front end. The expected readings here are model-labelled."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TESTS

from stretto.models.errors import InputError
from stretto.models.text import ja
from stretto.models.text.ja import jtalk
from stretto.models.text.symbols import SYMBOLS_V1, SYMBOLS_V2

pyopenjtalk = pytest.importorskip("pyopenjtalk")

IS_PLUS = hasattr(pyopenjtalk, "run_frontend_detailed")
LINES = (TESTS / "reference/text/cases.jsonl").read_text("utf-8").splitlines()
CASES = [case for case in map(json.loads, LINES) if case["id"].startswith("ja-")]
RIGHT = [case for case in CASES if "upstream_wrong" not in case]


def groups(text, **options):
    return ja.phonemes(ja.normalize(text), **options)


def phones(text, **options):
    return [phone for group in groups(text, **options) for phone in group]


def unaccented(phones):
    return [phone for phone in phones if phone not in ("[", "]", "UNK")]


def sounds(text):
    return "".join(unaccented(phones(text)))


@pytest.mark.parametrize("case", RIGHT, ids=lambda case: case["id"])
def test_recorded_sounds(case):
    assert unaccented(phones(case["normalized"])) == unaccented(case["phones"])


def test_recorded_accents():
    exact = sum(phones(case["normalized"]) == case["phones"] for case in RIGHT)
    assert exact >= (8 if IS_PLUS else len(RIGHT))


def test_v1_has_unknown_for_pitch_marks():
    assert phones("雨が", v1=True) == ["a", "UNK", "m", "e", "g", "a"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("25%減", "25パーセント減"),
        ("1,234,567円", "1234567円"),
        ("1,23", "1,23"),
        ("￥1,980", "1980円"),
        ("$3.50", "3ドル50セント"),
        ("$1.5億", "1.5億ドル"),
        ("2024/06/09(日)", "2024年6月9日日曜日"),
        ("6/9まで", "6月9日まで"),
        ("1/3", "3ぶんの1"),
        ("10:00〜12:05", "10時から12時5分"),
        ("0:30", "零時30分"),
        ("3:2", "3対2"),
        ("3-5人", "3から5人"),
        ("2020-2024年", "2020から2024年"),
        ("100-0001", "イチゼロゼロ,ゼロゼロゼロイチ"),
        ("気温は-5℃", "気温はマイナス5度"),
        ("60km/h", "時速60キロメートル"),
        ("50㎡", "50平方メートル"),
        ("1.2.3", "1点2点3"),
        ("3 × 4", "3かける4"),
        ("1≠2", "1ノットイコール2"),
        ("ｶﾞｯｺｳ", "ガッコウ"),
        ("か\u3099っこう", "がっこう"),
        ("いすゞ", "いすず"),
        ("ね〜", "ねー"),
        ("Tシャツ", "ティーシャツ"),
        ("えっ...！！", "えっ…!"),
    ],
)
def test_normalize(text, expected):
    assert ja.normalize(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("売上は25%減りました。", "uriagewanijuugopaaseNtoherimashita."),
        ("気温は3.5度です。", "kioNwasaNteNgododesu."),
        ("家賃は85,000円です。", "yachiNwahachimaNgoseNeNdesu."),
        ("価格は1,500円で、重さは2.5キロです。", "kakakuwaseNgohyakueNde,omosawaniiteNgokirodesu."),
        ("ありがとう😊またね♪", "arigatoomatane"),
        ("1/3", "saNbuNnoichi"),
        ("10 分", "juclpuN"),
        ("〇", "maru"),
        ("はい(´・ω・`)", "hai"),
    ],
)
def test_sounds(text, expected):
    assert sounds(text) == expected


@pytest.mark.skipif(not IS_PLUS, reason="plain pyopenjtalk misreads these")
def test_readings_that_depend_on_context():
    assert sounds("あの方は何を食べますか").startswith("anokatawa")
    assert "kiiro" in sounds("赤・青・黄色の三色です")


@pytest.mark.parametrize(
    ("text", "named"), [("これは한국", "한"), ("привет", "п"), ("彁です", "彁")]
)
def test_what_has_no_reading_is_named(text, named):
    with pytest.raises(InputError, match=named):
        groups(text)


def test_missing_dictionary_is_an_error_and_not_a_download(monkeypatch, tmp_path):
    monkeypatch.setattr(pyopenjtalk, "OPEN_JTALK_DICT_DIR", bytes(tmp_path))
    with pytest.raises(InputError, match="OPEN_JTALK_DICT_DIR"):
        jtalk._library.__wrapped__()


@pytest.mark.parametrize("unit", ["ア", "w", "9", "鬱", "雨が降る", "1.", "あー", "・"])
def test_long_runs_come_in_short_groups(unit, capfd):
    assert max(map(len, groups("あ" + unit * 1500))) < 60
    assert capfd.readouterr() == ("", "")


def test_a_long_clause_loses_nothing():
    assert sounds("東京の空は青く" * 200) == sounds("東京の空は青く") * 200


@pytest.mark.full
@pytest.mark.parametrize("unit", ["ア", "9", "雨が降る"])
def test_fifty_thousand_characters(unit):
    assert len(phones(unit * (50_000 // len(unit)))) >= 50_000


def test_any_string_gives_table_phones_or_an_input_error(capfd):
    rng = random.Random(0)
    common = [*"0123456789" * 3, *".,:/-~%$¥ ーーッ・々〇ゝヶ()年月日時分人何方\0\ud800\u3099\n"]
    kana = [*map(chr, range(0x3041, 0x3100))]
    read = 0
    for _ in range(600):
        pool = [*common, *rng.sample(kana, 40), chr(rng.randrange(0x110000))]
        text, v1 = "".join(rng.choices(pool, k=rng.randrange(20))), rng.random() < 0.5
        try:
            said = phones(text, v1=v1)
        except InputError:
            continue
        read += 1
        assert set(said) <= set(SYMBOLS_V1 if v1 else SYMBOLS_V2), text
    assert read > 500
    assert capfd.readouterr() == ("", "")


def test_threads_agree():
    texts = [case["text"] for case in CASES] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(groups, texts)) == list(map(groups, texts))


def test_the_log_names_the_installed_distribution(caplog):
    caplog.set_level("INFO", "stretto")
    jtalk._library.__wrapped__()
    assert f"read with pyopenjtalk{'-plus' * IS_PLUS} " in caplog.text
