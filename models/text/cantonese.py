"""Cantonese text to GPT-SoVITS phones: `phonemes(normalize(text))`.

Everything here is safe to call from several threads, and takes time linear in the text.
"""

import re

from stretto.models.errors import InputError
from stretto.models.text.symbols import MARKS
from stretto.models.text.yue import jyutping
from stretto.models.text.zh.spoken import spoken

PACKAGES = ("ToJyutping",)

# A bare dollar sign is the local currency, so it is read 元 as ¥ is.
_DOLLAR = re.compile("(?<![A-Za-z])[$＄]")
_MARK_OR_CLAUSE = re.compile(r"[-!,.?…]|[^-!,.?…]+")


def normalize(text: str) -> str:
    """Han characters and punctuation phones, with numbers and signs spelled out.

    The script stays as written: simplifying would merge words that sound different, like 隻 and 只.
    Raises `InputError` for words in another script, rather than leave them out.
    """
    return spoken(_DOLLAR.sub("¥", text), code_one="一").replace("~", "-")


def phonemes(normalized: str, *, v1: bool = False) -> list[tuple[str, ...]]:
    """One group of phones for each character. Raises `InputError` if one has no reading."""
    if v1:
        raise InputError("GPT-SoVITS v1 models cannot speak Cantonese. Use v2 or later.", "input")
    groups: list[tuple[str, ...]] = []
    for piece in _MARK_OR_CLAUSE.findall(normalized):
        groups += [(piece,)] if piece in MARKS else jyutping.clause_phones(piece)
    return groups
