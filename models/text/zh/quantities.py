"""Spells out numbers and the signs around them: money, units, codes and sums.

The rules run in order, each taking the digits that it understands.
"""

import re

from stretto.models.text.cjk import units
from stretto.models.text.rules import (
    GROUPED,
    NUMBER,
    SPACED_GROUPS,
    START,
    Match,
    Rules,
    follows,
    near,
    precedes,
)
from stretto.models.text.zh import cues, dates, signs
from stretto.models.text.zh.cues import MEASURE, TO
from stretto.models.text.zh.numerals import cardinal, count, digits, number

_MIN_SERIAL_DIGITS = 8

# Mandarin says 幺 for the 1 in a code and Cantonese does not, so the caller fills this in. Cleaning
# has removed private-use characters, so it cannot come from the text.
_CODE_ONE = "\ue000"

_RULES = Rules(needs=r"\d")


def spell_out(text: str, code_one: str) -> str:
    """The text without digits or signs. `code_one` is the word for 1 in phone and room numbers."""
    text = dates.spell_out(text, day_first=code_one == "一")  # as Cantonese has it
    return signs.spell_out(_RULES.apply(text)).replace(_CODE_ONE, code_one)


def _code(text: str) -> str:
    return digits(text).replace("一", _CODE_ONE)


_RULES.replace(r"(?<![\w.)])(?=\.\d)", "0")


@_RULES.on(f"{GROUPED}|{SPACED_GROUPS}")
def _thousands(match: Match) -> str:
    plain = re.sub("[, ]", "", match[0])
    # Without its commas, a long number that stands alone would look like a serial number.
    is_long = len(plain) >= _MIN_SERIAL_DIGITS
    return cardinal(plain) if is_long and _stands_alone(match) else plain


def _stands_alone(match: Match) -> bool:
    before = match.string[max(0, match.start() - 2) : match.start()].strip()[-1:]
    return before not in (*cues.CURRENCIES, "-") and not precedes(cues.CONTINUED, match)


@_RULES.on(rf"{START}({NUMBER}):(?=\d)")
def _ratio(match: Match) -> str:
    return number(match[1]) + "比"


@_RULES.on(
    rf"{START}(?:\+\d{{1,3}}[- ]\d{{3,4}}[- ]?\d{{4}}(?:[- ]?\d{{4}})?"
    r"|(?:\+86)?1[3-9]\d[- ]?\d{4}[- ]?\d{4}"
    r"|(?:0\d{2,3}[- ]|\(0\d{2,3}\) ?)\d{3,4}[- ]?\d{4}"
    r"|\d{4}(?: \d{4}){2,3}(?: \d{3})?"
    r"|(?!(?:19|20)\d\d.(?:19|20))[2-9]\d{3}(?:(?<!00)[- ]\d{4}|[- ]\d{4}(?<!00))"
    rf"|[48]00[- ]\d{{3,4}}[- ]\d{{3,4}})(?!\.?\d|{MEASURE})"
)
def _telephone(match: Match) -> str:
    return ",".join(map(_code, re.findall(r"\d+", match[0])))


@_RULES.on(rf"{START}(\d++)((?:\.\d++){{2,}}+)")
def _version_or_address(match: Match) -> str:
    first = cardinal(match[1]) if len(match[1]) < 3 else digits(match[1])
    return first + digits(match[2]).replace(".", "点")


@_RULES.on(r"(?<=\d)[wW](?![A-Za-z\d])")
def _ten_thousand(match: Match) -> str | None:
    """In chat, w is 万. It is watts in talk of power, and as a capital unless money is near."""
    is_amount = match[0] == "w" or near(cues.MONEY_CUE, match)
    return "万" if is_amount and not near(cues.POWER_CUE, match) else None


@_RULES.on(
    rf"({units.CURRENCY}) ?[$¥]?({NUMBER})(?:{TO}\1?({NUMBER}))?"
    r"([十百千]?[万萬亿億]{1,2})?(?:[美港欧歐]?元|[块塊蚊])?"
)
def _money(match: Match) -> str:
    amounts = [_without_zero_cents(amount) for amount in match.group(2, 3) if amount]
    return "到".join(map(count, amounts)) + (match[4] or "") + cues.CURRENCIES[match[1]]


def _without_zero_cents(amount: str) -> str:
    return amount.rstrip("0").rstrip(".") if "." in amount else amount


@_RULES.on(rf"(?<=[\d万萬亿億]) ?({units.CURRENCY})")
def _currency_after(match: Match) -> str:
    return cues.CURRENCIES[match[1]]


