"""Japanese text to GPT-SoVITS phones: `phonemes(normalize(text))`."""

import re

from stretto.models.text.cjk.characters import mark_phone
from stretto.models.text.ja import accents, jtalk
from stretto.models.text.ja.spoken import SCRIPT, normalize
from stretto.models.text.symbols import UNKNOWN, Phones

__all__ = ["normalize", "phonemes"]

PACKAGES = ("pyopenjtalk",)

_CLAUSE_OR_MARK = re.compile(rf"((?:[0-9{SCRIPT}]|(?<=\d)\.(?=\d))++)|(\S)")
# A long clause is cut where hiragana ends, which is nearly always the end of a word.
_MOST = jtalk.MOST_CHARACTERS
_PIECE = re.compile(rf".{{1,{_MOST}}}$|.{{1,{_MOST}}}(?<=[ぁ-ゖ])(?![ぁ-ゖー])|.{{{_MOST}}}")


def phonemes(normalized: str, *, v1: bool = False) -> list[Phones]:
    """A group of phones for each accent phrase or mark. Raises `InputError` for unknown kanji."""
    groups: list[Phones] = []
    for clause, mark in _CLAUSE_OR_MARK.findall(normalized):
        if mark:
            groups.append((mark_phone(mark, UNKNOWN),))
        for index, piece in enumerate(_PIECE.findall(clause)):
            if index and groups:
                groups[-1] += (accents.PHRASE_END,)
            groups += accents.phrases(jtalk.labels(piece), v1=v1)
    return groups
