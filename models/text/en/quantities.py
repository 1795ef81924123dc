"""Reads the numbers that are not dates or times: money, units, fractions, codes and the rest."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.en.abbreviations import STREET
from stretto.models.text.rules import Match, Rules, follows
from stretto.models.text.tables import any_of, word_map, word_set

RULES = Rules(spaced=True)

# One, several, one hundredth, several hundredths.
_DOLLAR = ("dollar", "dollars", "cent", "cents")
CURRENCIES: dict[str, tuple[str, ...]] = {
    "$": _DOLLAR,
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees"),
    "₽": ("ruble", "rubles"),
    "¥": ("yen", "yen"),
    "₩": ("won", "won"),
    "₿": ("bitcoin", "bitcoins"),
    "¢": ("cent", "cents"),
}
_CURRENCY_CODES = word_map("USD $, GBP £, EUR €, INR ₹, JPY ¥")
_MULTIPLIERS = word_map("k thousand, m million, mn million, b billion, bn billion, t trillion")

_UNITS = word_map(
    """
    km kilometer, m meter, cm centimeter, mm millimeter, nm nanometer, mi mile, yd yard, ft foot,
    in inch, kg kilogram, g gram, mg milligram, mcg microgram, lb pound, lbs pound, oz ounce,
    L liter, l liter, ml milliliter, mL milliliter, gal gallon, tbsp tablespoon, tsp teaspoon,
    h hour, hr hour, hrs hour, min minute, mins minute, s second, sec second, secs second,
    ms millisecond, ns nanosecond, yr year, yrs year, mph mile per hour, kph kilometer per hour,
    mpg mile per gallon, rpm revolution per minute, bpm beat per minute, fps frame per second,
    kB kilobyte, KB kilobyte, MB megabyte, GB gigabyte, TB terabyte, KiB kibibyte, MiB mebibyte,
    GiB gibibyte, kbps kilobit per second, Mbps megabit per second, Gbps gigabit per second,
    Hz hertz, kHz kilohertz, MHz megahertz, GHz gigahertz, W watt, kW kilowatt, MW megawatt,
    GW gigawatt, kWh kilowatt-hour, V volt, kV kilovolt, mA milliamp, mAh milliamp-hour,
    dB decibel, kcal kilocalorie, px pixel, mcm micrometer, mcs microsecond,
    ° degree, °C degree celsius, °F degree fahrenheit
    """
)
# After a space these are more likely a word or a label.
_ATTACHED_ONLY = word_set("in s l")
_PERIODS = word_set("second minute hour day night week month year person")
_POWERS = {None: "", "^2": "square ", "^3": "cubic "}

_START = r"(?<!\d)(?<!\d[.,])"
_NUMBER = r"(?:(?:\d{1,3}(?:,\d{3}(?!\d))++|\d++)(?:\.\d++)?|(?<![\w.])\.\d++)"
_CURRENCY = any_of(CURRENCIES)
_UNIT = any_of(_UNITS)
_SCALE = r"(?:[ -](?P<scale>thousand|[mb]illion|trillion)\b|(?P<short>(?i:[mb]n|[kmbt]))\b)?"
_PER = rf"(?P<per>/{any_of([*_UNITS, *_PERIODS, 'mo'])}(?:\^2)?(?!\w))?"
_PER_ANYTHING = r"(?P<per>(?:/[A-Za-z]++(?:\^2)?(?!\w))*+)"
_ARTICLE = re.compile(r"(?:\ban?|(?<!\w )\bAn?) \Z")


def _per(match: Match) -> str:
    divisors = re.findall(r"(\w+)(\^2)?", match["per"] or "")
    names = (("month" if unit == "mo" else _UNITS.get(unit, unit), two) for unit, two in divisors)
    return "".join(f" per {name}{' squared' * bool(two)}" for name, two in names)


@RULES.on(
    r"(?<![\w.-])(?:(?:\+\d{1,3}[ .-]?|1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|\d{3}-(?!\d\d00)\d{4}|\d{3}-\d\d-\d{4}|\d{4}(?:[ -]\d{4}){3}|\d{5}-(?!\d\d00)\d{4}"
    r"|\+\d{1,3}(?:[ -]\d{2,6}){2,5}|1-8\d\d(?=-[A-Z]))(?![-.]?\d)"
)
def _phone_number(match: Match) -> str:
    groups = ", ".join(map(numbers.digits, re.findall(r"\d+", match[0])))
    return f"plus {groups}" if match[0].startswith("+") else groups


@RULES.on(r"(?<![\w.])([Vv](?=\d++\.\d))?(\d++(?:\.\d++)++)")
def _version(match: Match) -> str | None:
    parts = match[2].split(".")
    if not match[1] and len(parts) < 3:
        return None
    return "version " * bool(match[1]) + " point ".join(map(numbers.bare, parts))


@RULES.on(r"(?i:\b(call|dial|pin|zip|code|extension)((?: code| is|:)?) )(\d{3,}+)(?![\w%]|[.,]\d)")
def _code(match: Match) -> str:
    return f"{match[1]}{match[2]} {numbers.digits(match[3])}"


_IDENTIFIED = any_of(
    word_set("account booking card case confirmation invoice order phone policy reference tracking")
)


@RULES.on(
    rf"(\b(?i:{_IDENTIFIED} (?:number|#)|(?:card|account|visa) ending (?:in|with))|\bID|\bBox"
    r"|#(?=\d{5}))( is|:)? ?(\d{4,}+)(?![\w%]|[-.,]\d)"
)
def _identifier(match: Match) -> str:
    return f"{match[1].replace('#', 'number')}{match[2] or ''} {numbers.digits(match[3])}"


RULES.replace(r"(?<=\d) ?[-–] ?(?=-?[\d.]{1,20} ?=)", "minus")
RULES.replace(rf"(?<![\w%°)-])[-–](?={_CURRENCY}?\.?\d)", "negative")
RULES.replace(r"(?<=\d) ?[x*] ?(?=\d)|(?<=\d)x\b", "times")
RULES.replace(r"(?<=\d) / (?=\d)", "divided by")
RULES.replace(r"#(?=\d)", "number")
RULES.replace(r"(?<![-=])<(?= ?[$£€]?\d)", "less than")
RULES.replace(r"(?<![-=])>(?= ?[$£€]?\d)", "greater than")
RULES.replace(r"~ ?(?=[$£€]?\d)", "about")


@RULES.on(rf"(?<![\w#]){_START}({_NUMBER})[eE]([-+]?)(\d{{1,3}})(?!\w|\.\d)")
def _scientific(match: Match) -> str:
    power = "negative " * (match[2] == "-") + numbers.cardinal(match[3])
    return f"{numbers.decimal(match[1])} times ten to the power of {power}"


@RULES.on(
    rf"(?:\bUS)?(?P<sign>{_CURRENCY}|\b{any_of(_CURRENCY_CODES)}) ?(?P<amount>{_NUMBER})"
    rf"(?:[-–](?P<upper>{_NUMBER}))?{_SCALE}{_PER_ANYTHING}"
    rf"(?P<range> ?[-–] ?(?={_CURRENCY}))?(?:[ -](?P<name>(?:dollar|pound|euro)s?)\b)?"
    r"(?P<hyphen>-(?=[A-Za-z]))?"
)
def _money(match: Match) -> str:
    names = CURRENCIES[_CURRENCY_CODES.get(match["sign"], match["sign"])]
    other_word = f" {match['name']}" if match["name"] not in (None, *names) else ""
    is_joined = match["hyphen"] or f"-{match['scale']}" in match[0]
    if is_joined or match["name"] == names[0] or follows(_ARTICLE, match):
        names = tuple(name for name in names[::2] for _ in range(2))  # it describes a noun
    scale = match["scale"] or _MULTIPLIERS.get((match["short"] or "").lower())
    if scale or match["upper"]:
        amounts = (numbers.decimal(amount) for amount in match.group("amount", "upper") if amount)
        words = " ".join(filter(None, (" to ".join(amounts), scale, names[1])))
    else:
        words = _amount(match["amount"], names)
    return words + _per(match) + (" to" if match["range"] else "") + other_word


@RULES.on(rf"{_START}({_NUMBER}) ?({_CURRENCY}|{any_of(_CURRENCY_CODES)}\b)")
def _money_sign_last(match: Match) -> str:
    return _amount(match[1], CURRENCIES[_CURRENCY_CODES.get(match[2], match[2])])


def _amount(written: str, names: tuple[str, ...]) -> str:
    whole, _, places = written.partition(".")
    if len(places) > 2 or (places and len(names) == 2):
        return f"{numbers.decimal(written)} {names[1]}"
    cents = int(places.ljust(2, "0"))
    parts = []
    if whole.strip("0") or not cents:
        parts.append(f"{numbers.cardinal(whole or '0')} {names[whole != '1']}")
    if cents:
        parts.append(f"{numbers.cardinal(str(cents))} {names[2 + (cents != 1)]}")
    return " and ".join(parts)


@RULES.on(rf"{_START}(?<!\d-)({_NUMBER}%?) ?[-–] ?(?={_NUMBER}(?!-\d))")
def _range(match: Match) -> str:
    return f"{match[1]} to"


RULES.replace(r"(?<=\d ft )(\d\d?) in\b(?! [a-z])", r"\1in")


@RULES.on(r"\b(\d)' ?(\d\d?)(?:\"|''|(?!\w))")
def _height(match: Match) -> str:
    return f"{numbers.cardinal(match[1])} foot {numbers.cardinal(match[2])}"


_RATING = re.compile(r"(?i)\b(?:rated|rating|scored?|g[ai]ve it)(?: it| of| is|:)?(?: an?)? \Z")


@RULES.on(r"(?<![\w./])(\d{1,3}(?:\.\d\d?)?)/(5|10|100)(?![\w/]|\.\d)( stars?\b)?")
def _rating(match: Match) -> str | None:
    is_rating = match[3] or "." in match[1] or match[1] == match[2] or follows(_RATING, match)
    return f"{match[1]} out of {match[2]}{match[3] or ''}" if is_rating else None


RULES.replace(r"(?<![\w/])0([1-9])/(\d\d)(?![\w/])", r"oh \1 \2")  # a date, or when a card expires


@RULES.on(
    rf"{_START}(?<!/)(?:(?P<whole>\d{{1,3}}) )?(?P<top>\d\d?)/(?P<bottom>[1-9]\d?|1000?)"
    rf"(?:st|nd|rd|th)?s?(?![\w/]|\.\d)(?: (?P<unit>(?!in\b){_UNIT})\b)?"
)
def _fraction(match: Match) -> str | None:
    whole, top, bottom, unit = match.group("whole", "top", "bottom", "unit")
    if int(top) >= int(bottom):
        return None
    words = numbers.fraction(top, bottom)
    if whole:
        words = f"{numbers.cardinal(whole)} and {'a half' if bottom == '2' else words}"
    if unit:
        words += " " + (_plural_unit(_UNITS[unit]) if whole else _UNITS[unit])
    return words


RULES.replace(r"\b24/7\b", "twenty-four seven")
RULES.replace(r"\b50/50\b", "fifty-fifty")
RULES.replace(r"(?<=\d)/(?=\d)", "over")
RULES.replace(r"(?<=\d):(?=\d\b)", "to")


@RULES.on(
    rf"{_START}(?<![A-Za-z])(?P<amount>{_NUMBER})(?P<gap>[ -]?)(?!W{STREET})(?P<unit>{_UNIT})"
    rf"(?P<power>\^[23])?{_PER}(?![\w'&]|\.\w)(?P<dot>\.(?= [a-z]))?"
)
def _measure(match: Match) -> str | None:
    if match["gap"] and match["unit"] in _ATTACHED_ONLY:
        return None
    unit = _UNITS[match["unit"]]
    if match["amount"] != "1" and match["gap"] != "-":
        unit = _plural_unit(unit)
    return f"{numbers.decimal(match['amount'])} {_POWERS[match['power']]}{unit}{_per(match)}"


def _plural_unit(unit: str) -> str:
    head, space, rest = unit.partition(" ")
    if not head.endswith("hertz"):
        head = {"foot": "feet", "inch": "inches"}.get(head, head + "s")
    return head + space + rest


@RULES.on(rf"{_START}(?<![A-Za-z])(?!401[kK]|[48]K)({_NUMBER})(k|K|M|bn)\b")
def _multiple(match: Match) -> str:
    return f"{numbers.decimal(match[1])} {_MULTIPLIERS[match[2].lower()]}"


@RULES.on(rf"{_START}(\d{{1,3}}(?:,\d{{3}})++|\d++)(?i:st|nd|rd|th)\b")
def _ordinal(match: Match) -> str:
    return numbers.ordinal(match[1])


RULES.replace(r"\^2(?!\.?\d)", "squared")
RULES.replace(r"\^3(?!\.?\d)", "cubed")
RULES.replace(r"(?<=[\w)])(?<![A-Za-z]{2})\^(?= ?\w)", "to the power of")


@RULES.on(_NUMBER)
def _number(match: Match) -> str:
    return numbers.bare(match[0])
