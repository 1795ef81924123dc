"""Reads dates, times, decades and other plural numbers."""

from stretto.models.text.en import numbers
from stretto.models.text.en.abbreviations import MONTHS, SHORT_DAYS, SHORT_MONTHS, full_stop
from stretto.models.text.rules import DAY, MONTH, Match, Rules
from stretto.models.text.tables import any_of

RULES = Rules(spaced=True)

_MONTH = rf"(?P<month>{any_of(MONTHS)}\b|{any_of(SHORT_MONTHS)}\b\.?)"
_TH = r"(?:st|nd|rd|th)?"
_START = r"(?<![\w$£€])(?<!\d[-/.,:])"
_END = r"(?![\w%]|[/.,:]\d)"
_MERIDIEM = r"(?P<half>[AaPp])(?:\. ?[Mm]\b(?P<dot>\.)?|[Mm]\b)"
_CLOCK = r"\d\d?:\d\d"


def _date(month: int, day: int, year: str) -> str | None:
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    spoken_year = numbers.year(year) if len(year) == 4 else numbers.pair(int(year))
    return f"{MONTHS[month - 1]} {numbers.ordinal(str(day))}, {spoken_year}"


def _month_name(match: Match) -> str:
    return SHORT_MONTHS.get(match["month"].rstrip("."), match["month"])


@RULES.on(
    rf"\b(?<![Tt]he )({any_of(SHORT_DAYS)})\.?(?=,? (?:(?:{DAY}{_TH} (?:of )?)?{_MONTH}"
    r"|\d\d?/\d\d?/\d\d|[12]\d{3}-\d\d-\d\d))"
)
def _weekday(match: Match) -> str:
    """Only before a date, because Sat, Sun and Wed are words too."""
    return SHORT_DAYS[match[1]]


_ANY_MONTH = rf"{any_of([*MONTHS, *SHORT_MONTHS])}\b\.?"
_NAMED_DAY = rf"(?:{_ANY_MONTH} {DAY}{_TH}\b|{DAY}{_TH} {_ANY_MONTH})"
RULES.replace(rf"\b({_NAMED_DAY}(?:,? \d{{4}})?) ?[-–] ?(?={_NAMED_DAY})", r"\1 to")


@RULES.on(rf"{_START}([12]\d{{3}})([-/])(\d\d?)\2(\d\d?)(?:T(?={_CLOCK})|(?!-\d){_END})")
def _year_first(match: Match) -> str | None:
    return _date(int(match[3]), int(match[4]), match[1])


@RULES.on(rf"{_START}(\d\d?)([-/.])(\d\d?)\2([12]\d{{3}}|(?<=/)\d\d)(?!-\d){_END}")
def _year_last(match: Match) -> str | None:
    """The month comes first, unless it cannot or the date has dots, as in Europe."""
    first, second = int(match[1]), int(match[3])
    if first > 12 or (match[2] == "." and second <= 12):
        first, second = second, first
    return _date(first, second, match[4])


@RULES.on(
    rf"\b(?:(?P<sure>[Dd]ue|[MTWFS][a-z]+day,?)|(?i:on|by|until|since|before|after|through)) "
    rf"(?P<month>{MONTH})/(?P<day>{DAY}){_END}(?! of\b|[\"-])"
)
def _without_year(match: Match) -> str | None:
    """Only after a word that leads to a date. After "by" or "on", 3/4 is still a fraction."""
    month, day = int(match["month"]), int(match["day"])
    if not match["sure"] and month < day and match["day"] in ("2", "3", "4", "8"):
        return None
    return f"{match[0].split()[0]} {MONTHS[month - 1]} {numbers.ordinal(str(day))}"


@RULES.on(rf"(?<!\w)(?P<the>[Tt]he )?{_START}(?P<day>{DAY}){_TH} (?:of )?{_MONTH}(?! {DAY}\b)")
def _day_then_month(match: Match) -> str:
    stop = full_stop(match) if match[0].endswith(".") else ""
    return f"{match['the'] or 'the '}{numbers.ordinal(match['day'])} of {_month_name(match)}{stop}"