@_RULES.on(rf"(?:(?<=\d)([°度]) ?|{START})({NUMBER})'(?!')(?: ?({NUMBER})(?:\"|''))?")
def _minutes_and_seconds(match: Match) -> str | None:
    degrees, minutes, seconds = match.groups("")
    if not (degrees or seconds):
        return None
    return f"{degrees and '度'}{number(minutes)}分{seconds and number(seconds) + '秒'}"


@_RULES.on(rf"(?<=[\d万萬亿億]) ?({units.UNIT})(?![A-Za-z]|(?<!°)\d|\^2)")
def _unit(match: Match) -> str:
    return cues.UNITS[match[1]]


_RULES.replace(
    r"(?<=\d)\"(?=的?(?:[显顯]示|[液大]?[屏晶]|[电電][视視]|[笔筆][记記]本|平板|[轮輪]))", "英寸"
)


@_RULES.on(rf"(?<![A-Za-z/])/({units.DIVISOR})")
def _divisor(match: Match) -> str:
    return "每" + units.divisor(match[1], "zh")


@_RULES.on(rf"{START}(\d{{2,3}})/(\d{{2,3}})(?![\d/])")
def _blood_pressure(match: Match) -> str | None:
    high, low = map(int, match.groups())
    is_pressure = high > low and (
        near(cues.PRESSURE_CUE, match) or (90 <= high <= 200 and 50 <= low < 100)
    )
    return f"{cardinal(match[1])},{cardinal(match[2])}" if is_pressure else None


_RULES.replace(r"(?<=\^\d) ?- ?", "−")


@_RULES.on(r"\^(-?)(\d++)")
def _power(match: Match) -> str:
    return "的" + {"^2": "平方", "^3": "立方"}.get(
        match[0], f"{match[1] and '负'}{cardinal(match[2])}次方"
    )


@_RULES.on(rf"{START}{NUMBER}(?: ?[-+*x×/÷] ?{NUMBER})++( ?=)?")
def _sum(match: Match) -> str:
    """Only an equals sign shows that - and / are not a range and a fraction."""
    if not match[1]:
        return match[0]
    terms = re.findall(rf"{NUMBER}|\S", match[0])
    return "".join(number(t) if t[0].isdigit() else cues.OPERATORS.get(t, t) for t in terms)


@_RULES.on(r"((?<=\d) ?[*xX]|[<>]=) ?(?=-?\d)")
def _operator(match: Match) -> str:
    return cues.OPERATORS[match[1].strip()]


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
        follows(cues.SCORE_CUE, match)
        or precedes(cues.RESULT, match)
        or float(parts[0]) >= float(parts[1])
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


_RULES.replace(r"(?<![A-Za-z\d-])-(?=\d|[百千万萬]分之)", "负")


_RULES.replace(r"(?<=\d) (?=\d/\d(?!\d))", "又")
_RULES.replace(r"(?<=\d) ++(?=\d)", ",")


@_RULES.on(rf"{START}(?<!\d/)({NUMBER}) ?/ ?({NUMBER})(?!/\d)")
def _fraction(match: Match) -> str:
    if {match[1], match[2]} <= cues.NAMED:  # 985/211
        return f"{match[1]},{match[2]}"
    return f"{number(match[2])}分之{number(match[1])}"


_RULES.replace(
    r"(?<=[元块塊蚊币幣镑鎊米里克斤升次人个個转轉万萬吨噸度瓦卡尔字件台辆輛位时時钟鐘天片粒])/"
    rf"(?=\d*+(?:{MEASURE}|月|平|千))",
    "每",
)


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
    if (len(text) > 1 and text[0] == "0") or match.string.startswith("**", match.end()):
        return True
    if len(text) < 3 or follows(cues.ORDINAL_CUE, match):
        return False
    is_name = text in cues.NAMED or not (text.endswith("00") or follows(cues.QUANTITY_CUE, match))
    if is_name and precedes(cues.NAMING, match):
        return True
    if precedes(cues.COUNTED, match):
        return False
    if follows(cues.CODE_CUE, match) or precedes(cues.HOUSED, match):
        return True
    if text in cues.NAMED and follows(cues.CALL_CUE, match):
        return True
    if text in cues.ALWAYS_NAMED:
        return not follows(cues.AMOUNT_CUE, match)
    if follows(cues.QUANTITY_CUE, match):
        return False
    # Eight digits are a telephone number, and eleven or more a mobile's or an identity card's.
    return (len(text) == _MIN_SERIAL_DIGITS or len(text) > 10) and not text.endswith("000")
