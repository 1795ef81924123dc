"""The front end against GPT-SoVITS's recorded phones and cuts, and against the hard inputs."""

import json
import re
from collections import Counter

import pytest
from support import TESTS

from stretto.models.errors import InputError
from stretto.models.text.frontend import FrontEnd, segments

REFERENCE = TESTS / "reference"
FRONT_END = FrontEnd()

# Cases where upstream is acceptable and we differ: (its phones, ours).
KNOWN_MISSES = {
    # It pauses at a possessive apostrophe.
    "en-43": ("ER0 Z - L", "ER0 Z L"),
    # It cuts "kubernetes" into words; we guess it whole.
    "en-45": ("K UW1 B ER0 N EH1 T EH1 S", "K AH0 B ER1 N AH0 T S"),
}
REFUSED = {"mixed-21"}  # upstream deletes Chinese words in English mode
# The Mandarin front end's own misses are listed, with their causes, in its tests.
CHECKED_ELSEWHERE = {"zh-02", "zh-55"}

# Cases where upstream is wrong: the words whose phones must be heard in ours, or the phones.
# Each of the other languages' tests has those that lie within that language.
CORRECTIONS = {
    "en-06": "a neighbor of",
    "en-16": "forty-five. His",
    "en-17": "reed pages ten to fifteen",
    "en-18": "five five five, zero one four two",
    "en-20": "March third, twenty twenty-one",
    "en-21": "June ninth, twenty twenty-four",
    "en-23": "seven oh five A M in",
    "en-24": "nineteen nineties still",
    "en-27": "two point five million dollars in",
    "en-28": "a room is ninety euros",
    "en-30": "sixty kilometers per hour",
    "en-32": "five kilograms and is thirty centimeters",
    "en-33": "mister Alvarez and missus Chen met doctor Okafor",
    "en-36": "/N AE1 S AH0 P/",
    "en-37": "/V ER0 W AY1 F AY2/",
    "en-42": "/AH0 N D V EH0 L M AO1 R AH0 Z/",
    "en-44": "/DH AH0 F L AH1/",  # no longer spelled, though the guess is rough
    "en-46": "/SH AH0 V AO1 N/",  # "Xiaoming" is still wrong
    "en-49": "/P L IY1 Z R IH0 K AO1 R D/",
    "en-50": "/DH EY1 L IH1 V/",
    "en-52": "/AH0 B JH EH1 K T/",
    "en-54": "/DH AH0 W IH1 N D/",
    "en-56": "rule, be kind, be brief.",
    "en-57": "/K L OW1 Z/",
    "en-58": "uncle, a baker, is",
    "en-59": "late, too late, or so",
    "en-60": "isn't it?",
    "zh-29": "/w u3 q ian1 k e4 ,/",
    "zh-31": "/p ing2 f ang1 m i3/",
    "mixed-02": "/M EY1 L , x ie4/",
    "mixed-04": "/N IH0 NG , r an2/",
}

ERRORS = {
    "error: empty text": "empty",
    "error: nothing to speak": "nothing to speak",
    "error: no text in a supported language": "Cyrillic",
}

# Where upstream cuts inside an abbreviation or a number, or cannot cut at all.
WHOLE = ["Dr. Reyes paid $3.50 for 1,200 stamps in the U.S. at 9:45. He was 40. Then he left."]
OUR_CUTS = {("split-02", f"cut{index}"): WHOLE for index in range(5)} | {
    ("split-02", "cut5"): [WHOLE[0].partition(" He")[0], "He was 40.", "Then he left."],
    ("split-04", "cut4"): ["Wait...", "what?! Really -- you did that?"],  # it drops the dots
}


def load(name):
    lines = (REFERENCE / "text" / name).read_text(encoding="utf-8").splitlines()
    return {case["id"]: case for case in map(json.loads, lines)}


CASES, HARD_INPUTS, SPLITS = map(load, ["cases.jsonl", "hard_inputs.jsonl", "splits.jsonl"])
RIGHT = {name: case for name, case in CASES.items() if "upstream_wrong" not in case}


def phones(text, mode, front_end=FRONT_END):
    return " ".join(front_end.phonemes(text, mode)[1])


def unaccented(phones):
    return re.sub(r" (?:\[|\]|UNK)", "", " " + phones).strip()


def agrees(case):
    ours, theirs = phones(case["text"], case["language"]), " ".join(case["phones"])
    return unaccented(ours) == unaccented(theirs) if "]" in theirs else ours == theirs


def letters(text):
    return "".join(filter(str.isalnum, text))