@RULES.on(rf"\b{_MONTH} (?P<day>{DAY}){_TH}(?: ?[-–] ?(?P<last>{DAY}){_TH})?{_END}")
def _month_then_day(match: Match) -> str:
    days = (numbers.ordinal(day) for day in match.group("day", "last") if day)
    return f"{_month_name(match)} {' to '.join(days)}"


@RULES.on(rf"\b{_MONTH}(?= [12]\d{{3}}\b)")
def _month_then_year(match: Match) -> str:
    return _month_name(match)


RULES.replace(
    rf"(?:(?<=:\d\d)|(?<=[\d ][AaPp][Mm])|(?<=\.[Mm]\.)) ?[-–] ?"
    rf"(?={_CLOCK}|\d\d? ?[AaPp]\.?[Mm]\b)",
    "to",
)
RULES.replace(r"(?<=\d)[-–](?=\d\d?(?::\d\d)? ?[AaPp]\.?[Mm]\b)", "to")


@RULES.on(rf"{_START}(?P<hour>[01]?\d|2[0-3])(?:[:.](?P<minute>[0-5]\d))? ?{_MERIDIEM}")
def _twelve_hour_time(match: Match) -> str:
    clock = _clock(int(match["hour"]), int(match["minute"] or 0))
    return f"{clock} {match['half'].upper()}" + (f".M{full_stop(match)}" if match["dot"] else " M")


@RULES.on(rf"{_START}(\d\d?):([0-5]\d):([0-5]\d)(?:(?=Z\b)|{_END})")
def _time_with_seconds(match: Match) -> str:
    hour, minute, second = map(int, match.groups())
    clock = f"{numbers.cardinal(str(hour))} {numbers.pair(minute) if minute else 'hundred'}"
    if not second:
        return clock
    return f"{clock} and {numbers.cardinal(str(second))} second{'s' * (second != 1)}"


@RULES.on(rf"{_START}([01]?\d|2[0-3]):([0-5]\d){_END}(?: o'clock)?")
def _time(match: Match) -> str:
    hour, minute = int(match[1]), int(match[2])
    if 1 <= hour <= 12:  # which half of the day is not known
        return _clock(hour, minute) + ("" if minute else " o'clock")
    return f"{_clock(hour, minute)} {'P' if hour else 'A'}.M"


def _clock(hour: int, minute: int) -> str:
    spoken_hour = numbers.cardinal(str(hour % 12 or 12))
    return f"{spoken_hour} {numbers.pair(minute)}" if minute else spoken_hour


@RULES.on(rf"{_START}(\d\d?)h ?([0-5]?\d)m(?:in)?\b")
def _duration(match: Match) -> str:
    hours, minutes = (numbers.cardinal(number) for number in match.groups())
    return f"{hours} hour{'s' * (hours != 'one')} {minutes} minute{'s' * (minutes != 'one')}"


RULES.replace(r"(?<!\S)'0(?=[1-9]\b(?!'))", "oh")


# "30s" alone is seconds; after these words it is a decade.
_DECADE_CUE = "|".join(
    f"(?<={cue})"
    for cue in ("'", "he ", "his ", "her ", "eir ", "my ", "our ", "ly ", "late ", "mid.")
)


@RULES.on(rf"\b([12]\d\d0|(?:{_DECADE_CUE})[1-9]0|\d{{1,4}}(?='))'?s\b")
def _decade(match: Match) -> str:
    return numbers.plural(numbers.bare(match[1]))


@RULES.on(r"\b(10{1,3})s(?= of\b)|(?<=[A-Z])(\d{1,3})s\b")
def _plural_number(match: Match) -> str:
    """As in "100s of MP3s"."""
    return numbers.plural(numbers.cardinal(match[1] or match[2]).removeprefix("one "))
