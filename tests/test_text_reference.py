"""The English front end against GPT-SoVITS's recorded phones and the hard inputs."""

import json
import re
from pathlib import Path

import pytest

from stretto.models.errors import InputError
from stretto.models.text.english import check, normalize, pronounce
from stretto.models.text.segment import split

FOLDER = Path(__file__).parent / "reference" / "text"

# Cases where upstream is acceptable and we differ: (its phones, ours) for each difference.
KNOWN_MISSES = {
    # Upstream has an older edition of CMUdict.
    "en-05": [("DH EH1 L", "DH EY1 L")],
    "en-11": [("Z IY1 R OW0", "Z IH1 R OW0")],
    # It keeps the dots of initials, which a voice takes for full stops.
    "en-22": [("P IY1 . EH1 M .", "P IY1 EH1 M")],
    "en-39": [("Y UW1 . EH1 S .", "Y UW1 EH1 S")],
    # It pauses at a possessive apostrophe, and has the older reading of "office".
    "en-43": [("ER0 Z - L", "ER0 Z L"), ("AO1 F AH0 S", "AO1 F IH0 S")],
    # It cuts "kubernetes" into words; we guess it whole.
    "en-45": [("K UW1 B ER0 N EH1 T EH1 S", "K AH0 B ER1 N AH0 T S")],
}

# Cases where upstream is wrong: the words whose phones must be heard in ours, or the phones.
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
    "en-49": "/P L IY1 Z R IH0 K AO1 R D/",
    "en-50": "/DH EY1 L IH1 V/",
    "en-52": "/AH0 B JH EH1 K T/",
    "en-54": "/DH AH0 W IH1 N D/",
    "en-56": "rule, be kind, be brief.",
    "en-57": "/K L OW1 Z/",
    "en-58": "uncle, a baker, is",
    "en-59": "late, too late, or so",
    "en-60": "isn't it?",
}
STILL_WRONG = {"en-46"}  # "Siobhan" has a wrong reading in CMUdict

ERRORS = {
    "error: empty text": "empty",
    "error: nothing to speak": "nothing to speak",
    "error: no text in a supported language": "Cyrillic",
}


def load(name):
    lines = (FOLDER / name).read_text(encoding="utf-8").splitlines()
    return {case["id"]: case for case in map(json.loads, lines)}


CASES = load("english_cases.jsonl")
HARD_INPUTS = load("english_hard_inputs.jsonl")
WRONG = {name for name, case in CASES.items() if "upstream_wrong" in case}


def phones(normalized):
    return " ".join(phone for word in pronounce(normalized) for phone in word)


@pytest.mark.parametrize("name", sorted(CASES.keys() - WRONG))
def test_phones_are_upstreams_but_for_the_known_misses(name):
    case = CASES[name]
    # Padding a short text is the model family's job.
    expected = case["phones"].lstrip(",. ") if case.get("padded") else case["phones"]
    for theirs, ours in KNOWN_MISSES.get(name, []):
        assert theirs in expected
        expected = expected.replace(theirs, ours)
    assert phones(normalize(case["text"])) == expected


@pytest.mark.parametrize("name", sorted(WRONG - STILL_WRONG))
def test_upstreams_faults_are_corrected(name):
    correction = CORRECTIONS[name]
    expected = correction.strip("/") if correction.startswith("/") else phones(correction)
    assert expected in phones(normalize(CASES[name]["text"]))


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_input(name):
    text, expect = HARD_INPUTS[name]["text"], HARD_INPUTS[name]["expect"]
    if expect in ERRORS:
        with pytest.raises(InputError, match=ERRORS[expect]) as raised:
            check(text)
        assert raised.value.param == "input"
    else:
        check(text)
        spoken = " ".join(map(normalize, split(text))).lower()
        assert re.findall("[a-z']+", spoken) == expect.split()
