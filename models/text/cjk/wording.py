"""Rewrites dates, times, money and units as plain numbers and words: `$5` becomes `5ドル`.

Japanese and Korean put these in the same order, so each supplies only a `Wording`. The digits
stay, because how a number is read depends on the counter that now follows it.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from stretto.models.text.rules import DAY, GROUPED, MONTH, NUMBER, START, Match, Reader, Rules
from stretto.models.text.tables import any_of

_NUMBER = START + NUMBER
_MONTH, _DAY = f"({MONTH})", rf"({DAY})(?!\d)"


@dataclass(frozen=True)
class Wording:
    """One language's words. A `{}` stands for a number."""

    space: str
    date: tuple[str, str, str]
    time: tuple[str, str, str]
    weekdays: str
    weekday_suffix: str
    after_date: str  # a pattern for the words that make 6/9 a day rather than a fraction
    after_thousands: tuple[str, ...]  # what makes 1000-2000 a range rather than a telephone number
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

    @cached_property
    def rules(self) -> Rules:
        amount = rf"(?:\d++(?:\.\d++)?+[{self.myriads}]*+)++"
        weekday = rf"\([{self.weekdays}]\)"
        readings: list[tuple[str, Reader | str]] = [
            (GROUPED, lambda m: m[0].replace(",", "")),
            (rf"{START}([12]\d{{3}})(?:[-/]|\. ?){_MONTH}(?:[-/]|\. ?){_DAY}", self._date),
            (rf"(?<![\d/])(){_MONTH}/{_DAY}(?= ?(?:{weekday}|{self.after_date}))", self._date),
            (rf"(?<=\d{self.date[2]})\.? ?{weekday}", self._weekday),
            (r"(?<!\d)(?<!\d:)([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d)", self._time),
            (r"(?<=\d):(?=\d)", self._spaced(self.versus)),
            (rf"{START}\d++(?:-\d++)++(?=(.?))", self._hyphenated),
            (rf"{START}\d++(?:\.\d++){{2,}}+", self._version),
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
        rules = Rules()
        for pattern, reading in readings:
            rules.replace(pattern, reading)
        return rules

    def _spaced(self, word: str) -> str:
        return self.space + word + self.space

    def _date(self, match: Match) -> str:
        parts = zip(match.groups(), self.date, strict=True)
        return self.space.join(f"{int(number)}{word}" for number, word in parts if number)

    def _weekday(self, match: Match) -> str:
        return self.space + match[0][-2] + self.weekday_suffix

    def _time(self, match: Match) -> str:
        hour, *rest = zip(map(int, match.groups("0")), self.time, strict=True)
        said = [hour, *(part for part in rest if part[0])]
        return self.space.join(f"{number}{word}" for number, word in said)

    def _hyphenated(self, match: Match) -> str:
        """A telephone number or postcode, a range before its counter, or else left alone."""
        first, second, *more = parts = match[0].split("-")
        is_code = len(parts[-1]) == 4 and len(match[0]) >= 8
        if is_code and (more or match[1] not in self.after_thousands):
            said = ("".join(self.digits[int(digit)] for digit in part) for part in parts)
            return f",{self.space}".join(said)
        rises = (len(first), first) < (len(second), second)
        is_counted = match[1].isalpha() or match[1] in self.units
        return f"{first}~{second}" if rises and is_counted and not more else match[0]

    def _version(self, match: Match) -> str:
        return match[0].replace(".", self._spaced(self.point))

    def _money(self, match: Match) -> str:
        sign, amount = match.groups()
        if sign in "$€" and (price := re.fullmatch(r"(\d+)\.(\d\d)", amount)):
            whole, cents = price[1], int(price[2])
            said = [whole + self.currencies[sign]] if whole != "0" or not cents else []
            return self.space.join([*said, f"{cents}{self.cents}"] if cents else said)
        return amount + self.currencies[sign]

    def _unit(self, match: Match) -> str:
        word = self.units[match[2]]
        return word.format(match[1]) if "{}" in word else match[1] + self.space + word
