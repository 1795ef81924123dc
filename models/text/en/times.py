"""Reads times of day and durations."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.en.abbreviations import full_stop
from stretto.models.text.en.dates import CLOCK, END, START
from stretto.models.text.rules import Match, Rules, follows, near, precedes

RULES = Rules(spaced=True, needs=r"\d")

_MERIDIEM = r"(?P<half>[AaPp])(?:\. ?[Mm]\b(?P<dot>\.)?|[Mm]\b)"
_ZONE = r"(?i:[ecmp]\.?[sd]\.?t|g\.?m\.?t|u\.?t\.?c|c\.?e\.?t|b\.?s\.?t|i\.?s\.?t)\b"
_BEFORE_TIME = re.compile(r"(?i)(?:\b(?:at|by|until|since|from|to|before|is|now)|\d|[a-z],) \Z")
_BEFORE_DURATION = re.compile(r"(?i)\b(?:in|for|of|took|lasted|lasts|duration:?|elapsed:?) \Z")
_AFTER_TIME = re.compile(rf"Z\b| ?{_ZONE}| ?(?:[A-Z] ){{2}}[A-Z]|[-+]\d\d:?\d\d")
_RATIO = re.compile(r"\b(?:ratio|scale|odds|dilution)\b")
_BEFORE_VERSE = re.compile(
    r"\b(?:Genesis|Exodus|Psalms?|Proverbs|Isaiah|Matthew|Mark|Luke|John|Acts|Romans|Revelation) \Z"
)


@RULES.on(rf"(?:(?<=:\d\d)|(?<=[\d ][AaPp][Mm])|(?<=\.[Mm]\.)) ?({_ZONE})")
def _zone(match: Match) -> str:
    return " ".join(match[1].upper().replace(".", ""))


RULES.replace(
    rf"(?:(?<=:\d\d)|(?<=[\d ][AaPp][Mm])|(?<=\.[Mm]\.)) ?[-–] ?"
    rf"(?={CLOCK}|\d\d?(?:\.\d\d)? ?[AaPp]\.?[Mm]\b)",
    "to",
)
RULES.replace(r"(?<=\d)[-–](?=\d\d?(?::\d\d)? ?[AaPp]\.?[Mm]\b)", "to")


@RULES.on(
    rf"{START}(?P<hour>[01]?\d|2[0-3])(?:[:.](?P<minute>[0-5]\d)"
    rf"(?::(?P<second>[0-5]\d))?)? ?{_MERIDIEM}"
)
def _twelve_hour_time(match: Match) -> str:
    clock = _clock(int(match["hour"]), int(match["minute"] or 0))
    half = match["half"].upper() + (".M" if match["dot"] else " M")
    return f"{clock} {half}{_seconds(match['second'])}{full_stop(match)}"


@RULES.on(rf"{START}(\d\d?):([0-5]\d):([0-5]\d(?:\.\d++)?)(?:(?=Z\b)|{END})")
def _time_with_seconds(match: Match) -> str:
    """A time of day if its context or its roundness says so, and otherwise a duration."""
    hour, minute, second = int(match[1]), int(match[2]), float(match[3])
    is_time = follows(_BEFORE_TIME, match) or precedes(_AFTER_TIME, match) or not (minute or second)
    if hour < 24 and is_time and not follows(_BEFORE_DURATION, match):
        return _time_of_day(hour, minute) + _seconds(match[3])
    return _duration(*match.groups())


@RULES.on(rf"{START}(\d\d?):([0-5]\d)(?:{END}|(?= ?(?:h|hrs)\b))(?: ?(?:o'clock|h|hrs)\b)?")
def _time(match: Match) -> str:
    hour, minute = int(match[1]), int(match[2])
    if follows(_BEFORE_VERSE, match):
        return f"{match[1]}, {match[2]}"
    if near(_RATIO, match):
        return f"{hour} to {minute}"
    if hour > 24:
        return f"{hour} to {minute}" if hour + minute == 100 else _duration("0", *match.groups())
    return _time_of_day(hour % 24, minute)


@RULES.on(
    rf"{START}(?:(\d\d?)h ?([0-5]?\d)m(?:in)?(?: ?([0-5]?\d)s)?|(\d\d?)m(?:in)? ?([0-5]?\d)s)\b"
)
def _written_duration(match: Match) -> str:
    return _duration(match[1] or "0", match[2] or match[4], match[3] or match[5] or "0")


def _time_of_day(hour: int, minute: int) -> str:
    if 1 <= hour <= 12:  # which half of the day is not known
        return _clock(hour, minute) + ("" if minute else " o'clock")
    return f"{_clock(hour, minute)} {'P' if hour else 'A'}.M"


def _clock(hour: int, minute: int) -> str:
    spoken_hour = numbers.cardinal(str(hour % 12 or 12))
    return f"{spoken_hour} {numbers.pair(minute)}" if minute else spoken_hour


def _seconds(written: str | None) -> str:
    return f" and {_duration('0', '0', written)}" if written and float(written) else ""


def _duration(*amounts: str) -> str:
    parts = zip(amounts, ("hour", "minute", "second"), strict=True)
    said = [f"{numbers.decimal(n)} {unit}{'s' * (float(n) != 1)}" for n, unit in parts if float(n)]
    return " ".join(said) or "zero seconds"
