"""Rewrites dates, times, money and units as plain numbers and words: `$5` becomes `5ドル`.

Japanese and Korean put these in the same order, so each supplies only a `Wording`. The digits
stay, because how a number is read depends on the counter that now follows it.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from stretto.models.text.cjk import dates, units
from stretto.models.text.rules import (
    BETWEEN_NUMBERS,
    GROUPED,
    NUMBER,
    SPACED_GROUPS,
    START,
    Match,
    Reader,
    Rules,
)
from stretto.models.text.sign_names import NAMES
from stretto.models.text.tables import any_of

_NUMBER = START + NUMBER
_TELEPHONE = (
    rf"{START}(?:\+\d{{1,3}}[ -]?)?(?:\(\d{{2,4}}\)[ -]?"
    rf"|(?<!\d-)\d{{2,4}}[ .-])\d{{3,4}}[ .-]\d{{4}}(?![-.]?\d)"
)
# Without a cue, these are fractions and not days.
_FRACTION = (
    r"(?:1/(?:[2-9]|1[06]|[23]0)|2/[35]|3/(?:[458]|10)|4/5|5/[68]|7/(?:8|10)|9/10|1[3-9]/|[23]\d/)"
    r"(?!(?<!/)\d)"
)


@dataclass(frozen=True)
class Wording:
    """One language's words. A `{}` stands for a number."""

    language: str
    space: str
    date: tuple[str, str, str]
    time: tuple[str, str, str]
    weekdays: str
    weekday_suffix: str
    before_date: str  # patterns for the words that make 3/4 a day rather than a fraction
    after_date: str
    after_fraction: str  # and for those that make 5/12 a fraction
    halves_of_day: tuple[str, str]
    after_thousands: tuple[str, ...]  # what makes 1000-2000 a range rather than a telephone number
    before_minus: str  # the characters after which a hyphen is a minus sign
    myriads: str
    point: str
    fraction: str
    versus: str
    through: str
    minus: str
    cents: str
    per: str
    power: str
    percent: str
    sizes: dict[str, str]  # units that only this language reads
    operators: dict[str, str]

    @cached_property
    def currencies(self) -> dict[str, str]:
        return units.CURRENCIES[self.language]

    @cached_property
    def measures(self) -> dict[str, str]:
        return units.UNITS[self.language] | self.sizes | {"%": self.percent}

    @cached_property
    def signs(self) -> dict[str, str]:
        """The names of the signs that the rules leave."""
        return NAMES[self.language] | self.currencies

    @cached_property
    def rules(self) -> Rules:
        amount = rf"(?:\d++(?:\.\d++)?+[{self.myriads}]*+)++"
        weekday = rf"\([{self.weekdays}]\)"
        readings: list[tuple[str, Reader | str]] = [
            (r"(?<![\w.)])(?=\.\d)", "0"),
            (f"{GROUPED}|{SPACED_GROUPS}", lambda match: re.sub("[, ]", "", match[0])),
            (rf"{START}(\d\d?(?::[0-5]\d){{0,2}}) ?{units.MERIDIEM}", self._half_of_day),
            (rf"(?<=\d{self.date[2]})\.? ?{weekday}", self._weekday),
            (r"(?<!\d)(?<!\d:)([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d)", self._time),
            (r"(?<=\d):(?=\d)", self._spaced(self.versus)),
            (_TELEPHONE, self._telephone),
            (rf"{START}\d++(?:-\d++)++(?=(.?))", self._hyphenated),
            (rf"{START}\d++(?:\.\d++){{2,}}+", self._version),
            (rf"(?<![\d/])({_NUMBER})/(\d++)(?![/.]\d)", rf"\2{self.fraction}{self.space}\1"),
            (rf"({units.CURRENCY}) ?({amount})", self._money),
            (rf"(?<=[\d{self.myriads}]) ?({units.CURRENCY})", lambda m: self.currencies[m[1]]),
            (r"(?<=\d)° ?(\d\d?)'(?: ?([\d.]{1,6})\")?", self._minutes_and_seconds),
            (rf"(\d[^\s\d~]{{0,5}}|{self.weekday_suffix}) ?~ ?(?=-?\d)", rf"\1{self.through} "),
            (rf"(?<![^ (~,、。={self.before_minus}])-(?=\d)", self.minus + self.space),
            (rf"({_NUMBER}[{self.myriads}]*+) ?({any_of(self.measures)})(?![A-Za-z])", self._unit),
            (rf"(?<![A-Za-z/])/({units.DIVISOR})", self._divisor),
            (r"\^(\d++)", lambda match: self.power.format(match[1])),
            (r"(?<=\d) ?[x*] ?(?=\d)", "×"),
            (r"(?<=\d) - (?=\d++ ?=)", "−"),
            (
                rf"(?<=\d) ?({any_of(self.operators)}) ?(?=\d)",
                lambda match: self._spaced(self.operators[match[1]]),
            ),
            (BETWEEN_NUMBERS, f",{self.space}"),
        ]
        rules = Rules(needs=r"[\d/]")
        dates.add_rules(
            rules,
            self._date,
            before=self.before_date,
            after=f"{weekday}|{self.after_date}",
            counter=f"[A-Za-z{''.join(self.after_thousands)}]",
            fraction=(
                rf"{_FRACTION}|(?:(?<=[の約])|(?<=[의중약] ))\d/(?:\d|10)(?!\d)"
                rf"|[\d/]++ ?(?:{self.after_fraction}|[-+×÷=])"
            ),
        )
        for pattern, reading in readings:
            rules.replace(pattern, reading)
        return rules

    def _spaced(self, word: str) -> str:
        return self.space + word + self.space

    def _date(self, *numbers: str) -> str:
        parts = zip(numbers, self.date, strict=True)
        return self.space.join(f"{int(number)}{word}" for number, word in parts if number)

    def _half_of_day(self, match: Match) -> str:
        half = self.halves_of_day[match["half"] in "Pp"]
        return half + self.space + match[1] + ":00" * (":" not in match[1])

    def _minutes_and_seconds(self, match: Match) -> str:
        parts = zip(match.groups(), self.time[1:], strict=True)
        return "°" + "".join(f"{self.space}{number}{word}" for number, word in parts if number)

    def _divisor(self, match: Match) -> str:
        return self.per.format(units.divisor(match[1], self.language))

    def _weekday(self, match: Match) -> str:
        return self.space + match[0][-2] + self.weekday_suffix

    def _time(self, match: Match) -> str:
        hour, *rest = zip(map(int, match.groups("0")), self.time, strict=True)
        said = [hour, *(part for part in rest if part[0])]
        return self.space.join(f"{number}{word}" for number, word in said)

    def _telephone(self, match: Match) -> str:
        groups = (units.code(group, self.language) for group in re.findall(r"\d+", match[0]))
        return "+" * match[0].startswith("+") + f",{self.space}".join(groups)

    def _hyphenated(self, match: Match) -> str:
        """A telephone number or postcode, a range before its counter, or else left alone."""
        first, second, *more = parts = match[0].split("-")
        is_code = len(parts[-1]) == 4 and len(match[0]) >= 8
        if is_code and (more or match[1] not in self.after_thousands):
            return self._telephone(match)
        rises = (len(first), first) < (len(second), second)
        is_counted = match[1].isalpha() or match[1] in self.measures
        return f"{first}~{second}" if rises and is_counted and not more else match[0]

    def _version(self, match: Match) -> str:
        return match[0].replace(".", self._spaced(self.point))

    def _money(self, match: Match) -> str:
        sign, amount = match.groups()
        if sign in ("$", "€") and (price := re.fullmatch(r"(\d+)\.(\d\d)", amount)):
            whole, cents = price[1], int(price[2])
            said = [whole + self.currencies[sign]] if whole != "0" or not cents else []
            return self.space.join([*said, f"{cents}{self.cents}"] if cents else said)
        return amount + self.currencies[sign]

    def _unit(self, match: Match) -> str:
        word = self.measures[match[2]]
        return word.format(match[1]) if "{}" in word else match[1] + self.space + word
