"""Dictionary readings from pypinyin, and the two phones that GPT-SoVITS makes of a syllable."""

import re
from functools import lru_cache
from typing import Any

from stretto.models.text.cjk.characters import unreadable
from stretto.models.text.once import once
from stretto.models.text.symbols import SYMBOLS_V1
from stretto.models.text.tables import readings
from stretto.models.text.zh.words import Syllable

_CORRECTIONS = "zh/readings.txt"
_PHONES = frozenset(SYMBOLS_V1)
_INITIAL = re.compile("[zcs]h|[^aeo]|")
# Interjections that the table cannot spell take the nearest syllable that it can.
_NEAREST = {"n": "en", "ng": "en", "m": "mu", "hm": "hen", "hng": "heng", "ê": "ei"}


def has_reading(char: str) -> bool:
    return ord(char) in _pypinyin().constants.PINYIN_DICT


def is_listed(word: str) -> bool:
    """Whether a dictionary gives the reading of the word as a whole."""
    return word in readings(_CORRECTIONS) or word in _pypinyin().constants.PHRASES_DICT


def syllables(word: str) -> list[Syllable]:
    pairs = zip(word, _look_up(word), strict=True)
    return [Syllable(char, pinyin[:-1], int(pinyin[-1])) for char, pinyin in pairs]


@lru_cache(maxsize=1 << 14)
def candidates(char: str) -> frozenset[str]:
    """Every reading that the character has in mainland dictionaries."""
    library = _pypinyin()
    found = library.pinyin(char, library.Style.TONE3, heteronym=True, neutral_tone_with_five=True)
    return frozenset(found[0])


def phones(syllable: Syllable) -> tuple[str, str]:
    """The initial, and the final with its tone."""
    sound = _NEAREST.get(syllable.sound, syllable.sound)
    final = _INITIAL.sub("", sound, count=1)
    initial = sound.removesuffix(final) or sound[0].upper() * 2
    if initial in ("j", "q", "x", "y") and final.startswith("u"):
        final = "v" + final[1:]
    elif final == "i" and initial in ("z", "c", "s"):
        final = "i0"
    elif final == "i" and initial in ("zh", "ch", "sh", "r"):
        final = "ir"
    elif initial == "y":
        final = {"e": "E", "an": "En"}.get(final, final)
    pair = (initial, f"{final}{syllable.tone}")
    if not _PHONES.issuperset(pair):
        raise unreadable(syllable.char, "Mandarin")
    return pair


@lru_cache(maxsize=1 << 16)
def _look_up(word: str) -> tuple[str, ...]:
    for char in word:
        if not has_reading(char):
            raise unreadable(char, "Mandarin")
    library = _pypinyin()
    found = readings(_CORRECTIONS).get(word) or library.lazy_pinyin(
        word, library.Style.TONE3, errors=list, neutral_tone_with_five=True
    )
    return tuple(found)


@once
def _pypinyin() -> Any:
    import pypinyin.constants

    return pypinyin
