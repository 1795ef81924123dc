"""The five languages behind one interface. All but English are extras, imported on first use."""

import importlib
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from stretto.models.errors import InputError
from stretto.models.text import en, segment
from stretto.models.text.en.alphabet import to_ascii
from stretto.models.text.symbols import Phones

NAMES = {"en": "English", "zh": "Mandarin", "ja": "Japanese", "ko": "Korean", "yue": "Cantonese"}
SAMPLES = {
    "en": "Read warmly.",
    "zh": "银行很好。",
    "ja": "雨です。",
    "ko": "비가 와요.",
    "yue": "你好。",
}

_RARE_LETTER = re.compile(r"[^\W_A-Za-z0-9]")
_PROBE = 50  # characters
_readable: dict[str, set[str]] = defaultdict(set)  # by language, the letters read so far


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
        self._dotted_initials = dotted_initials
        self._options: dict[str, dict[str, object]] = {
            "zh": {"v1": v1, "g2pw": g2pw},
            "ja": {"v1": v1},
        }

    def read(self, language: str, text: str, *, normalize: bool = True) -> Run:
        """Only English can be read as it stands; the others are always normalised."""
        if language == "en":
            text = en.normalize(text) if normalize else text
            return Run("en", text, tuple(en.pronounce(text, dots=self._dotted_initials)))
        module = _module(language)
        text = module.normalize(text)
        return Run(language, text, tuple(module.phonemes(text, **self._options.get(language, {}))))


def unspoken(mode: str, modes: Sequence[str]) -> InputError:
    """The refusal of a `language` that is not among a model's."""
    asked = NAMES.get(mode.removeprefix("all_"), repr(mode[:40]))
    known = ", ".join(f"{NAMES[each]} ({each})" if each in NAMES else each for each in modes)
    return InputError(f"This model cannot speak {asked}. Its languages: {known}.", "language")


def is_installed(language: str) -> bool:
    return language == "en" or all(map(_has_package, _module(language).PACKAGES))


def check_letters(language: str, text: str) -> None:
    """Raise the `InputError` that reading would, at the cost of reading each letter only once."""
    if language == "en":
        to_ascii(text)
        return
    known = _readable[language]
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


def _module(language: str) -> ModuleType:
    return importlib.import_module(f"stretto.models.text.{language}")


@cache
def _has_package(name: str) -> bool:
    return find_spec(name) is not None
