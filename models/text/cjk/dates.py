"""Finds dates in Chinese, Japanese and Korean text, whatever their order and marks."""

import re
from collections.abc import Callable

from stretto.models.text.rules import DAY, MONTH, Match, Rules, follows, precedes

_YEAR = r"(?:1\d|2[01])\d\d"
_RECENT = r"(?:19|20)\d\d"
_START = r"(?<!\d)(?<!\d[/.·・])(?<![$¥€£₩])"
_END = r"(?!\d|[/.]\d|%)"
_MARK = r"(?:[-/·・•]|\. ?)"

# The words for a year, a month and a day, of which the first or the last may be empty.
Writer = Callable[[str, str, str], str]


def add_rules(
    rules: Rules,
    write: Writer,
    *,
    before: str,
    after: str,
    counter: str,
    fraction: str,
    day_first: bool = False,
) -> None:
    """`before` and `after` are patterns for the words that show a date. Without them, 12/25 is
    still a date unless it fits `fraction`, and 2008.08 is unless a `counter` follows.
    """
    leads, trails = re.compile(rf"(?:{before})[^的の의\d]{{0,4}}\Z"), re.compile(rf" ?(?:{after})")
    counts, divides = re.compile(rf" ?(?:{counter})"), re.compile(fraction)

    def has_cue(match: Match) -> bool:
        return follows(leads, match) or precedes(trails, match)

    def in_order(year: str, first: str, second: str) -> str | None:
        swaps = int(first) > 12 or (day_first and int(second) <= 12)
        month, day = (second, first) if swaps else (first, second)
        return write(year, month, day) if int(month) <= 12 else None

    @rules.on(rf"{_START}({_YEAR}){_MARK}({MONTH}){_MARK}({DAY})(?!\.?\d)[日号號]?")
    def year_first(match: Match) -> str:
        return write(*match.groups())

    @rules.on(rf"{_START}(?<!\d-)({DAY})([-/.])({DAY})\2({_YEAR}){_END}")
    def year_last(match: Match) -> str | None:
        return in_order(match[4], match[1], match[3])

    @rules.on(rf"{_START}(\d\d?)/({DAY})/(\d\d?){_END}")
    def short_year(match: Match) -> str | None:
        first, middle, last = match.groups()
        if day_first and len(last) == 2 and 0 < int(first) <= 31:
            return in_order(last, first, middle)
        is_valid = len(first) == 2 and int(middle) <= 12 and 0 < int(last) <= 31
        return write(first, middle, last) if is_valid else None

    @rules.on(
        rf"{_START}(?<!\d-)(?:({_RECENT})([-/.·])({MONTH})|({MONTH})([-/.])({_RECENT}))"
        rf"(?!-\d{{1,2}}\b){_END}"
    )
    def year_and_month(match: Match) -> str | None:
        year, mark, month = match[1] or match[6], match[2] or match[5], match[3] or match[4]
        is_sure = mark == "/" and match[0] != "1/2000"
        is_likely = (
            len(month) == 2
            and not precedes(counts, match)
            and (mark != "." or match[1] or month < "1")
        )
        return write(year, month, "") if is_sure or is_likely or has_cue(match) else None

    @rules.on(rf"{_START}({DAY})(/|(?<=0\d)[-.](?=\d\d))({DAY}){_END}(?!-\d+-)")
    def month_and_day(match: Match) -> str | None:
        is_padded = "0" in (match[1][0], match[3][0]) and not precedes(counts, match)
        is_likely = match[2] == "/" and not divides.match(match.string, match.start())
        return (
            in_order("", match[1], match[3]) if is_padded or is_likely or has_cue(match) else None
        )
