"""One form for each character, names for stray letters, and the error for those with neither."""

import re
import unicodedata

from stretto.models.errors import InputError
from stretto.models.text.plain import IDEOGRAPHS, plain_characters
from stretto.models.text.symbols import MARKS

_PAUSES = {**dict.fromkeys(":;、·—–", ","), "。": "."}
# Kana and Hangul saved in parts. Only these are composed: a whole string can take quadratic time.
_IN_PARTS = re.compile("[ぁ-ヾ][\u3099\u309a]|[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?")
_ELLIPSIS = re.compile(r"\.{3,}|・{3,}|⋯")
_REPEATED_MARK = re.compile(r"([^\w\s○△×*])\1+")
_REPEAT_SIGN = re.compile(f"([{IDEOGRAPHS}])?[々〻]+")
_FACE_PART = re.compile(r"(?<=[^\w\s(「\"'])[ωεДд](?=[^\w\s])")


def plain(text: str) -> str:
    """Composed letters, ASCII digits, single spaces and marks, and no accents or faces."""
    text = plain_characters(text)
    text = _IN_PARTS.sub(lambda match: unicodedata.normalize("NFC", match[0]), text)
    text = text.translate({ord(char): _plain_character(char) for char in set(text)})
    text = _REPEATED_MARK.sub(r"\1", _ELLIPSIS.sub("…", _FACE_PART.sub("", text)))
    return re.sub(r"\s+", " ", text)


def repeats_written_out(text: str) -> str:
    """人々 as 人人. Only Japanese reads the sign itself."""
    return _REPEAT_SIGN.sub(r"\1\1", text)


def name_letters(text: str, names: dict[str, str], script: str, language: str) -> str:
    """Puts `names` for signs and letters. Any other letter outside `script` is an `InputError`."""
    table = {}
    for char in dict.fromkeys(re.findall(f"[^0-9{script}]", text)):
        bare = unicodedata.normalize("NFD", char)[0].lower() if char.isalpha() else char
        if name := names.get(bare):
            table[ord(char)] = name
        elif char.isalnum():
            raise unreadable(char, language)
    return text.translate(table)


def mark_phone(mark: str, otherwise: str) -> str:
    return mark if mark in MARKS else _PAUSES.get(mark, otherwise)


def unreadable(char: str, language: str) -> InputError:
    shown = f"U+{ord(char):04X}" + (f" ({char})" if char.isprintable() else "")
    return InputError(f"There is no {language} reading for the character {shown}.", "input")


def _plain_character(char: str) -> str:
    if unicodedata.category(char)[0] == "M":
        return ""
    return "~" if char in "〜〰∼" else char
