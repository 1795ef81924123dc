"""Mandarin text to GPT-SoVITS phones: `phonemes(normalize(text))`."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from stretto.models.text.once import once
from stretto.models.text.symbols import MARKS, Phones
from stretto.models.text.zh import pinyin, polyphones, tones
from stretto.models.text.zh.g2pw import G2pw
from stretto.models.text.zh.script import simplified
from stretto.models.text.zh.spoken import MARK_OR_CLAUSE, spoken
from stretto.models.text.zh.words import Word, cut

PACKAGES = ("jieba", "opencc", "pypinyin")

logger = logging.getLogger(__name__)

# Checkpoints learnt the two hums as these characters, since the table has no syllabic nasals.
_AS_TRAINED = str.maketrans("嗯呣~", "恩母…")
_MARK_RUN = re.compile(r"([!,.?…])[!,.?…]+")


def normalize(text: str) -> str:
    """Simplified characters and single punctuation phones, with numbers and signs spelled out.

    Raises `InputError` for words in another script, rather than leave them out.
    """
    text = simplified(spoken(text, code_one="幺"))
    return _MARK_RUN.sub(r"\1", text.translate(_AS_TRAINED))


def phonemes(normalized: str, *, v1: bool = False, g2pw: Path | None = None) -> list[Phones]:
    """One group of phones for each character. Raises `InputError` if one has no reading.

    `g2pw` is a G2PWModel folder. v1 was trained without it, and without erhua.
    """
    choose_readings = _polyphone_reader(None if v1 else g2pw)
    groups: list[Phones] = []
    for piece in MARK_OR_CLAUSE.findall(normalized):
        if piece in MARKS:
            groups.append((piece,))
            continue
        words = [Word(text, tag, pinyin.syllables(text)) for text, tag in cut(piece)]
        choose_readings(words)
        tones.apply(words, erhua=not v1)
        groups += (pinyin.phones(syllable) for word in words for syllable in word.syllables)
    return groups


@once
def _polyphone_reader(g2pw: Path | None) -> Callable[[list[Word]], None]:
    if g2pw is None:
        logger.info("Mandarin polyphones are read with pypinyin.")
        return polyphones.choose
    model = G2pw(g2pw)
    logger.info("Mandarin polyphones are read with g2pW, from %s.", g2pw)
    return model.choose
