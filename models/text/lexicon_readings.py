"""What a lexicon's readings mean: phones in one of several notations, or a respelling."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stretto.models.text import languages, respelling
from stretto.models.text.clean import CJK, HAN, HANGUL, KANA, is_speech, plain_characters
from stretto.models.text.lexicon_lines import Row, at_line
from stretto.models.text.symbols import ARPABET, CANTONESE, JAPANESE, KOREAN, MANDARIN

MAX_WORD, MAX_READING = 100, 400  # characters

Groups = tuple[tuple[str, ...], ...]

_LATER_READING = re.compile(r".+\(\d\)")  # as CMUdict lists them
_STRESSED = re.compile("[AEIOU][AEHORWY][0-9]")
_SYLLABLE = re.compile("[a-z]+[1-6]")
_IPA = re.compile("[ɐ-ʯˈˌː]")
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


def entries(rows: Iterable[Row]) -> Iterator[Entry]:
    """Raises `ValueError` naming a line and what is wrong with it."""
    found: list[tuple[Row, list[Entry]]] = []
    for row in rows:
        with at_line(row.number):
            found.append((row, _meanings(row)))
    certain = {each[0].language for row, each in found if len(each) == 1 and _is_romanised(row)}
    for row, each in found:
        if [entry.language for entry in each] == ["zh", "yue"]:
            with at_line(row.number):
                language = _pinyin_or_jyutping(each[0].word, row, certain & {"zh", "yue"})
            each = [entry for entry in each if entry.language == language]
        yield from each


def _meanings(row: Row) -> list[Entry]:
    """A row's entries. Syllables that could be pinyin or Jyutping give one of each."""
    if len(row.word) > MAX_WORD or len(row.reading) > MAX_READING:
        raise ValueError(f"A word has at most {MAX_WORD} characters, and a reading {MAX_READING}.")
    word, tokens = _plain(row.word), unicodedata.normalize("NFC", row.reading).split()
    if not word:
        raise ValueError("There is no word before the reading. Emoji cannot be given one.")
    if not is_speech(row.reading):
        raise ValueError(f"{word[:40]!r} needs phones or a respelling after it.")
    if _LATER_READING.fullmatch(word):
        return []
    if not (readings := _phones(word, tokens, row.heading)):
        return _respelled(word, _plain(row.reading))
    for language in readings:
        if not _SCRIPTS[language].fullmatch(word):
            raise ValueError(f"{word!r} is not in the script of these phones. Respell it instead.")
        if language in ("zh", "yue") and len(readings[language]) != len(word):
            raise ValueError(f"{word!r} needs {len(word)} syllables, one for each character.")
    return [Entry(word, language=language, groups=each) for language, each in readings.items()]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(plain_characters(text).split()))


def _respelled(word: str, reading: str) -> list[Entry]:
    """Models that read spelling get the first entry's text. The second gives that text's phones."""
    if _IPA.search(reading):
        raise ValueError("IPA is not read. Give ARPAbet phones, or a respelling such as shi-VAWN.")
    text, phones = respelling.read(reading, word)
    return [Entry(word, text), *([Entry(text, language="en", groups=(phones,))] if phones else [])]


def _phones(word: str, tokens: list[str], heading: str) -> dict[str, Groups]:
    """A reading's phones in each language that it could be, or nothing if it is a respelling."""
    if _SCRIPTS["zh"].fullmatch(word):
        is_split = not _SYLLABLE.fullmatch(tokens[0]) and _has_tones(tokens)
        if MANDARIN.issuperset(tokens) and is_split:
            return {"zh": _pairs(tokens)}
        if CANTONESE.issuperset(tokens):
            return {"yue": _pairs(tokens)}
        if not ARPABET.issuperset(tokens) and (syllables := _numbered_pinyin(tokens)):
            return _chinese(syllables, "".join(tokens), heading)
    if _SCRIPTS["ja"].fullmatch(word) and JAPANESE.issuperset(tokens):
        return {"ja": (tuple(tokens),)}
    if KOREAN.issuperset(tokens):
        return {"ko": (tuple(tokens),)}
    phones = tuple(token.upper() for token in tokens)
    if not any(map(_STRESSED.fullmatch, phones)):
        if len(tokens) > 1 and {phone.rstrip("012") for phone in ARPABET}.issuperset(tokens):
            for token in set(tokens) - ARPABET:
                raise ValueError(f"The vowel {token} needs its stress: {token}0, 1 or 2.")
        return {}
    for token, phone in zip(tokens, phones, strict=True):
        if phone not in ARPABET:
            raise ValueError(
                f"{token!r} is not an ARPAbet phone. Vowels end in 0, 1 or 2, "
                "and a phrase needs a tab or = before its reading."
            )
    return {"en": (phones,)}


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


def _chinese(syllables: list[str], written: str, heading: str) -> dict[str, Groups]:
    """Jyutping has a digit on every syllable, and no accents."""
    readers = {"zh": _pinyin_phones, "yue": _jyutping_phones}
    if "".join(syllables) != written.lower() or heading == "pinyin":
        del readers["yue"]
    elif heading == "jyutping":
        del readers["zh"]
    readings = {language: tuple(map(read, syllables)) for language, read in readers.items()}
    if whole := {language: groups for language, groups in readings.items() if all(groups)}:
        return whole
    faults = (
        f"{syllables[groups.index(())]!r} is not a "
        + ("pinyin syllable (tones 1 to 5)" if language == "zh" else "Jyutping one (tones 1 to 6)")
        for language, groups in readings.items()
    )
    raise ValueError(", and ".join(faults) + ".")


def _pinyin_phones(syllable: str) -> tuple[str, ...]:
    from stretto.models.text.zh import pinyin, words

    if not _SYLLABLE.fullmatch(syllable):
        return ()
    try:
        return pinyin.phones(words.Syllable("?", syllable[:-1], int(syllable[-1])))
    except ValueError:
        return ()


def _jyutping_phones(syllable: str) -> tuple[str, ...]:
    from stretto.models.text.yue import jyutping

    phones = jyutping.syllable_phones(syllable) if _SYLLABLE.fullmatch(syllable) else ()
    return phones if CANTONESE.issuperset(phones) else ()


def _is_romanised(row: Row) -> bool:
    return not any(table.issuperset(row.reading.split()[:1]) for table in (MANDARIN, CANTONESE))


def _pinyin_or_jyutping(word: str, row: Row, others: set[str]) -> str:
    """As the file's other lines are. With none to go by, as the dictionaries list the word."""
    if len(others) == 1:
        return next(iter(others))
    pairs = list(zip(word, _numbered_pinyin(row.reading.split()), strict=True))
    listed = [each for each in ("zh", "yue") if all(_is_listed(each, *pair) for pair in pairs)]
    if others and len(listed) != 1:
        raise ValueError(
            f"{row.reading!r} could be pinyin or Jyutping, and this file has both. Put a header "
            "such as word,pinyin or word,jyutping above each kind."
        )
    return listed[0] if listed else "zh"


def _is_listed(language: str, char: str, syllable: str) -> bool:
    if not languages.is_installed(language):
        return False
    if language == "zh":
        from stretto.models.text.zh import pinyin

        return syllable in pinyin.candidates(char)
    import ToJyutping

    return syllable in ToJyutping.get_jyutping_candidates(char)[0][1]
