"""What CosyVoice's language model is given to read, whole and as it is written."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
from support.standins_cosyvoice import PACK

from stretto.engine import Request
from stretto.models.contract import Cadence
from stretto.models.cosyvoice.interleave import Interleave
from stretto.models.cosyvoice.llm import VOCABULARIES, LmPrompt
from stretto.models.cosyvoice.text import MOST_TEXT_TOKENS, TextReader
from stretto.models.cosyvoice.vocoder import stretched, without_long_silences
from stretto.models.text.joining import joined
from stretto.models.text.lexicon import Lexicon

RULES = {v: json.loads((PACK / f"v{v}" / "rules.json").read_bytes()) for v in (2, 3)}
READER = TextReader(3, lambda text: list(text.encode()), Lexicon.parse("nginx engine x"))


def read(text, **fields):
    return [each.text for each in READER.sentences(Request(text=text, **fields), text, 0)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Dr. Lee paid $5.50", "doctor Lee paid five dollars and fifty cents."),
        ('She said "it\'s **NASA**" (twice).', 'She said "it\'s NASA", twice.'),
        ("The café opens at 9:30 a.m.", "The café opens at nine thirty A.M."),
        ("We run nginx 🙂", "We run engine x."),
        ("[mn] 2 <strong>big</strong>[sigh]", "[mn] two <strong>big</strong>[sigh]."),
        ("A [M][IH1][N][AH0][T] passed.[laughter]", "A [M][IH1][N][AH0][T] passed.[laughter]"),
        ("<|en|>Just 1!", "<|en|>Just one!"),
        ("今天是2024年3月5日，气温25℃", "今天是二零二四年三月五日，气温二十五度。"),
        ("我用 iPhone 花了3.5元！", "我用iPhone花了三点五元！"),
        ("给[j][ǐ]予[breath]12", "给[j][ǐ]予[breath]十二。"),
        ("這裡有2個人。", "這裡有两個人。"),
        ("雨が3日降りました。", "雨が3日降りました。"),
        ("사과 3개 주세요", "사과 3개 주세요."),
        ("Мне 25 лет!", "Мне 25 лет!"),
    ],
)  # fmt: skip
def test_english_and_chinese_are_spelled_out_around_tags_and_the_rest_passes(text, said):
    assert read(text, split=False) == [said]
    assert read(text, split=False, normalize=False) == [text]


def test_a_named_language_keeps_its_numbers():
    assert read("Ich bin 25.", language="de") == ["Ich bin 25."]
    assert read("25", language="zh") == ["二十五。"]


@pytest.mark.parametrize(
    "text",
    [
        "Ich bin 25.",
        "Der Zug fährt um 9:30 Uhr. Gleis 4.",
        "¿Tienes 25 años?",
        "El tren sale a las 9.",
        "Le train part à 9 heures.",
        "J'ai 3 chats.",
        "Il treno parte alle 9.",
        "Ho 25 anni.",
    ],
)
def test_auto_puts_no_english_numbers_into_another_language(text):
    assert " ".join(read(text)) == text


@pytest.mark.parametrize(
    "text",
    [
        "4",
        "Gate 4.",
        "Los Angeles, gate 4.",
        "Flight 4 to El Paso.",
        "Lee et al. found it on page 4.",
        "Let x = 4.",
        "Solve y = 4.",
        "Ludwig von Mises wrote 4 books.",
        "Er, die 4 times.",
        "Meet at 4 ET.",
    ],
)
def test_auto_takes_no_english_for_another_language(text):
    assert "four" in " ".join(read(text))


def test_no_cut_falls_in_a_tag_or_between_a_pair():
    assert read("<strong>Stop. Now.</strong> Go on. Then rest.") == [
        "<strong>Stop. Now.</strong> Go on.",
        "Then rest.",
    ]
    for pieces in (read("x" * 195 + "[laughter]" * 90), read("[laughter]" * 200)):
        assert len(pieces) > 1 and all(p.count("[") == p.count("[laughter]") for p in pieces)


def test_what_spelling_out_makes_too_long_is_cut_again_without_loss():
    text = "777777 " * 28
    sentences = list(READER.sentences(Request(text=text), text, 0))
    assert len(sentences) > 3 and all(len(each.ids) <= MOST_TEXT_TOKENS for each in sentences)
    said = " ".join(bytes(each.ids).decode() for each in sentences)
    assert said == READER.normalize(text, "en")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("case", range(4))
def test_text_and_speech_interleave_as_recorded(version, case):
    case, vocabulary = RULES[version]["bistream"][case], VOCABULARIES[version]
    given, text = vocabulary.text(case["prompt_text_ids"]), vocabulary.text(case["text_ids"])
    like = LmPrompt(spans=(), cadence=Cadence(0.04, (1,)), inputs=(), stop_at=750)
    cut = 2 * (version == 3)
    interleave = Interleave(vocabulary, like, given[:cut], given[cut:], case["prompt_tokens"])
    answers, passes, tokens, history = iter(case["sampler_returns"]), [], [], []

    def when_written(take):
        while (part := take()) is None and not interleave.closed:
            interleave.closed = not text
            interleave.text += [text.pop(0)] if text else []
        return part

    part = when_written(interleave.first)
    if case["case"] == "text ends before the prompt is used up":
        assert part is None  # upstream drops the rest of the clip; we speak such a text whole
        return
    while part:
        assert list(part.recent) == history[-10:]
        passes.append(part.inputs.tolist())
        while len(tokens) < part.stop_at and (token := next(answers)) < 6561:
            passes.append([token])
            tokens.append(token)
            history.append(token)
        history.append(vocabulary.fill)
        assert interleave.resumes_after(None) == part.unfinished
        part = part.unfinished and when_written(lambda: interleave.take(np.array(tokens)[:, None]))

    def row(name):
        if name in ("sos", "task"):
            return getattr(vocabulary, name)
        return int(name[1:]) + vocabulary.first_text * (name[0] == "t")

    assert passes == [[*map(row, each.split())] for each in case["fed"].split("|")]
    assert tokens == case["output"]


@pytest.mark.parametrize("version", [2, 3])
def test_long_silences_are_kept_from_the_flow(version):
    case = RULES[version]["silence"]
    segments = [case["sampled"], [], [1] * 4, [2] * 7, case["sampled"]]
    counts = np.array([len(each) for each in segments])
    kept = without_long_silences(np.concatenate(segments).astype(np.int64), counts, version)
    expected = [case["to_flow"], [], [1] * 4, [2] * (5 if version == 3 else 7), case["to_flow"]]
    assert [each.tolist() for each in kept] == expected


@pytest.mark.parametrize("speed", [0.25, 0.99, 1.01, 1.3, 4])
def test_a_stream_never_gives_a_stretched_frame_that_later_mel_would_change(speed):
    known = np.array([*range(61), 60])
    totals, steps = stretched(known, np.full(62, speed), np.full(62, True), np.arange(62) == 61)
    assert totals[-1] == int(60 / speed) and (steps == speed).all()
    assert (totals >= (known - 1) / speed - 1).all() and (np.diff(totals) >= 0).all()
    last_places = (totals - 0.5) * speed - 0.5
    assert (last_places <= known - 1)[:-1][totals[:-1] > 0].all()


LONG = "The train for the coast leaves from the second platform."
CHINESE = "好。是的。我们明天上午一起去公园散步吧。"


@pytest.mark.parametrize(
    ("text", "transcript", "said"),
    [
        ("Hi.", "", ["Hi."]),
        (f"Yes. No! {LONG} {LONG} Bye.", "", [f"Yes. No! {LONG}", f"{LONG} Bye."]),
        (f"# Part 2\n\n{LONG}", "", [f"Part two. {LONG}"]),
        (f"If you want to, {LONG.lower()}", "", [f"If you want to, {LONG.lower()}"]),
        (f"{LONG} " * 5, LONG * 3, [f"{LONG} {LONG}", f"{LONG} {LONG} {LONG}"]),
        (CHINESE * 2, "", [CHINESE] * 2),
    ],
)  # fmt: skip
def test_short_sentences_join_up_to_half_the_transcript(text, transcript, said):
    segments = list(READER.segments(Request(text=text), text, 7, transcript))
    assert [bytes(each.ids).decode() for each in segments] == said
    assert (segments[0].start, segments[-1].end) == (7, 7 + len(text.rstrip()))


def test_joining_loses_nothing_keeps_to_the_limit_and_leaves_no_needless_short_part():
    rng = random.Random(0)
    for _ in range(300):
        parts = [str(n) * rng.choice([1, 2, 5, 9, 10]) for n in range(rng.randrange(9))]
        found = list(
            joined(parts, lambda p: len(p) < 4, lambda a, b: a + b if len(a + b) <= 10 else None)
        )
        assert "".join(found) == "".join(parts) and all(len(part) <= 10 for part in found)
        assert all(min(len(a), len(b)) >= 4 or len(a + b) > 10 for a, b in pairwise(found))
