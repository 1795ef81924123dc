"""Rewrites what only Chinese, Japanese and Korean print has: ruby, and Roman numerals as words."""

import re
import unicodedata

from stretto.models.text.en.numbers import from_roman
from stretto.models.text.plain import CJK, HAN, HANGUL

_KANA = "[ぁ-ゖァ-ヶー・]"
_TO_KATAKANA = {code: code + 0x60 for code in range(ord("ぁ"), ord("ゖ") + 1)}
_RUBY_BRACKET = re.compile(r"<rp>[^<>]*+</rp>|</?rb>")
_HTML_RUBY = re.compile(r"(?:<ruby\b[^<>]*+>|(?<=</rt>))([^<>]*+)<rt\b[^<>]*+>([^<>]*+)</rt>")
_NOVEL_RUBY = re.compile(
    rf"[|｜]([^|｜《》\n]{{1,30}}+)《([^《》\n]{{1,40}}+)》|(?<![{HAN}])([{HAN}]++)《({_KANA}++)》"
)
_READING = re.compile(rf"(?!・)(?:{_KANA}| )+")
_BRACKETED_KANA = re.compile(
    rf"(?<![{HAN}])(?P<kanji>[{HAN}]++)(?P<ending>[ぁ-ゖ]{{0,3}})[(（]"
    r"(?P<kana>[ぁ-ゖー ・　]++)[)）]"
)
_ASIDE = re.compile(
    "(?:です|ます|でした|ました|ません|ください|だけ|など|かも|らしい|たぶん|おそらく|すべて"
    "|もちろん|ただし|あれば|ちょっと|ほとんど|つまり|なし|あり|とか|けど)$|を"
)
_MOST_KANA_FOR_KANJI = 5

_ROMAN_SIGN = re.compile(f"(?:(?<=[{CJK}])|(?<=[{CJK}] ))[Ⅰ-Ⅻⅰ-ⅻ]|[Ⅰ-Ⅻⅰ-ⅻ](?= ?[{CJK}])")
_ROMAN = "(?:X?(?:IX|IV|VI{0,3}|I{1,3}))"
_ROMAN_LETTERS = re.compile(
    rf"(?<=[第제]){_ROMAN}(?![A-Za-z])"
    rf"|(?<![A-Za-z])(?!V(?!I)){_ROMAN}(?=[期型级級类類章度世部相기형급])"
)
_HANGUL = re.compile(f"[{HANGUL}]")
# A circle is typed for the zero of a year: 二○二四年.
_CIRCLE_AS_ZERO = re.compile("(?<=[一二三四五六七八九])[○◯]{1,3}(?=[一二三四五六七八九年])")


def rewrite(text: str) -> str:
    text = _HTML_RUBY.sub(_ruby, _RUBY_BRACKET.sub("", text))
    text = _BRACKETED_KANA.sub(_without_furigana, _NOVEL_RUBY.sub(_ruby, text))
    text = _ROMAN_LETTERS.sub(_numeral, _ROMAN_SIGN.sub(_numeral, text))
    return _CIRCLE_AS_ZERO.sub(lambda match: "〇" * len(match[0]), text)


def _ruby(match: re.Match[str]) -> str:
    """The author's reading, in katakana so that no part of it is taken for a particle."""
    base, reading = (group for group in match.groups() if group is not None)
    return reading.translate(_TO_KATAKANA) if _READING.fullmatch(reading) else base


def _without_furigana(match: re.Match[str]) -> str:
    """The kanji stay, since brackets do not show how many of them the reading covers."""
    kanji, ending, kana = match.groups()
    fits = len(kana) <= _MOST_KANA_FOR_KANJI * len(kanji) + len(ending) and kana.endswith(ending)
    return kanji + ending if fits and not _ASIDE.search(kana) else match[0]


def _numeral(match: re.Match[str]) -> str:
    """Han numerals, because a 2 before 类 would be read as a count. Korean gets digits."""
    value = int(from_roman(unicodedata.normalize("NFKC", match[0]).upper()))
    if _HANGUL.search(match.string, max(match.start() - 2, 0), match.end() + 2):
        return str(value)
    return "十" * (value // 10) + " 一二三四五六七八九"[value % 10].strip()
