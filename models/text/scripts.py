"""Divides cleaned text into stretches of one language, going by its scripts."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from stretto.models.text.clean import CJK, HAN, HANGUL, KANA, URL
from stretto.models.text.tables import any_of, word_set

# After a number these are part of it, and are said in its language: 25kg is 二十五千克.
_UNITS = word_set(
    """
    mm cm dm m km nm μm mg g kg t ml mL L ms s min h km/h m/s Hz kHz MHz GHz W kW kWh V mA mAh dB
    kcal Pa kPa °C °F
    """
)
_OTHER_LETTER = rf"[^\W\d_{CJK}]"
_WORD = re.compile(
    rf"(?<=\d) ?{any_of(_UNITS)}(?![A-Za-z])|(?<=\d)x(?=\d)|(?:US|HK|NT)\$"
    rf"|[Α-ω](?!{_OTHER_LETTER})"  # a lone Greek letter is a symbol
    rf"|(?P<han>[{HAN}]++)|(?P<ja>[{KANA}]++)|(?P<ko>[{HANGUL}]++)|"
    rf"(?P<en>{URL}|{_OTHER_LETTER}++)"
)
# Up to the last pause between two words. A mark directly before a digit may be part of a number.
_TO_LAST_PAUSE = re.compile(r".*(?:[。、!?;…—\n)]|(?<!\d)[,:]|[,:.](?!\d))[\s\"'」』》】\]]*", re.S)
# Inside a CJK sentence, a lone size such as 24GB is said by its letters.
_SIZE = re.compile(r"\A( ?(?:[\d.]++)?) ?([KMGT])B(?=\W*+\Z)")
_ATTACHED = re.compile(r"[-/_]?\d")
_DIGIT = re.compile(r"\d")
_CJK = re.compile(f"[{CJK}]")
_HAN = re.compile(f"[{HAN}]")
_KANA = re.compile(f"[{KANA}]")
_KANA_BESIDE = re.compile(f"[{KANA}][{HAN}]|[{HAN}][{KANA}]")
_HANGUL_BESIDE = re.compile(rf"[{HANGUL}]\(?[{HAN}]|[{HAN}][{HANGUL}]")
_NEWER_KANJI = frozenset(
    "剝頰塡噓摑繫搔蟬鷗醬麴瘦禱蠟顚吞啞焰軀〇"
)  # in everyday use, but not in cp932


class Stretch(NamedTuple):
    language: str
    text: str


class _Word(NamedTuple):
    language: str
    start: int
    end: int


def divide(text: str, mode: str) -> list[Stretch]:
    """The whole text, in order. Letters of a script that no language has go to English."""
    named = mode.removeprefix("all_")
    only_english = mode == "en" or (mode.startswith("auto") and not _CJK.search(text))
    words = [] if only_english else _words(text, mode)
    if not words:
        return [Stretch("en" if mode.startswith("auto") else named, text)]
    words = list(_merged(words))
    cuts = [0, *(_border(text, *pair) for pair in pairwise(words)), len(text)]
    stretches = [
        Stretch(word.language, text[start:end])
        for word, (start, end) in zip(words, pairwise(cuts), strict=True)
    ]
    if len(stretches) > 1:
        stretches = [each._replace(text=_SIZE.sub(r"\1 \2 B", each.text)) for each in stretches]
    return _numbers_in(named, stretches) if named != mode else stretches


def _words(text: str, mode: str) -> list[_Word]:
    words = [_Word(m.lastgroup, *m.span()) for m in _WORD.finditer(text) if m.lastgroup]
    detects = mode.startswith("auto")
    if detects:
        usual = "ja" if _is_japanese(text) else "yue" if mode == "auto_yue" else "zh"
    else:
        usual = mode.removeprefix("all_")
    for index, word in enumerate(words):
        if word.language == "han":
            borrower = _borrower(text, word) if detects else None
            words[index] = word._replace(language=borrower or usual)
    return words


def _is_japanese(text: str) -> bool:
    characters = "".join(set(_HAN.findall(text)))
    if any(map(_is_only_chinese, characters)):
        return False
    # Japanese spelling, as in 東京大学, is neither all simplified nor all traditional.
    is_chinese = _fits(characters, "gb2312") or _fits(characters, "big5")
    return bool(_KANA.search(text)) or (not is_chinese and _fits(characters, "shift_jis"))


def _borrower(text: str, word: _Word) -> str | None:
    """Japanese or Korean, if the word touches that script and that language has its characters."""
    characters = text[word.start : word.end]
    around = text[max(word.start - 2, 0) : word.end + 1]
    if _KANA_BESIDE.search(around) and not any(map(_is_only_chinese, characters)):
        return "ja"
    return "ko" if _HANGUL_BESIDE.search(around) and _fits(characters, "euc_kr") else None


@lru_cache(maxsize=1 << 14)
def _is_only_chinese(char: str) -> bool:
    is_japanese = char in _NEWER_KANJI or _fits(char, "cp932")
    return not is_japanese and (_fits(char, "gb2312") or _fits(char, "big5hkscs"))


def _fits(text: str, character_set: str) -> bool:
    try:
        text.encode(character_set)
    except UnicodeEncodeError:
        return False
    return True


def _merged(words: list[_Word]) -> Iterator[_Word]:
    first = last = words[0]
    for word in words:
        if word.language != first.language:
            yield first._replace(end=last.end)
            first = word
        last = word
    yield first._replace(end=last.end)


def _border(text: str, left: _Word, right: _Word) -> int:
    """Punctuation stays with the words before it. A number joins the side that it belongs to."""
    if paused := _TO_LAST_PAUSE.match(text, left.end, right.start):
        return paused.end()
    if not _DIGIT.search(text, left.end, right.start):
        return right.start
    if left.language == "en" and left.end - left.start > 1 and _ATTACHED.match(text, left.end):
        return right.start  # part of a name: "GPT-4"
    if right.language != "en":
        return left.end  # the word that counts a number comes after it: "OpenAI 2024年"
    return right.start if left.end - left.start >= right.end - right.start else left.end


# A number, with the signs and unit that belong to it, and the marks that follow.
_NUMBER = re.compile(
    rf"((?:(?<![A-Za-z])[-$¥€£₩])?\d(?:(?<=\d) ?{any_of(_UNITS)}(?![A-Za-z])|[\W\d])*+)"
)


def _numbers_in(language: str, stretches: list[Stretch]) -> list[Stretch]:
    """The `all_*` modes take numbers out of English."""
    divided: list[Stretch] = []
    for stretch in stretches:
        parts = _NUMBER.split(stretch.text) if stretch.language == "en" else [stretch.text]
        for index, part in enumerate(parts):
            owner = language if index % 2 else stretch.language
            if divided and divided[-1].language == owner:
                divided[-1] = Stretch(owner, divided[-1].text + part)
            elif part:
                divided.append(Stretch(owner, part))
    return divided
