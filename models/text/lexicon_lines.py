"""One line of a lexicon."""

import re
import unicodedata
from typing import NamedTuple

from stretto.models.text.clean import CJK, HAN, HANGUL, KANA, is_speech, plain_characters
from stretto.models.text.symbols import ARPABET, CANTONESE, JAPANESE, KOREAN, MANDARIN

MAX_WORD, MAX_READING = 100, 400  # characters

Groups = tuple[tuple[str, ...], ...]

_COMMENT = re.compile(r"\A\s*+(?:#|;;;|//).*|\s#(?:\s.*)?\Z")
# The first of these that a line has divides it. A comma may also belong to a respelling.
_SEPARATORS = tuple(
    map(
        re.compile,
        (
            r"\t",
            r"\s(?:[-=]>|[=→])\s",
            r"[-=]>|[=＝→]",
            r'(?<=")[,;]',
            r"(?<=\S)[,;，](?=[^\s\d])",
            r"\s\s",
            r"[,;:，：]?\s|[:：]",
        ),
    )
)
_HEADER = re.compile(
    r"(?i)(?:word|term|grapheme)s?\W+(?:phone|pronunciation|respelling|reading)\w*"
)
_LATER_READING = re.compile(r".+\(\d\)")  # as CMUdict lists them
_STRESSED = re.compile("[AEIOU][AEHORWY][0-9]")
_PINYIN = re.compile("[a-z]+[1-5]")
_TONE_MARKS = "\u0304\u0301\u030c\u0300"
_SCRIPTS = {
    "en": re.compile(f"[^{CJK}]+"),
    "zh": re.compile(f"[{HAN}]+"),
    "yue": re.compile(f"[{HAN}]+"),
    "ja": re.compile(f"[{HAN}{KANA}]+"),
    "ko": re.compile(f"[{HANGUL} ]+"),
}


class Entry(NamedTuple):
    word: str
    respelling: str = ""
    language: str = ""  # of the phones, if it has any
    groups: Groups = ()


def parse(line: str) -> Entry | None:
    """None for a line with no entry. Raises `ValueError` naming what is wrong."""
    if len(line) > 2 * (MAX_WORD + MAX_READING):
        raise ValueError(f"It has {len(line):,} characters, too many for one entry.")
    line = _COMMENT.sub("", line).strip()
    if not line.strip(',;"') or _HEADER.fullmatch(line.strip('"')):
        return None
    divided = (separator.split(line, maxsplit=1) for separator in _SEPARATORS)
    word, reading = next((parts for parts in divided if len(parts) == 2), (line, ""))
    word, tokens = " ".join(plain_characters(_bare(word)).split()), _bare(reading).split()
    if not word:
        raise ValueError("There is no word before the reading. Emoji cannot be given one.")
    if not is_speech(reading):
        raise ValueError(f"{word[:40]!r} needs phones or a respelling after it.")
    if len(word) > MAX_WORD or len(reading) > MAX_READING:
        raise ValueError(f"A word has at most {MAX_WORD} characters, and a reading {MAX_READING}.")
    if _LATER_READING.fullmatch(word):
        return None
    language, groups = _phones(word, tokens)
    if not groups:
        return Entry(word, plain_characters(" ".join(tokens)))
    if not _SCRIPTS[language].fullmatch(word):
        raise ValueError(f"{word!r} is not in the script of these phones. Respell it instead.")
    if language in ("zh", "yue") and len(groups) != len(word):
        raise ValueError(f"{word!r} needs {len(word)} syllables, one for each character.")
    return Entry(word, language=language, groups=groups)


def _bare(field: str) -> str:
    """Without a spreadsheet's quotes and empty cells, or a dictionary's slashes."""
    field = field.strip().rstrip(",;") or field.strip()
    is_wrapped = len(field) > 2 and field[0] == field[-1] and field[0] in '"/'
    return field[1:-1] if is_wrapped else field


def _phones(word: str, tokens: list[str]) -> tuple[str, Groups]:
    """The language and phones of a reading, or nothing if it is a respelling."""
    if _SCRIPTS["zh"].fullmatch(word):
        if MANDARIN.issuperset(tokens) and not _PINYIN.fullmatch(tokens[0]) and _has_tones(tokens):
            return "zh", _pairs(tokens)
        if CANTONESE.issuperset(tokens):
            return "yue", _pairs(tokens)
        if not ARPABET.issuperset(tokens) and (syllables := _numbered_pinyin(tokens)):
            return "zh", tuple(map(_pinyin_phones, syllables))
    if _SCRIPTS["ja"].fullmatch(word) and JAPANESE.issuperset(tokens):
        return "ja", (tuple(tokens),)
    if KOREAN.issuperset(tokens):
        return "ko", (tuple(tokens),)
    phones = tuple(token.upper() for token in tokens)
    if not any(map(_STRESSED.fullmatch, phones)):
        if len(tokens) > 1 and {phone.rstrip("012") for phone in ARPABET}.issuperset(tokens):
            for token in set(tokens) - ARPABET:
                raise ValueError(f"The vowel {token} needs its stress: {token}0, 1 or 2.")
        return "", ()
    for token, phone in zip(tokens, phones, strict=True):
        if phone not in ARPABET:
            raise ValueError(
                f"{token!r} is not an ARPAbet phone. Vowels end in 0, 1 or 2, "
                "and a phrase needs a tab or = before its reading."
            )
    return "en", (phones,)


def _has_tones(tokens: list[str]) -> bool:
    return any(token[-1].isdigit() for token in tokens)


def _pairs(tokens: list[str]) -> Groups:
    if [token[-1].isdigit() for token in tokens] != [False, True] * (len(tokens) // 2):
        raise ValueError("Each syllable is two phones, and the second has the tone.")
    return tuple(zip(tokens[::2], tokens[1::2], strict=True))


def _numbered_pinyin(tokens: list[str]) -> list[str]:
    """Syllables such as chong2 or chóng. With no tone anywhere, they are English words."""
    syllables, has_tones = [], False
    for token in tokens:
        letters = unicodedata.normalize("NFD", token.lower()).replace("u\u0308", "v")
        tone = next((str(i) for i, mark in enumerate(_TONE_MARKS, 1) if mark in letters), "")
        letters = re.sub(f"[{_TONE_MARKS}]", "", letters) + tone
        has_tones |= letters[-1:].isdigit()
        syllables += re.findall(r"\D+\d?|\d", letters if letters[-1:].isdigit() else letters + "5")
    return syllables if has_tones and syllables[0].isascii() else []


def _pinyin_phones(syllable: str) -> tuple[str, ...]:
    from stretto.models.text.zh import pinyin, words

    try:
        if _PINYIN.fullmatch(syllable):
            return pinyin.phones(words.Syllable("?", syllable[:-1], int(syllable[-1])))
    except ValueError:
        pass
    raise ValueError(f"{syllable!r} is not a pinyin syllable with a tone from 1 to 5.")
