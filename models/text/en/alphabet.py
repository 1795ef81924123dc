"""Brings letters and digits down to ASCII, and refuses the scripts that have no such form."""

import re
import unicodedata

from stretto.models.errors import InputError
from stretto.models.text.tables import word_map

_RESPELLINGS = word_map("ß ss, æ ae, œ oe, þ th, ð th, ŋ ng, ə e, ɛ e, ɔ o, ʃ sh, ʒ zh")
_LATIN_NAME = re.compile(r"LATIN .*?\b([A-Z])\b")
# Alone, a Greek letter is a symbol with an English name. Next to another it is Greek.
_GREEK_SYMBOL = re.compile(r"(?<![Ͱ-Ͽἀ-῾])[Α-ΡΣ-Ωα-ω](?![Ͱ-Ͽἀ-῾])")
_MICRO = re.compile(r"(?:(?<=\d)|(?<=\d ))μ(?=(?:[gmsL]|mol)\b)")  # μg is also written mcg
_OHMS = re.compile(r"(?<=\d) ?([kM]?)Ω")
_PREFIXES = {"": "", "k": " kilo", "M": " mega"}
_SCRIPT_NAMES = {
    "CJK": "Chinese",
    "HANGUL": "Korean",
    "HIRAGANA": "Japanese",
    "KATAKANA": "Japanese",
}


def to_ascii(text: str) -> str:
    """Replace every letter and digit outside ASCII. Other characters stay."""
    if text.isascii():
        return text
    text = _OHMS.sub(lambda match: f"{_PREFIXES[match[1]]} ohms", text)
    text = _GREEK_SYMBOL.sub(_greek_name, _MICRO.sub("mc", text))
    return text.translate({ord(char): _fold(char) for char in dict.fromkeys(text)})


def _greek_name(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].lower()
    return " lambda " if name == "lamda" else f" {name} "


def _fold(char: str) -> str:
    category = unicodedata.category(char)
    if category[0] == "M" or "ʰ" <= char <= "˿":  # accents, attached or free-standing
        return ""
    if char.isascii() or not char.isalnum():
        return char
    if category[0] == "N":
        return f" {unicodedata.numeric(char):g} "

    name = unicodedata.name(char, "UNKNOWN")
    if respelling := _RESPELLINGS.get(unicodedata.normalize("NFD", char)[0].lower()):
        return respelling.capitalize() if char.isupper() else respelling
    if latin := _LATIN_NAME.match(name):
        return latin[1] if char.isupper() else latin[1].lower()
    script = name.split()[0]
    kind = "phonetic" if script == "LATIN" else _SCRIPT_NAMES.get(script, script.title())
    raise InputError(
        f"The text has {kind} letters, such as {char!r}, which cannot be read as English.",
        param="input",
    )
