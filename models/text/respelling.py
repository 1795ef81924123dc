"""Respellings as newspapers write them: syllables, the stressed one in capitals, as in shi-VAWN."""

import re

from stretto.models.text.en.words import is_known, word_phones
from stretto.models.text.symbols import Phones
from stretto.models.text.tables import word_map

_VOWELS = word_map(
    """
    a AE, aa AA, ah AA, ahr AA R, ai AY, air EH R, ar AA R, au AO, aw AO, ay EY, e EH, ee IY,
    eer IH R, eh EH, er ER, ew Y UW, ey EY, eye AY, i IH, igh AY, ih IH, ir ER, o AA, oa OW, oe OW,
    oh OW, oi OY, oo UW, oor UH R, or AO R, ou AW, ow AW, oy OY, u AH, uh AH, ur ER, uu UH, y AY,
    ye AY
    """
)
_CONSONANTS = word_map(
    """
    b B, c K, ch CH, ck K, d D, dh DH, f F, ff F, g G, gh G, h HH, j JH, k K, kh K, l L, ll L, m M,
    n N, ng NG, nk NG K, p P, ph F, r R, s S, sh SH, ss S, t T, tch CH, th TH, v V, w W, wh W,
    x K S, y Y, z Z, zh ZH, zz Z
    """
)
_VOWEL, _CONSONANT = ("|".join(sorted(x, key=len, reverse=True)) for x in (_VOWELS, _CONSONANTS))
_SYLLABLE = re.compile(
    r"(?P<onset>(?:s?[ptkc]h?|[bdfgvsz]h?|s?[mn]|ng|[jlrh]|wh|ts)?[lrw]?(?:y(?=[aeiou]))?)"
    rf"(?P<vowel>{_VOWEL})(?P<coda>[b-df-hj-np-tvxz]{{0,4}})"
)
_PIECE = re.compile("[^ -]+")
# A syllable with one of these is a sound written out, and never an initialism.
_DIGRAPH = re.compile("[aeiou]h|[ao][wy]|ee|oo")
_LONGEST_INITIALISM = 3  # without hyphens, shorter capitals are letters unless they have a digraph


def read(reading: str, word: str) -> tuple[str, Phones]:
    """The respelling with no capitals for stress, and its phones if it is written in syllables."""
    pieces = _PIECE.findall(reading)
    stressed = {piece for piece in pieces if _is_stressed(piece, reading, word)}
    text = _PIECE.sub(lambda piece: piece[0].lower() if piece[0] in stressed else piece[0], reading)
    has_letters = any(piece.isupper() for piece in set(pieces) - stressed)
    if has_letters or not (stressed or any(map(_would_be_spelled, pieces))):
        return text, ()
    sounds = [_sounds(piece.lower()) for piece in pieces]
    if not all(sounds):
        return text, ()
    if stressed:
        sounds = [
            each if piece in stressed else tuple(re.sub("[12]", "0", phone) for phone in each)
            for piece, each in zip(pieces, sounds, strict=True)
        ]
    return text, tuple(phone for each in sounds for phone in each)


def _is_stressed(piece: str, reading: str, word: str) -> bool:
    """Capitals that the word itself has, as in OpenAI, or that cannot be said, are letters."""
    if not piece.isupper() or (piece in word and not word.isupper()) or len(piece) == 1:
        return False
    lower = piece.lower()
    if not _SYLLABLE.fullmatch(lower):
        return len(piece) > _LONGEST_INITIALISM and "-" in reading and is_known(lower)
    is_joined = f"-{piece}" in reading or f"{piece}-" in reading
    if is_joined and not reading.isupper():
        return True
    return len(piece) > _LONGEST_INITIALISM or bool(_DIGRAPH.search(lower))


def _would_be_spelled(piece: str) -> bool:
    """The front end spells short words that it does not know, such as "kuh"."""
    is_short = len(piece) <= _LONGEST_INITIALISM
    return is_short and bool(_DIGRAPH.search(piece)) and not is_known(piece.lower())


def _sounds(piece: str) -> Phones:
    """A word as the dictionary has it, or else a syllable by the usual key."""
    syllable = _SYLLABLE.fullmatch(piece)
    if not syllable or (is_known(piece) and syllable["vowel"] != piece):
        return word_phones(piece) if is_known(piece) else ()
    onset, coda = (
        [_CONSONANTS[letters] for letters in re.findall(_CONSONANT, syllable[part])]
        for part in ("onset", "coda")
    )
    vowel = re.sub("[AEIOU][A-Z]", r"\g<0>1", _VOWELS[syllable["vowel"]])
    return tuple(" ".join([*onset, vowel, *coda]).split())
