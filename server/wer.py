"""How far what was heard is from what was said, apart from case, punctuation and spelt numbers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from stretto.models.text import en
from stretto.models.text.clean import plain_characters
from stretto.models.text.languages import is_installed
from stretto.models.text.zh.script import simplified

MOST_WRONG_LETTERS = 0.15  # a recogniser's own slips stay under this on a clear clip
UNSPACED = re.compile(r"[\u3040-\u9fff]")  # each of these counts as a word


def word_error_rate(said: str, heard: str) -> float:
    return _error_rate(_words(said), _words(heard))


def disagree(said: str, heard: str) -> bool:
    """By letters, so that another spelling of a word costs less than a missing one."""
    return _error_rate("".join(_words(said)), "".join(_words(heard))) > MOST_WRONG_LETTERS


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    if (plain := plain_characters(text)).isascii():
        text = en.normalize(plain)
    elif UNSPACED.search(text) and is_installed("zh"):
        text = simplified(text)  # Whisper writes Chinese in either script
    text = UNSPACED.sub(r" \g<0> ", re.sub("['’]", "", text.casefold()))
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()


def _error_rate(said: Sequence[str], heard: Sequence[str]) -> float:
    return Levenshtein.distance(said, heard) / max(len(said), 1)
