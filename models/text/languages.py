"""The five languages behind one interface. All but English are extras, imported on first use."""

import importlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from stretto.models.errors import InputError
from stretto.models.text import english, segment
from stretto.models.text.clean import HAN
from stretto.models.text.en.alphabet import to_ascii

NAMES = {"en": "English", "zh": "Mandarin", "ja": "Japanese", "ko": "Korean", "yue": "Cantonese"}
SAMPLES = {
    "en": "Read warmly.",
    "zh": "银行很好。",
    "ja": "雨です。",
    "ko": "비가 와요.",
    "yue": "你好。",
}

_RARE_LETTER = re.compile(r"[^\W_A-Za-z0-9]")
_REPEATED = re.compile(f"((?![々〇])[{HAN}])?々+")  # only Japanese reads the repeat mark itself
_PROBE = 50  # characters

Phones = tuple[str, ...]


class Run(NamedTuple):
    """A stretch of one language. Mandarin has a group for each character of `normalized`."""

    language: str
    normalized: str
    groups: tuple[Phones, ...]  # the phones of each word or mark

    @property
    def phones(self) -> list[str]:
        return [phone for group in self.groups for phone in group]


class Reader:
    def __init__(self, *, v1: bool, g2pw: Path | None, dotted_initials: bool) -> None:
        self.v1, self.g2pw, self.dotted_initials = v1, g2pw, dotted_initials

    def read(self, language: str, text: str, *, normalize: bool = True) -> Run:
        """Only English can be read as it stands; the others are always normalised."""
        if language == "en":
            text = english.normalize(text) if normalize else text
            return Run("en", text, tuple(english.pronounce(text, dots=self.dotted_initials)))
        module = importlib.import_module(_module_name(language))
        options = {"g2pw": self.g2pw} if language == "zh" else {}
        text = module.normalize(text if language == "ja" else _REPEATED.sub(r"\1\1", text))
        return Run(language, text, tuple(module.phonemes(text, v1=self.v1, **options)))


def is_installed(language: str) -> bool:
    return language == "en" or all(map(_has_package, _packages(language)))


def check_letters(language: str, text: str) -> None:
    """Raise the `InputError` that reading would, at the cost of reading each letter only once."""
    if language == "en":
        to_ascii(text)
        return
    known = _readable(language)
    letters = "".join(dict.fromkeys(c for c in _RARE_LETTER.findall(text) if c not in known))
    for start in range(0, len(letters), _PROBE):
        probe = letters[start : start + _PROBE]
        is_readable = _can_read(language, "、".join(probe))
        known.update(letter for letter in probe if is_readable or _can_read(language, letter))
    # A letter with no reading of its own may still have one as part of a word.
    if doubtful := set(letters) - known:
        for sentence in segment.split(text):
            if not doubtful.isdisjoint(sentence.text):
                _PLAIN.read(language, sentence.text)


_PLAIN = Reader(v1=False, g2pw=None, dotted_initials=False)


def _can_read(language: str, text: str) -> bool:
    try:
        _PLAIN.read(language, text)
    except InputError:
        return False
    return True


@cache
def _readable(language: str) -> set[str]:
    return set()


def _module_name(language: str) -> str:
    return f"stretto.models.text.{NAMES[language].lower()}"


def _packages(language: str) -> tuple[str, ...]:
    return tuple(importlib.import_module(_module_name(language)).PACKAGES)


@cache
def _has_package(name: str) -> bool:
    return find_spec(name) is not None
