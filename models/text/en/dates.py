"""Reads dates, decades and other plural numbers."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.en.abbreviations import MONTHS, SHORT_DAYS, SHORT_MONTHS, full_stop
from stretto.models.text.rules import DAY, MONTH, Match, Rules, follows, near, precedes
from stretto.models.text.tables import any_of

RULES = Rules(spaced=True, needs=r"\d")

_MONTH = rf"(?P<month>{any_of(MONTHS)}\b|{any_of(SHORT_MONTHS)}\b\.?)"
_TH = r"(?i:st|nd|rd|th)?"
START = r"(?<![\w$£€])(?<!\d[-/.,:])"
END = r"(?![\w%]|[/.,:]\d)"
CLOCK = r"\d\d?:\d\d"
_YEAR = r"(?:1[1-9]|20)\d\d"
_NAMES = {name.lower(): full for name, full in (SHORT_MONTHS | {m: m for m in MONTHS}).items()}
_ANY_CASE = rf"(?i:{any_of(_NAMES)})"
_LEADS_TO_DATE = r"on|by|until|till|since|before|after|through|from|starting|dated"


def _date(month: int, day: int, year: str) -> str | None:
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    spoken_year = numbers.in_pairs(year) if len(year) == 4 else numbers.pair(int(year))
    return f"{MONTHS[month - 1]} {numbers.ordinal(str(day))}, {spoken_year}"


def _month_name(match: Match) -> str:
    return SHORT_MONTHS.get(match["month"].rstrip("."), match["month"])


@RULES.on(
    rf"{START}(?:(?P<day>{DAY})(?P<joint>[-/.]?)(?P<month>{_ANY_CASE})"
    rf"(?:(?P=joint)(?P<year>\d{{4}}|\d\d))?"
    rf"|(?P<year2>{_YEAR})[-/.](?P<month2>{_ANY_CASE})[-/.](?P<day2>{DAY})"
    rf"|(?P<month3>{_ANY_CASE})[-/.](?:(?P<day3>{DAY}){_TH}(?:[-/.](?P<year3>\d{{4}}|\d\d))?"
    rf"|(?P<year4>{_YEAR})))"
    rf"{END}"
)
def _joined_date(match: Match) -> str:
    """As in Mar-08-2024 and 8MAR24. It is rewritten as in prose, for the rules below."""
    parts = {name.rstrip("234"): part for name, part in match.groupdict().items() if part}
    words = f"{_NAMES[parts['month'].lower()]} {parts.get('day', '')}".strip()
    if "year" not in parts:
        return words
    year = parts["year"] if len(parts["year"]) == 4 else numbers.pair(int(parts["year"]))
    return f"{words}{',' * ('day' in parts)} {year}"


_AFTER_DAY = re.compile(rf"(?<![\w.,$]){DAY}{_TH} (?i:of )?\Z")
_BEFORE_DAY_OR_YEAR = re.compile(rf"\.? (?:{DAY}{_TH}|{_YEAR}){END}")
_SURELY_A_MONTH = re.compile(rf"\.?(?: \d\d?(?:st|nd|rd|th)|(?: \d\d?)?(?:,? {_YEAR}|[.,]?\Z|\. ))")
_AFTER_PREPOSITION = re.compile(rf"\b(?:{_LEADS_TO_DATE}|in|of|due)(?: \d\d?{_TH})? \Z")


@RULES.on(rf"\b(?![A-Z][a-z]){_ANY_CASE}\b")
def _month_in_any_case(match: Match) -> str | None:
    if not (follows(_AFTER_DAY, match) or precedes(_BEFORE_DAY_OR_YEAR, match)):
        return None
    is_sure = precedes(_SURELY_A_MONTH, match) or follows(_AFTER_PREPOSITION, match)
    return match[0].capitalize() if is_sure or match[0] not in ("may", "march", "mar") else None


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


RULES.replace(r"(?<=/\d{4}) ?[-–] ?(?=\d\d?/\d)", "to")

_VERSION = re.compile(r"(?i)\b(?:version|release|build|update|v) \Z")


@RULES.on(rf"{START}([12]\d{{3}})([-/.])(\d\d?)\2(\d\d?)(?:T(?={CLOCK})|(?!-\d){END})")
def _year_first(match: Match) -> str | None:
    if match[2] == "." and follows(_VERSION, match):
        return None
    month, day = int(match[3]), int(match[4])
    return _date(month, day, match[1]) or _date(day, month, match[1])


@RULES.on(rf"{START}(\d\d?)([-/.])(\d\d?)\2([12]\d{{3}}|\d\d)(?!-\d){END}")
def _year_last(match: Match) -> str | None:
    """The month comes first, unless it cannot or the date has dots, as in Europe."""
    is_padded = len(match[0]) == 8 and "0" in match[0][::3]
    if len(match[4]) == 2 and match[2] != "/" and (not is_padded or follows(_VERSION, match)):
        return None
    first, second = int(match[1]), int(match[3])
    if first > 12 or (match[2] == "." and second <= 12):
        first, second = second, first
    return _date(first, second, match[4])


_SEASON = re.compile(r" (?:season|school|academic|fiscal|financial|tax)\b")


@RULES.on(rf"(?:{START}|(?<=\bFY))({_YEAR}|\d\d)[-–/]({_YEAR}|\d\d)(?!-\d){END}")
def _span_of_years(match: Match) -> str | None:
    """2019/20 or 1939-45. Other ranges are read as any numbers are, and 2024-03 is a month."""
    first, last = match.groups()
    is_next = (int(last) - int(first)) % 100 == 1
    if len(first) == 2:
        is_season = precedes(_SEASON, match) or match.string.endswith("FY", 0, match.start())
        if not (is_next and is_season and len(last) == 2):
            return None
        return f"{numbers.pair(int(first))}, {numbers.pair(int(last))}"
    if len(last) == 4 or last == "00":
        end = numbers.in_pairs(last if last != "00" else str(int(first) + 1))
        is_span = is_next or "/" in match[0]
    else:
        end = numbers.pair(int(last))
        is_span = is_next or last > max(first[2:], "12")
    return f"{numbers.in_pairs(first)} to {end}" if is_span else None


@RULES.on(
    rf"{START}(?:(?!1/2000)(?P<month>{MONTH}(?=/)|0[1-9])[-/.](?P<year>(?:19|20)\d\d)"
    rf"|(?P<first>(?:19|20)\d\d)[-/](?P<last>0[1-9]|1[0-2]))(?!-\d){END}"
)
def _month_and_year(match: Match) -> str:
    return f"{MONTHS[int(match['month'] or match['last']) - 1]} {match['year'] or match['first']}"


RULES.replace(
    r"\b((?i:exp|expiry|expires|expiration|thru)(?: date)?[.:]?(?: is)? 1[0-2])/(?=\d\d\b(?!/))",
    r"\1",
)


@RULES.on(r"\b(?:([1-4])([QH])|([QH])([1-4])')(\d\d|20\d\d)\b")
def _part_of_year(match: Match) -> str | None:
    number, part = match[1] or match[4], "quarter" if "Q" in match[0] else "half"
    if part == "half" and (number > "2" or match[5] in ("00", "30", "45")):
        return None
    year = match[5] if len(match[5]) == 4 else numbers.pair(int(match[5]))
    return f"{numbers.ordinal(number)} {part} of {year}"


@RULES.on(
    rf"\b(?:(?P<sure>[Dd]ue|[MTWFS][a-z]+day,?)|(?i:{_LEADS_TO_DATE})) "
    rf"(?P<month>{MONTH})/(?P<day>{DAY}){END}(?! of\b| to \d+/[2348]\b|[\"-])"
)
def _without_year(match: Match) -> str | None:
    """Only after a word that leads to a date. After "by" or "on", 3/4 is still a fraction."""
    month, day = int(match["month"]), int(match["day"])
    if (month, day) == (9, 11):
        return None
    if not match["sure"] and month < day and match["day"] in ("2", "3", "4", "8"):
        return None
    return f"{match[0].split()[0]} {MONTHS[month - 1]} {numbers.ordinal(str(day))}"


@RULES.on(
    rf"(?<!\w)(?P<the>[Tt]he )?{START}(?:(?P<first>{DAY}){_TH}(?: ?[-–] ?| to ))?"
    rf"(?P<day>{DAY}){_TH} (?i:of )?{_MONTH}(?! {DAY}\b(?!:))"
)
def _day_then_month(match: Match) -> str:
    stop = full_stop(match) if match[0].endswith(".") else ""
    days = " to the ".join(numbers.ordinal(day) for day in match.group("first", "day") if day)
    return f"{match['the'] or 'the '}{days} of {_month_name(match)}{stop}"


@RULES.on(rf"\b{_MONTH} (?P<day>{DAY}){_TH}(?: ?[-–] ?(?P<last>{DAY}){_TH})?{END}")
def _month_then_day(match: Match) -> str:
    days = (numbers.ordinal(day) for day in match.group("day", "last") if day)
    return f"{_month_name(match)} {' to '.join(days)}"


@RULES.on(rf"\b{_MONTH}(?= [12]\d{{3}}\b)")
def _month_then_year(match: Match) -> str:
    return _month_name(match)


RULES.replace(r"(?<!\S)'0(?=[1-9]\b(?!'))", "oh")


RULES.replace(r"(?<=0s) ?[-–] ?(?='?(?:\d\d)?\d0'?s\b)", "to")
RULES.replace(r"(?<=0s)/(?='?(?:\d\d)?\d0'?s\b)", "and")

_BEFORE_DECADE = re.compile(
    r"(?i)(?:'|\b(?:the|his|her|their|my|y?our|early|late|mid|upper|lower|low|high)[ -]"
    r"|\b(?:over|under)-)\Z"
)
_BEFORE_SECONDS = re.compile(
    r"(?i)(?:\b(?:for|after|every|within|than|wait|took|takes?|in|about|timeout:?|to|of|is|at) "
    r"|[~=<>:]\s?)\Z"
)
_AFTER_SECONDS = re.compile(
    r" (?:ago|later|timeout|delay|interval|clip|video|ad|rest|left|long|each|per|mark|timer)s?\b"
)
_SERIES = (
    r"(?<![\w.])\d{0,2}\d0'?[sS](?:(?:,? (?:and|or|to)|,) "
    r"(?:(?:the|early|late|mid|low|lower|upper)[ -]){0,2}'?(?:\d\d)?\d0'?[sS]){0,9}\b"
)
_DECADE_TOPIC = re.compile(
    r"(?i)\b(?:highs|lows|temperatures?|temps|music|fashion|era|style|aged?)\b"
)
_PLURAL_TENS = re.compile(r"(\d+)'?[sS]")


@RULES.on(_SERIES)
def _decades(match: Match) -> str | None:
    """Decades, ages and bands of temperature. With no cue, 10s, 30s and 60s are seconds."""
    tens = _PLURAL_TENS.findall(match[0])
    if any(len(ten) == 4 and ten[0] not in "12" for ten in tens) or precedes(_AFTER_SECONDS, match):
        return None
    is_sure = "'" in match[0] or len(max(tens, key=len)) == 4 or follows(_BEFORE_DECADE, match)
    is_sure = is_sure or near(_DECADE_TOPIC, match)
    is_round = all(ten in ("10", "30", "60") or len(ten) == 3 for ten in tens)
    if not is_sure and (follows(_BEFORE_SECONDS, match) or is_round):
        return None
    return _PLURAL_TENS.sub(_plural_of, match[0])


def _plural_of(match: Match) -> str:
    return numbers.plural(numbers.bare("2000" if match[1] == "00" else match[1]))


RULES.replace(r"\b(\d{1,4})'s\b", _plural_of)


@RULES.on(
    r"(?<![\w.,])(?:[1-9]\d{2,3}(?= ?(?:A\.?D|B\.?C(?:\.?E)?|C\.?E)\b)|(?<=\bAD )[1-9]\d{2,3}\b)"
)
def _year_of_era(match: Match) -> str:
    return numbers.in_pairs(match[0])


@RULES.on(r"\b(10{1,3})s(?= of\b)|(?:(?<=[A-Z])|(?<=[A-Z]-))(\d{1,3})s\b")
def _plural_number(match: Match) -> str:
    """As in "100s of MP3s"."""
    return numbers.plural(numbers.cardinal(match[1] or match[2]).removeprefix("one "))
