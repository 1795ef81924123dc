"""Divides cleaned text into stretches of one language, going by its scripts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from stretto.models.text import han
from stretto.models.text.cjk import units
from stretto.models.text.clean import URL
from stretto.models.text.plain import CJK, HAN, HANGUL, KANA
from stretto.models.text.sign_names import NAMES, SIGNS, any_sign

# These letters are part of a number, and are said in its language: 25kg is 二十五千克.
_AFTER_NUMBER = (
    r"(?:(?<=\d)|(?<=\d[万萬亿億만억]))(?: ?"
    rf"(?:{units.UNIT}(?:/{units.DIVISOR}){{0,2}}|{units.CURRENCY})"
    r"(?![A-Za-z])| ?[AaPp](?:\.[Mm]\.?|[Mm])(?![A-Za-z])| ?[xX](?= ?\d))"
)
_OTHER_LETTER = rf"[^\W\d_{CJK}]"
_UNNAMED_SIGN = any_sign(SIGNS - {*NAMES["zh"], *units.CURRENCIES["zh"]})  # English has every name
# English alone names the signs before an address's @.
_ADDRESS = (
    r"(?<![A-Za-z\d._+-])[A-Za-z\d]++[._+-][A-Za-z\d._+-]*+@[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)++"
)
_WORD = re.compile(
    rf"{_AFTER_NUMBER}|(?<=[\d{CJK}])/{units.DIVISOR}|{units.CURRENCY}(?= ?[$¥]?\d)"
    rf"|[Α-ω](?!{_OTHER_LETTER})"  # a lone Greek letter is a symbol
    rf"|(?P<han>[{HAN}]++)|(?P<ja>[{KANA}]++)|(?P<ko>[{HANGUL}]++)|"
    rf"(?P<en>{URL}|{_ADDRESS}|{_OTHER_LETTER}++|{_UNNAMED_SIGN})"
)
# Up to the last pause between two words. A mark directly before a digit may be part of a number.
_TO_LAST_PAUSE = re.compile(r".*(?:[。、!?;…—\n)]|(?<!\d)[,:]|[,:.](?!\d))[\s\"'」』》】\]]*", re.S)
# Inside a CJK sentence, a lone size such as 24GB is said by its letters, as in GPT-SoVITS.
_SIZE = re.compile(r"\A( ?(?:[\d.]++)?) ?([KMGT])B(?=\W*+\Z)")
_HAS_ADDRESS = re.compile(_ADDRESS)
_ATTACHED = re.compile(r"[-/_]?\d")
# MP3, GPT-4 and B2B are said in English.
_SHORT_NAME = re.compile(r"[A-Za-z]{2}[-/_]?\d(?!\.?\d)|\b[A-Z]2[A-Z]\b")
# Letters that are said by their names: a number plate, a model, a variable.
_LETTERS = re.compile(r"(?:[^A-Za-z]++|[A-Z]{1,4}+(?![A-Za-z])|[a-z](?![A-Za-z]))++")
_CODE = re.compile(
    r"\A([-·• ]?)(?!\d00(?!\d)|\d000(?!\d))(\d{3,}+)(?![.,]\d|%| ?[年元块円人个件台년원명개])"
)
_NUMBER_PLATE = re.compile(
    r"[京津沪渝冀豫云辽黑湘皖鲁新苏浙赣鄂桂甘晋蒙陕吉闽贵粤粵青藏川宁琼][A-Z][ ·•]?[A-Z0-9]{5,6}"
    r"(?![A-Za-z\d])"
)
_DIGIT = re.compile(r"\d")
_CJK = re.compile(f"[{CJK}]")
_LONGEST_BORROWED = 3  # Han characters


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
    usual = "en" if only_english else han.language(text, mode)
    if usual in ("zh", "yue"):
        text = han.with_no_as_chinese(text)
        text = _NUMBER_PLATE.sub(lambda plate: _digit_by_digit(plate[0], usual), text)
    words = [] if only_english else _words(text, usual, detects=mode.startswith("auto"))
    if not words:
        return [Stretch("en" if mode.startswith("auto") else named, text)]
    words = list(_merged(words))
    cuts = [0, *(_border(text, *pair) for pair in pairwise(words)), len(text)]
    stretches = [
        Stretch(word.language, text[start:end])
        for word, (start, end) in zip(words, pairwise(cuts), strict=True)
    ]
    if named != mode:
        stretches = _numbers_in(named, stretches)
    else:
        stretches = _around_letters(stretches, usual)
    if len(stretches) > 1:
        stretches = [each._replace(text=_SIZE.sub(r"\1 \2 B", each.text)) for each in stretches]
    return _with_codes(stretches)


def _digit_by_digit(text: str, language: str) -> str:
    return _DIGIT.sub(lambda digit: units.code(digit[0], language), text)


def _words(text: str, usual: str, *, detects: bool) -> list[_Word]:
    words = [_Word(m.lastgroup, *m.span()) for m in _WORD.finditer(text) if m.lastgroup]
    sizes = Counter[str]()
    for word in words:
        sizes[word.language] += word.end - word.start
    few_kana = 0 < 3 * sizes["ja"] < sizes["han"]
    for index, word in enumerate(words):
        if word.language == "han":
            # Among a few kana in Chinese, a long run of Han is Chinese even where it touches them.
            is_long = word.end - word.start > _LONGEST_BORROWED
            may_borrow = detects and not (is_long and few_kana)
            borrower = han.borrower(text, word.start, word.end) if may_borrow else None
            words[index] = word._replace(language=borrower or usual)
    return words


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
        return right.start  # part of a name: "iPhone15"
    if right.language != "en":
        return left.end  # the word that counts a number comes after it: "OpenAI 2024年"
    english = text[right.start : right.end]
    is_phrase = " " in english or (left.language == "zh" and _SIZE.match(english))
    is_longer = len(english) > left.end - left.start
    return left.end if is_phrase and is_longer else right.start


# A number or an operator, with the signs and unit that belong to it, and the marks that follow.
_NUMBER = re.compile(
    rf"((?:(?:(?<![A-Za-z])(?:-|{units.CURRENCY}))?\d|[<>=≤≥≠≈×÷−±√^]|(?<!\+)\+(?= ?\w))"
    rf"(?:{_AFTER_NUMBER}|(?!{_UNNAMED_SIGN})[\W\d])*+)"
)


def _around_letters(stretches: list[Stretch], usual: str) -> list[Stretch]:
    """Numbers among mere letters are in the language around them: 3LDKの, 京A12345."""
    divided = []
    for index, stretch in enumerate(stretches):
        neighbour = stretches[index - 1 if index else 1].language if len(stretches) > 1 else usual
        is_name = _SHORT_NAME.search(stretch.text) or (index and _SIZE.match(stretch.text))
        is_letters = stretch.language == "en" and _LETTERS.fullmatch(stretch.text) and not is_name
        divided += _numbers_in(neighbour, [stretch]) if is_letters else [stretch]
    return _joined(divided)


def _with_codes(stretches: list[Stretch]) -> list[Stretch]:
    """Digits that go on from a letter are said one by one. Their own language cannot see it."""
    for index, (left, right) in enumerate(pairwise(stretches), start=1):
        ends_in_capital = left.language == "en" and left.text.rstrip("-·•")[-1:].isupper()
        if ends_in_capital and (code := _CODE.match(right.text)):
            said = units.code(code[2], right.language) + right.text[code.end() :]
            stretches[index] = right._replace(text=said)
    return stretches


def _numbers_in(language: str, stretches: list[Stretch]) -> list[Stretch]:
    """Takes the numbers out of English, as the `all_*` modes always do."""
    return _joined(
        Stretch(language if index % 2 else stretch.language, part)
        for stretch in stretches
        for index, part in enumerate(
            _NUMBER.split(stretch.text)
            if stretch.language == "en" and not _HAS_ADDRESS.search(stretch.text)
            else [stretch.text]
        )
    )


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    groups = groupby((each for each in stretches if each.text), key=lambda each: each.language)
    return [Stretch(language, "".join(each.text for each in group)) for language, group in groups]
