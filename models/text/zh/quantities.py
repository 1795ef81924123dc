"""Spells out numbers and the signs around them: dates, times, money, units, codes and sums.

The rules run in order, each taking the digits that it understands.
"""

import re

from stretto.models.text.rules import (
    DAY,
    GROUPED,
    MONTH,
    NUMBER,
    START,
    Match,
    Rules,
    follows,
    precedes,
)
from stretto.models.text.tables import any_of
from stretto.models.text.zh import cues
from stretto.models.text.zh.cues import CLOCK, MEASURE, TO, YEAR
from stretto.models.text.zh.numerals import cardinal, count, digits, number

_MIN_SERIAL_DIGITS = 8

# Mandarin says 幺 for the 1 in a code and Cantonese does not, so the caller fills this in. Cleaning
# has removed private-use characters, so it cannot come from the text.
_CODE_ONE = "\ue000"

_RULES = Rules()


def spell_out(text: str, code_one: str) -> str:
    """The text without ASCII digits. `code_one` is the word for 1 in phone and room numbers."""
    return _RULES.apply(text).replace(_CODE_ONE, code_one)


def _code(text: str) -> str:
    return digits(text).replace("一", _CODE_ONE)


@_RULES.on(GROUPED)
def _thousands(match: Match) -> str:
    plain = match[0].replace(",", "")
    # Without its commas, a long number that stands alone would look like a serial number.
    is_long = len(plain) >= _MIN_SERIAL_DIGITS
    return cardinal(plain) if is_long and _stands_alone(match) else plain


def _stands_alone(match: Match) -> bool:
    before = match.string[max(0, match.start() - 2) : match.start()].strip()[-1:]
    return before not in (*cues.CURRENCIES, "-") and not precedes(cues.CONTINUED, match)


@_RULES.on(rf"{START}({YEAR})([-/.])({MONTH})\2({DAY})(?!\.?\d)[日号號]?")
def _date(match: Match) -> str:
    return f"{digits(match[1])}年{cardinal(match[3])}月{cardinal(match[4])}日"


_RULES.replace(rf"{START}({YEAR})[-/](0[1-9]|1[0-2])(?![-/.]?\d)", r"\1年\2月")
_RULES.replace(rf"(?<=[日号號月年]){TO}(?=\d|[一二][零九])", "至")


@_RULES.on(rf"{START}({YEAR})(?:(?:{TO}|[到至])({YEAR}))? ?(?=[学學财財]?年|[届屆]|[赛賽]季)")
def _years(match: Match) -> str:
    if match[1].endswith("00") and (follows(cues.DURATION_CUE, match) or precedes(cues.AGO, match)):
        return match[0]
    return "至".join(digits(year) for year in match.groups() if year)


@_RULES.on(rf"{START}(?<!-)({YEAR}){TO}({YEAR})(?![-.]?\d| ?{MEASURE})")
def _span_of_years(match: Match) -> str:
    is_years = match[1] >= "19" and 0 < int(match[2]) - int(match[1]) < 100
    return f"{digits(match[1])}至{digits(match[2])}" if is_years else match[0]


@_RULES.on(rf"{START}[05-9]0(?=[后後](?![面来來再]))")
def _generation(match: Match) -> str:
    return digits(match[0])


_RULES.replace(rf"(?<=\d:\d\d){TO}(?={CLOCK})", "至")


@_RULES.on(rf"{START}(?<!\d:)({CLOCK})(?::([0-5]\d))?(?!:?\d)")
def _time(match: Match) -> str:
    if follows(cues.SCORE_CUE, match):
        return match[0]
    hour, minute = match[1].split(":")
    words = count(hour) + "点"
    if match[2] not in (None, "00"):
        return f"{words}{_clock_part(minute)}分{_clock_part(match[2])}秒"
    return words + {"00": "", "30": "半"}.get(minute, _clock_part(minute) + "分")


def _clock_part(text: str) -> str:
    return digits(text) if "01" <= text <= "09" else cardinal(text)


@_RULES.on(rf"{START}({NUMBER}):(?=\d)")
def _ratio(match: Match) -> str:
    return number(match[1]) + "比"


@_RULES.on(
    rf"{START}(?:\+\d{{1,3}}[- ]\d{{3,4}}[- ]?\d{{4}}(?:[- ]?\d{{4}})?"
    r"|(?:\+86)?1[3-9]\d[- ]?\d{4}[- ]?\d{4}"
    r"|(?:0\d{2,3}[- ]|\(0\d{2,3}\) ?)\d{3,4}[- ]?\d{4}"
    rf"|[48]00[- ]\d{{3,4}}[- ]\d{{3,4}})(?!\.?\d|{MEASURE})"
)
def _telephone(match: Match) -> str:
    return ",".join(map(_code, re.findall(r"\d+", match[0])))


@_RULES.on(rf"{START}(\d++)((?:\.\d++){{2,}}+)")
def _version_or_address(match: Match) -> str:
    first = cardinal(match[1]) if len(match[1]) < 3 else digits(match[1])
    return first + digits(match[2]).replace(".", "点")


