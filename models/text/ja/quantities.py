"""Rewrites dates, times, money and units as plain numbers and words: `$5` becomes `5ドル`.

Japanese and Korean put these in the same order, so each supplies only a `Wording`. The digits
stay, because how a number is read depends on the counter that now follows it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from stretto.models.text.tables import any_of

NUMBER_START = r"(?<!\d)(?<!\d\.)"
_NUMBER = rf"{NUMBER_START}\d++(?:\.\d++)?+"
_MONTH = r"(1[0-2]|0?[1-9])"
_DAY = r"(3[01]|[12]\d|0?[1-9])(?!\d)"

_Rule = tuple[str, str | Callable[[re.Match[str]], str]]


@dataclass(frozen=True)
class Wording:
    """One language's words. A `{}` stands for a number."""

    space: str
    date: tuple[str, str, str]
    time: tuple[str, str, str]
    after_date: str  # a pattern for what makes 6/9 a day rather than a fraction
    before_minus: str  # the characters after which a hyphen is a minus sign
    myriads: str
    digits: list[str]
    point: str
    fraction: str
    versus: str
    through: str
    minus: str
    cents: str
    currencies: dict[str, str]
    units: dict[str, str]
    operators: dict[str, str]

    def spell_out(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text

    @cached_property
    def _rules(self) -> list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]]:
        amount = rf"(?:\d++(?:\.\d++)?+[{self.myriads}]*+)++"
        rules: list[_Rule] = [
            (r"(?<!\d)(?<!\d[.,])[1-9]\d{0,2}(?:,\d{3}(?!\d))++", lambda m: m[0].replace(",", "")),
            (rf"{NUMBER_START}([12]\d{{3}})(?:[-/]|\. ?){_MONTH}(?:[-/]|\. ?){_DAY}", self._date),
            (rf"(?<![\d/])(){_MONTH}/{_DAY}(?= ?(?:{self.after_date}))", self._date),
            (r"(?<!\d)(?<!\d:)([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d)", self._time),
            (r"(?<=\d):(?=\d)", self._spaced(self.versus)),
            (rf"{NUMBER_START}\d++(?:-\d++)++(?=(.?))", self._hyphenated),
            (rf"{NUMBER_START}\d++(?:\.\d++){{2,}}+", self._version),
            (rf"(?<![\d/])({_NUMBER})/(\d++)(?![/.]\d)", rf"\2{self.fraction}{self.space}\1"),
            (rf"({any_of(self.currencies)}) ?({amount})", self._money),
            (r"(\d[^\s\d~]{0,5}) ?~ ?(?=-?\d)", rf"\1{self.through} "),
            (rf"(?<![^ (~,、。={self.before_minus}])-(?=\d)", self.minus + self.space),
            (rf"({_NUMBER}[{self.myriads}]*+) ?({any_of(self.units)})(?![A-Za-z])", self._unit),
            (r"(?<=\d) ?[x*] ?(?=\d)", "×"),
            (r"(?<=\d) - (?=\d++ ?=)", "−"),
            (
                rf"(?<=\d) ?({any_of(self.operators)}) ?(?=\d)",
                lambda match: self._spaced(self.operators[match[1]]),
            ),
        ]
        return [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def _spaced(self, word: str) -> str:
        return self.space + word + self.space

    def _date(self, match: re.Match[str]) -> str:
        parts = zip(match.groups(), self.date, strict=True)
        return self.space.join(f"{int(number)}{word}" for number, word in parts if number)

    def _time(self, match: re.Match[str]) -> str:
        hour, *rest = zip(map(int, match.groups("0")), self.time, strict=True)
        said = [hour, *(part for part in rest if part[0])]
        return self.space.join(f"{number}{word}" for number, word in said)

    def _hyphenated(self, match: re.Match[str]) -> str:
        """A telephone number or postcode, a range before its counter, or else left alone."""
        first, second, *more = parts = match[0].split("-")
        rises = (len(first), first) < (len(second), second)
        is_counted = match[1] in self.units or (match[1].isalpha() and match[1] not in "でにのはを")
        if not more and first[0] != "0" and rises and is_counted and len(second) - len(first) < 2:
            is_round = len(second) < 4 or len(first) == 4 or second.endswith("0")
            if is_round:
                return f"{first}~{second}"
        if len(parts[-1]) < 3 or len(match[0]) < 8:
            return match[0]
        return f",{self.space}".join("".join(self.digits[int(d)] for d in part) for part in parts)

    def _version(self, match: re.Match[str]) -> str:
        return match[0].replace(".", self._spaced(self.point))

    def _money(self, match: re.Match[str]) -> str:
        sign, amount = match.groups()
        if sign in "$€" and (price := re.fullmatch(r"(\d+)\.(\d\d)", amount)):
            whole, cents = price[1], int(price[2])
            said = [whole + self.currencies[sign]] if whole != "0" or not cents else []
            return self.space.join([*said, f"{cents}{self.cents}"] if cents else said)
        return amount + self.currencies[sign]

    def _unit(self, match: re.Match[str]) -> str:
        word = self.units[match[2]]
        return word.format(match[1]) if "{}" in word else match[1] + self.space + word
