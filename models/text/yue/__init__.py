"""Cantonese text to GPT-SoVITS phones: `phonemes(normalize(text))`."""

import re

from stretto.models.text.symbols import MARKS, Phones
from stretto.models.text.yue import jyutping
from stretto.models.text.zh.spoken import MARK_OR_CLAUSE, spoken

PACKAGES = ("ToJyutping",)

# A bare dollar sign is the local currency, so it is read 元 as ¥ is.
_DOLLAR = re.compile("(?<![A-Za-z])[$＄]")


def normalize(text: str) -> str:
    """Han characters and punctuation phones, with numbers and signs spelled out.

    The script stays as written: simplifying would merge words that sound different, like 隻 and 只.
    Raises `InputError` for words in another script, rather than leave them out.
    """
    return spoken(_DOLLAR.sub("¥", text), code_one="一").replace("~", "-")


def phonemes(normalized: str) -> list[Phones]:
    """One group of phones for each character. Raises `InputError` if one has no reading."""
    groups: list[Phones] = []
    for piece in MARK_OR_CLAUSE.findall(normalized):
        groups += [(piece,)] if piece in MARKS else jyutping.clause_phones(piece)
    return groups