@_RULES.on(
    rf"({any_of(cues.CURRENCIES)}) ?({NUMBER})(?:{TO}\1?({NUMBER}))?"
    r"([十百千]?[万萬亿億]{1,2})?(?:[美港欧歐]?元|[块塊蚊])?"
)
def _money(match: Match) -> str:
    amounts = [_without_zero_cents(amount) for amount in match.group(2, 3) if amount]
    return "到".join(map(count, amounts)) + (match[4] or "") + cues.CURRENCIES[match[1]]


def _without_zero_cents(amount: str) -> str:
    return amount.rstrip("0").rstrip(".") if "." in amount else amount


@_RULES.on(rf"(?<=\d) ?({any_of(cues.CURRENCIES)})")
def _currency_after(match: Match) -> str:
    return cues.CURRENCIES[match[1]]


@_RULES.on(rf"(?<=\d) ?({any_of(cues.UNITS)})(?![A-Za-z\d])")
def _unit(match: Match) -> str:
    return cues.UNITS[match[1]]


@_RULES.on(rf"{START}{NUMBER}(?: ?[-+*x×/÷] ?{NUMBER})++( ?=)?")
def _sum(match: Match) -> str:
    """Only an equals sign shows that - and / are not a range and a fraction."""
    if not match[1]:
        return match[0]
    terms = re.findall(rf"{NUMBER}|\S", match[0])
    return "".join(number(t) if t[0].isdigit() else cues.OPERATORS.get(t, t) for t in terms)


@_RULES.on(r"((?<=\d) ?[*x]|[<>]=?) ?(?=-?\d)")
def _operator(match: Match) -> str:
    return cues.OPERATORS[match[1].strip()]


@_RULES.on(rf"{START}({NUMBER})\^(-?)(\d++)")
def _power(match: Match) -> str:
    return f"{number(match[1])}的{'负' if match[2] else ''}{cardinal(match[3])}次方"


@_RULES.on(rf"{START}(?<!\d-)\d++(?:-\d++)++(?!\.\d)")
def _hyphenated_code(match: Match) -> str:
    """Leaves a pair alone if it can be a range or a score."""
    parts = match[0].split("-")
    is_room = precedes(cues.HOUSED, match)
    if not is_room and follows(cues.CODE_CUE, match) and min(map(len, parts)) >= 3:
        return ",".join(map(_code, parts))
    if is_room or len(parts) > 2 or any(len(part) > 1 and part[0] == "0" for part in parts):
        return "杠".join(cardinal(p) if len(p) < 3 and p[0] != "0" else _code(p) for p in parts)
    if not precedes(cues.COUNTED, match) and (
        follows(cues.SCORE_CUE, match) or float(parts[0]) >= float(parts[1])
    ):
        return "比".join(map(cardinal, parts))
    return match[0]


_RULES.replace(rf"{START}({NUMBER})({TO}{NUMBER})([%‰])", r"\1\3\2\3")
_RULES.replace(rf"(?<=[\d%‰度元米克万萬亿億岁歲点點]){TO}(?=-?\d)", "到")
_RULES.replace(rf"(?<![A-Za-z\d])-(?={NUMBER}(?:到-?{NUMBER})? ?(?:[摄攝]氏)?度)", "零下")


@_RULES.on(rf"(?:(?<![A-Za-z\d])(-))?{START}({NUMBER}) ?([%‰])")
def _percentage(match: Match) -> str:
    amount = "百" if match[2] + match[3] == "100%" else number(match[2])
    return ("负" if match[1] else "") + cues.RATIOS[match[3]] + amount


_RULES.replace(r"(?<![A-Za-z\d-])-(?=\d)", "负")


_RULES.replace(r"(?<=\d) (?=\d/\d(?!\d))", "又")
_RULES.replace(r"(?<=\d) ++(?=\d)", ",")


@_RULES.on(rf"{START}({NUMBER})/({NUMBER})")
def _fraction(match: Match) -> str:
    return f"{number(match[2])}分之{number(match[1])}"


_RULES.replace(rf"(?<=[元块塊蚊米里克斤升次人个個转轉])/(?={MEASURE}|月)", "每")


@_RULES.on(NUMBER)
def _number(match: Match) -> str:
    text = match[0]
    if "." in text:
        return number(text)
    is_day = follows(cues.MONTH_CUE, match) and precedes(cues.DAY, match)
    if len(text) < 3 and (is_day or precedes(cues.RANKED, match)):
        return cardinal(text)
    if _is_code(match):
        return _code(text)
    if precedes(cues.COUNTED, match) and not follows(cues.ORDINAL_CUE, match):
        return count(text)
    return cardinal(text)


def _is_code(match: Match) -> bool:
    text = match[0]
    if len(text) > 1 and text[0] == "0":
        return True
    if len(text) < 3 or precedes(cues.COUNTED, match):
        return False
    is_serial = len(text) >= _MIN_SERIAL_DIGITS and not text.endswith("000")
    return is_serial or follows(cues.CODE_CUE, match) or precedes(cues.HOUSED, match)
