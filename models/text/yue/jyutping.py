"""Readings from ToJyutping, and the two phones that GPT-SoVITS makes of a syllable."""

import re
from typing import Any

from stretto.models.text.cjk.characters import unreadable
from stretto.models.text.once import once
from stretto.models.text.symbols import SYMBOLS_V2
from stretto.models.text.tables import readings

_PHONES = frozenset(SYMBOLS_V2)
# A syllable with no consonant in front is cut all the same, where the training data cut it.
_ONSET = re.compile("aa|a[iuk]|o[nuik]|uk|[gk]w|ng|.")
# Rare syllables and colloquial rhymes that the table lacks take the nearest that it has.
_NEAREST = {"ap": "aap", "at": "aat", "ung": "ngung", "ong": "ngong"}
_NEAREST_RHYME = {"eu": "iu", "em": "im", "en": "in", "ep": "ip", "et": "it", "oet": "eot"}
_NEAREST_RHYME |= {"um": "am", "up": "ap", "om": "am", "op": "ap", "ng": "g", "oei": "eoi"}


def clause_phones(clause: str) -> list[tuple[str, ...]]:
    """One group for each character. A few characters, such as 卅, are two syllables."""
    groups: list[tuple[str, ...]] = []
    for char, reading in _converter().get_jyutping_list(clause):
        group = tuple(phone for each in (reading or "").split() for phone in syllable_phones(each))
        if not group or not _PHONES.issuperset(group):
            raise unreadable(char, "Cantonese")
        groups.append(group)
    return groups


def syllable_phones(syllable: str) -> tuple[str, str]:
    sound, tone = _NEAREST.get(syllable[:-1], syllable[:-1]), syllable[-1]
    rhyme = _ONSET.sub("", sound, count=1)
    onset = sound.removesuffix(rhyme)
    # The second phone carries the tone, so it cannot be empty: m4 is Ym Ym4.
    return "Y" + onset, "Y" + (_NEAREST_RHYME.get(rhyme, rhyme) or onset[-1]) + tone


@once
def _converter() -> Any:
    import ToJyutping

    corrections = readings("yue/readings.txt")
    return ToJyutping.customize({word: " ".join(each) for word, each in corrections.items()})