def test_nine_in_ten_agree_in_each_language_and_every_miss_is_known():
    misses = {name for name, case in RIGHT.items() if name in REFUSED or not agrees(case)}
    assert misses <= {*KNOWN_MISSES, *REFUSED, *CHECKED_ELSEWHERE}
    counted = [name for name, case in RIGHT.items() if "detector_dependent" not in case]
    totals = Counter(name.split("-")[0] for name in counted)
    missed = Counter(name.split("-")[0] for name in misses)
    print({kind: f"{total - missed[kind]}/{total}" for kind, total in totals.items()})
    assert len(totals) == 6
    assert all(missed[kind] <= total / 10 for kind, total in totals.items())


@pytest.mark.parametrize("name", KNOWN_MISSES)
def test_a_known_miss_differs_only_where_stated(name):
    expected = " ".join(CASES[name]["phones"]).replace(*KNOWN_MISSES[name])
    assert phones(CASES[name]["text"], "en") == expected


def test_language_runs_are_upstreams():
    for name, case in RIGHT.items():
        if "runs" in case and name not in REFUSED:
            runs = FRONT_END.read(case["text"], case["language"])
            assert [run.language for run in runs] == [run["language"] for run in case["runs"]], name


def test_mandarin_has_a_group_for_each_character_as_bert_needs():
    for name, case in RIGHT.items():
        if name.startswith("zh") and "word2ph" in case:
            (run,) = FRONT_END.read(case["text"], case["language"])
            assert [len(group) for group in run.groups] == case["word2ph"], name
            assert len(run.normalized) == len(run.groups), name


@pytest.mark.parametrize("name", [name for name, case in RIGHT.items() if "phones_v1" in case])
def test_v1(name):
    case = CASES[name]
    assert phones(case["text"], case["language"], FrontEnd(v1=True)) == " ".join(case["phones_v1"])


@pytest.mark.parametrize(
    "name", sorted({*CORRECTIONS, *(n for n in CASES.keys() - RIGHT if n.startswith("en"))})
)
def test_upstreams_faults_are_corrected(name):
    expected = CORRECTIONS[name]
    if not expected.startswith("/"):
        (run,) = FRONT_END.read(expected, "en", normalize=False, padded=False)
        expected = " ".join(run.phones)
    assert expected.strip("/") in phones(CASES[name]["text"], CASES[name]["language"])


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_input(name):
    case = HARD_INPUTS[name]
    text, mode, expect = case["text"], case["language"], case["expect"]
    if expect in ERRORS:
        with pytest.raises(InputError, match=ERRORS[expect]) as raised:
            FRONT_END.check(text, mode)
        assert raised.value.param == "input"
        return
    assert FRONT_END.check(text, mode) == mode
    pieces = segments(text, mode)
    runs = [run for piece in pieces for run in FRONT_END.read(piece.text, mode, padded=False)]
    heard, accepted = " ".join(run.normalized for run in runs), [expect, *case.get("also_ok", [])]
    if mode == "en":
        assert " ".join(re.findall("[a-z']+", heard.lower())) in accepted
    elif mode == "ja":  # its digits stay digits, so the sounds are compared
        sounds = (unaccented(phones(each, mode)) for each in (heard, expect))
        # 2.5 is said with a long に, which the kanji of the label do not show.
        assert len({letters(each).replace("niiteN", "niteN") for each in sounds}) == 1
    else:
        assert letters(heard) in accepted


@pytest.mark.parametrize("name", sorted(SPLITS.keys() - {"split-11"}))
def test_cuts_are_upstreams_without_its_faults(name):
    def outline(pieces):
        return [(piece[0] in ".。", letters(piece)) for piece in pieces]

    case = SPLITS[name]
    for method in (f"cut{index}" for index in range(6)):
        expected = OUR_CUTS.get((name, method), case[method])
        ours = [piece.text for piece in segments(case["text"], case["language"], method)]
        assert outline(ours) == ([] if isinstance(expected, str) else outline(expected)), method


def test_a_piece_that_upstream_leaves_too_long_is_cut():
    text = SPLITS["split-11"]["text"]
    pieces = [piece.text for piece in segments(text, "zh", "cut0")]
    assert "".join(pieces) == text
    assert max(map(len, pieces)) <= 170


def test_the_recorded_pipelines_get_their_phones():
    for case in json.loads((REFERENCE / "gpt_sovits/recorded/pipeline.json").read_text()):
        (piece,) = segments(case["text"], "en", "cut0")
        (run,) = FRONT_END.read(piece.text, "en", closed=True)
        assert (run.normalized, run.phones) == (case["normalized_text"], case["phones"].split())
        (prompt,) = FRONT_END.read(case["prompt_text"], "en", closed=True)
        assert prompt.phones == case["prompt_phones"].split()
