"""What holds for every string, checked on seeded random ones."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from stretto.models.errors import InputError
from stretto.models.text import clean, cuts, en, lexicon_lines, lexicon_readings, segment
from stretto.models.text.clean import has_speech
from stretto.models.text.frontend import FrontEnd, segments
from stretto.models.text.lexicon import Lexicon
from stretto.models.text.symbols import MARKS, SYMBOLS_V1, SYMBOLS_V2

LEXICON = Lexicon.parse("km K EY1\nMay = might\n银行 yin2 hang2\n한 ㅎ ㅏ")
FRONT_END = FrontEnd(lexicon=LEXICON)
METHODS = [None, *cuts.METHODS]
ROUNDS = 150

LATIN = [
    *"0123456789 \n.,:;-–—/'’\"()[]*_#$€£%°&@+=<>^~|!?…aAsIXé½²",
    *["000", "1990", "Dr", "St.", "a.m.", "May", "km", "th", "n't", "ing", "http://", ".com", " "],
]
CJK = [
    *"我一不儿的年々〇あっゃーンヶ한글이ㅋ，。！？、「」（）～％￥１",
    "银行",
    "東京",
    "です",
    "습니다",
]


def random_text(rng, fragments):
    def piece():
        if rng.random() < 0.96:
            return rng.choice(fragments)
        low, high = rng.choice([(0, 0x250), (0, 0x3400), (0xD800, 0xE000), (0, 0x110000)])
        return chr(rng.randrange(low, high))

    return "".join(piece() for _ in range(rng.randrange(25)))


def speak(front_end, text, mode, method=None, normalize=True):
    pieces = segments(text, mode, method)
    return [front_end.read(each.text, mode, normalize=normalize, closed=True) for each in pieces]


@pytest.mark.parametrize(
    ("v1", "mode"), [(v1, mode) for v1 in (False, True) for mode in FrontEnd(v1=v1).modes]
)
def test_any_string_is_refused_by_check_or_gives_phones_from_the_table(v1, mode):
    front_end, table = FrontEnd(v1=v1, lexicon=LEXICON), set(SYMBOLS_V1 if v1 else SYMBOLS_V2)
    rng = random.Random(f"{v1} {mode}")
    spoken = 0
    for _ in range(ROUNDS):
        text = random_text(rng, LATIN if mode == "en" else rng.choice([LATIN, CJK, LATIN + CJK]))
        try:
            settled = front_end.check(text, mode)
        except InputError:
            continue
        spoken += 1
        readings = speak(front_end, text, settled, rng.choice(METHODS), rng.random() < 0.9)
        runs = [run for runs in readings for run in runs]
        phones = {phone for run in runs for phone in run.phones}
        assert table >= phones and phones - {*MARKS}, ascii(text)
        assert all(len(run.groups) == len(run.normalized) for run in runs if run.language == "zh")
    assert spoken > ROUNDS // 4


@pytest.mark.parametrize("method", METHODS)
def test_segments_are_ordered_slices_and_leave_out_nothing_spoken(method):
    rng = random.Random(method or "")
    for _ in range(ROUNDS):
        text = "".join(random_text(rng, LATIN + CJK) for _ in range(rng.choice([1, 5, 40])))
        pieces = list(segments(text, "auto", method))
        for piece in pieces:
            assert piece.text in (
                text[piece.start : piece.end],
                cuts.LEAD + text[piece.start : piece.end],
            )
            assert has_speech(piece.text), ascii(text)
        bounds = [0, *(index for piece in pieces for index in piece[1:]), len(text)]
        assert bounds == sorted(bounds), ascii(text)
        gaps = [text[start:end] for start, end in pairwise(bounds)][::2]
        assert not any(map(has_speech, gaps)), ascii(text)


def test_a_stage_that_is_skipped_would_have_changed_nothing(monkeypatch):
    rng = random.Random(0)
    fragments = [*map(clean.plain_characters, LATIN), "and", "or", "www", "(s)", "W-what", "--"]
    texts = ["".join(rng.choices(fragments, k=rng.randrange(6))) for _ in range(20 * ROUNDS)]
    for stage in en._STAGES:
        skipping = list(map(stage.apply, texts))
        monkeypatch.setattr(stage, "_needs", re.compile(""))
        assert list(map(stage.apply, texts)) == skipping


def test_prose_is_cleaned_as_any_other_text():
    rng = random.Random(0)
    texts = ["".join(rng.choices(LATIN, k=rng.randrange(6))) for _ in range(20 * ROUNDS)]
    prose = list(filter(clean._PROSE.fullmatch, texts))
    assert len(prose) > ROUNDS
    for text in prose:  # an invisible character sends it the long way
        assert clean.clean(text) == clean.clean(text + "\u200b")


def test_complete_stays_within_any_string():
    rng = random.Random(0)
    for _ in range(ROUNDS):
        text = random_text(rng, LATIN + CJK)
        ready = segment.complete(text, first=rng.random() < 0.5)
        assert ready == 0 or (ready <= len(text) and has_speech(text[:ready])), ascii(text)


def test_any_lexicon_line_is_an_entry_or_a_value_error():
    rng = random.Random(0)
    fragments = [*LATIN, *CJK, *[" ", "\t"] * 10, " AH0", " chong2", " ǚ", " Yo1", " ㅏ"]
    accepted = 0
    for _ in range(10 * ROUNDS):
        try:
            rows = lexicon_lines.rows(random_text(rng, fragments), table=False)
            entry = next(lexicon_readings.entries(rows), None)
        except ValueError:
            continue
        if entry:
            accepted += 1
            assert entry.word and (entry.respelling or all(entry.groups))
    assert accepted > ROUNDS


def test_threads_agree_with_one_thread():
    sentences = [
        "The fl{0}umptious $5.",
        "我有{0}个GPU。",
        "雨が{0}回降った。",
        "사과 {0}개 있어요.",
    ]
    jobs = [
        (sentence.format(number), mode)
        for number in range(10)
        for sentence in sentences
        for mode in ("auto", "auto_yue")
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: FRONT_END.phonemes(*job), jobs))
    assert together == [FRONT_END.phonemes(*job) for job in jobs]


@pytest.mark.parametrize(
    "unit",
    [
        *["ab", "Ab", "7", ",111", "1.", "a.", "A.", "a-", "a@", "'s", ".", " ", "[a](", "!", "\n"],
        *["\u0301\u0323", "www.", "(^", "我a", "我 ", "km "],
        *["<b ", "$x", "1 ", "a-\n"],
    ],
)
def test_a_long_run_takes_linear_time(unit):
    def seconds(length):
        text = "a" + unit * (length // len(unit)) + "é 好"
        start = time.thread_time()
        FRONT_END.phonemes(text, "auto")
        for method in (None, "cut5"):
            list(segments(text, "auto", method))
        return time.thread_time() - start

    seconds(10)
    # Sixteen times the length: quadratic time would be 256 times as long.
    assert seconds(4800) < 60 * seconds(300) + 0.02
