"""Spells out dates, years and times of day."""

from stretto.models.text.cjk import dates, units
from stretto.models.text.rules import (
    START,
    Match,
    Rules,
    follows,
    precedes,
)
from stretto.models.text.zh import cues
from stretto.models.text.zh.cues import CLOCK, MEASURE, TO, YEAR
from stretto.models.text.zh.numerals import cardinal, count, digits

_RULES = Rules(needs=r"\d")


def _date(year: str, month: str, day: str) -> str:
    return f"{year and digits(year) + '年'}{cardinal(month)}月{day and cardinal(day) + '日'}"


def _date_rules(*, day_first: bool) -> Rules:
    rules = Rules(needs=r"\d[-/.·・•]")
    dates.add_rules(
        rules,
        _date,
        before="日期|有效期|到期|截止|截至|生日|定[于於在]|出生|[开開]幕",
        after=r"\(?(?:星期|[周週][一二三四五六日])|[当當那][天日]|截止|到期|[上下]午|晚上|起",
        counter=MEASURE + "|[A-Za-z]",
        fraction="",
        day_first=day_first,
    )
    return rules


_DATES = {day_first: _date_rules(day_first=day_first) for day_first in (False, True)}


def spell_out(text: str, *, day_first: bool) -> str:
    return _RULES.apply(_DATES[day_first].apply(text))


@_RULES.on(rf"{START}(1[0-2]|[1-9])[·・•]([0-3]?\d)(?![\d·・•])")
def _named_day(match: Match) -> str:
    """As in 3·15."""
    return cardinal(match[1]) + digits(match[2])


@_RULES.on(r"(?:(?<=公元)|(?<=公元前)|(?<=西元))\d{4}(?<!00)(?=年)")
def _year_of_era(match: Match) -> str:
    return digits(match[0])


_RULES.replace(rf"(?<=[日号號月年]){TO}(?=\d|[一二][零九])", "至")


_RULES.replace(
    rf"{START}({YEAR})(?:{TO}|/)(\d\d)(?=[学學财財]年|年度|[赛賽]季)",
    lambda m: "至".join(map(digits, m.groups())),
)
_RULES.replace(rf"{START}((?:19|20)\d\d)-([1-9])(?![-./]?\d|{MEASURE})", r"\1年\2月")
_RULES.replace(r"(?<=\d)h(?=\d\d?min)", "小时")
_RULES.replace(r"(?<=\d)min(?=\d\d?s)", "分")


@_RULES.on(rf"{START}({YEAR})(?:(?:{TO}|[到至])({YEAR}))? ?(?=[学學财財]?年|[届屆]|[赛賽]季)")
def _years(match: Match) -> str:
    if match[1].endswith("00") and (follows(cues.DURATION_CUE, match) or precedes(cues.AGO, match)):
        return match[0]
    return "至".join(digits(year) for year in match.groups() if year)


@_RULES.on(rf"{START}(?<!-)({YEAR}){TO}({YEAR})(?![-.]?\d| ?{MEASURE})")
def _span_of_years(match: Match) -> str:
    is_years = match[1] >= "19" and 0 < int(match[2]) - int(match[1]) < 100
    return f"{digits(match[1])}至{digits(match[2])}" if is_years else match[0]


@_RULES.on(rf"{START}(?<![第:-])(?:[05-9][05]|10)(?=[后後](?![面来來再]))")
def _generation(match: Match) -> str:
    return digits(match[0])


@_RULES.on(rf"{START}(?<![第~-])\d\d(?=[年级級届屆])")
def _short_year(match: Match) -> str | None:
    if follows(cues.DURATION_CUE, match) or follows(cues.REIGN_CUE, match):
        return None
    is_late = match[0] > "80" and match[0] != "90" and match.string[match.end()] == "年"
    is_year = precedes(cues.AFTER_SHORT_YEAR, match) or (
        is_late and not precedes(cues.AFTER_DURATION, match)
    )
    return digits(match[0]) if is_year else None


@_RULES.on(rf"{START}(\d\d?(?::[0-5]\d){{0,2}}) ?{units.MERIDIEM}")
def _half_of_day(match: Match) -> str:
    half = "" if follows(cues.HALF_OF_DAY, match) else "上午" if match["half"] in "Aa" else "下午"
    return half + match[1] + ":00" * (":" not in match[1])


_RULES.replace(rf"(?<=\d:\d\d){TO}(?={CLOCK})", "至")


@_RULES.on(rf"{START}(?<!\d:)({CLOCK})(?::([0-5]\d))?(?!:?\d)")
def _time(match: Match) -> str:
    if follows(cues.SCORE_CUE, match) or precedes(cues.RESULT, match):
        return match[0]
    hour, minute = match[1].split(":")
    words = count(hour) + "点"
    if match[2] not in (None, "00"):
        return f"{words}{_clock_part(minute)}分{_clock_part(match[2])}秒"
    return words + {"00": "", "30": "半"}.get(minute, _clock_part(minute) + "分")


def _clock_part(text: str) -> str:
    return digits(text) if "01" <= text <= "09" else cardinal(text)
