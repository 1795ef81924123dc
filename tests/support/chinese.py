"""What the Mandarin and Cantonese tests share."""

import json
import random

import pytest

from stretto.models.errors import InputError
from support import TESTS

_FRAGMENTS = [
    *"0123456789012.,:-~/%+=*^<$¥°℃²½（）!?…—，。、 \n",
    *"一不儿了得地长行个子年月日点万元第们好我你老嗯呣隻噉卅々〇",
    *("2024", "12:30", "km", "13800138000", "9" * 20, "&#xe000;", "\ud800", "\ue000", "\u0301"),
]


def recorded(name, language):
    lines = (TESTS / "reference/text" / name).read_text("utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    if name == "cases.jsonl":
        return {row["id"]: row for row in rows if row["id"].startswith(language + "-")}
    return {row["id"]: row for row in rows if row["language"] == language}


def phones(front_end, text, **options):
    groups = front_end.phonemes(front_end.normalize(text), **options)
    return [phone for group in groups for phone in group]


def check_random_text(front_end, symbols):
    """Text of digits, signs and common characters is always read. Any other may be refused."""
    rng = random.Random(0)
    for _ in range(3000):
        pieces = rng.choices(_FRAGMENTS, k=rng.randrange(12))
        is_wild = rng.random() < 0.4
        if is_wild:
            wild = chr(rng.randrange(rng.choice([0x250, 0x10000, 0x110000])))
            pieces.insert(rng.randint(0, len(pieces)), wild)
        text = "".join(pieces)
        try:
            normalized = front_end.normalize(text)
            groups = front_end.phonemes(normalized)
        except InputError as error:
            assert is_wild or "々" in text, ascii(text)
            assert "U+" in str(error)
            continue
        assert len(groups) == len(normalized), ascii(text)
        assert all(group and set(group) <= set(symbols) for group in groups), ascii(text)


def check_refusal(read, text, shown):
    with pytest.raises(InputError) as caught:
        read(text)
    assert shown in str(caught.value)
    assert caught.value.param == "input"
