"""GPT-SoVITS's phone tables. A phone's id is its position, so checkpoints fix the order."""

from collections.abc import Iterable
from functools import cache

from stretto.models.text.tables import word_set

Phones = tuple[str, ...]

MARKS = ("!", ",", "-", ".", "?", "…")
UNKNOWN = "UNK"


def _numbered(bases: str, digits: str, prefix: str = "") -> set[str]:
    return {prefix + base + digit for base in bases.split() for digit in digits}


ARPABET = frozenset(
    _numbered("AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW", "012")
    | word_set("B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH")
)

MANDARIN = word_set("b p m f d t n l g k h j q x zh ch sh r z c s y w AA EE OO") | _numbered(
    "a ai an ang ao e ei en eng er E En o ong ou i i0 ir ia ian iang iao ie in ing iong iu "
    "u ua uai uan uang ui un uo v van ve vn",
    "12345",
)

_JAPANESE_SOUNDS = {
    *"aiueoIUNkgsztdnhfbpmyrwvj",
    "cl",
    "sh",
    "ch",
    "ts",
    *(c + "y" for c in "kgdnhbpmr"),
}
_PITCH_MARKS = ("[", "]")
JAPANESE = {*_JAPANESE_SOUNDS, *_PITCH_MARKS}

KOREAN = set("ㄱㄲㄴㄷㄸㄹㅁㅂㅃㅅㅆㅇㅈㅉㅊㅋㅌㅍㅎㅏㅐㅓㅔㅗㅜㅡㅣ停空")

# A Cantonese syllable is cut after its first sound, even a vowel; the rest carries the tone.
_ONSETS = "b p m f d t n l g k ng h gw kw w z c s j a aa ai ak au e o oi ok on ou uk"
CANTONESE = {"Y" + onset for onset in _ONSETS.split()} | _numbered(
    "a aa aai aak aam aan aang aap aat aau ai ak am an ang ap at au e ei ek eng eoi eon eot "
    "i ik im in ing ip it iu o oe oek oeng oi ok on ong ot ou u ui uk un ung ut yu yun yut "
    "g k m n p t",
    "123456",
    prefix="Y",
)

_OTHERS = {"_", "SP", "SP2", "SP3", "ER", "IH", UNKNOWN}

SYMBOLS_V1 = tuple(sorted({*MARKS, *_OTHERS, *ARPABET, *MANDARIN, *_JAPANESE_SOUNDS}))
SYMBOLS_V2 = (*SYMBOLS_V1, *_PITCH_MARKS, *sorted(KOREAN), *sorted(CANTONESE))


@cache
def _ids(symbols: tuple[str, ...]) -> dict[str, int]:
    return {symbol: index for index, symbol in enumerate(symbols)}


def phone_ids(phones: Iterable[str], symbols: tuple[str, ...] = SYMBOLS_V2) -> list[int]:
    """Each phone's id. One that the table lacks becomes `UNK`, as it did in training."""
    ids = _ids(symbols)
    return [ids[phone if phone in ids else UNKNOWN] for phone in phones]
