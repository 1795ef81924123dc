"""Reads measures: a number and its unit."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.en.addresses import COMPASS
from stretto.models.text.en.numbers import NUMBER, START
from stretto.models.text.rules import Match, Rules, follows, near, precedes
from stretto.models.text.tables import any_of, word_map, word_set

RULES = Rules(spaced=True, needs=r"[\d/]|per ")

_UNITS = word_map(
    """
    km kilometer, m meter, cm centimeter, mm millimeter, nm nanometer, mcm micrometer, mi mile,
    yd yard, yds yard, ft foot, in inch, nmi nautical mile, ha hectare, ac acre, sqft square foot,
    sqm square meter, kg kilogram, kgs kilogram, g gram, mg milligram, mcg microgram, ug microgram,
    ng nanogram, lb pound, lbs pound, oz ounce, kms kilometer, L liter, l liter, ml milliliter,
    mL milliliter, cl centiliter, dl deciliter, dL deciliter, mcL microliter, cc C C, gal gallon,
    qt quart, tbsp tablespoon, tsp teaspoon, bbl barrel, h hour, hr hour, hrs hour, min minute,
    mins minute, s second, sec second, secs second, ms millisecond, mcs microsecond, ns nanosecond,
    wk week, wks week, mo month, mos month, mth month, yr year, yrs year, mph mile per hour,
    kph kilometer per hour, kmh kilometer per hour, kmph kilometer per hour, kn knot, kts knot,
    mpg mile per gallon, rpm revolution per minute, bpm beat per minute, wpm word per minute,
    fps frame per second, dpi dot per inch, ppi pixel per inch, ppm part per million,
    ppb part per billion, kB kilobyte, KB kilobyte, MB megabyte, GB gigabyte, TB terabyte,
    PB petabyte, KiB kibibyte, MiB mebibyte, GiB gibibyte, Mb megabit, Gb gigabit, Mbit megabit,
    Gbit gigabit, kbps kilobit per second, Mbps megabit per second, Gbps gigabit per second,
    Hz hertz, kHz kilohertz, MHz megahertz, GHz gigahertz, THz terahertz, W watt, mW milliwatt,
    kW kilowatt, MW megawatt, GW gigawatt, TW terawatt, Wh watt-hour, kWh kilowatt-hour,
    MWh megawatt-hour, GWh gigawatt-hour, TWh terawatt-hour, hp horsepower, V volt, mV millivolt,
    kV kilovolt, mA milliamp, Ah amp-hour, mAh milliamp-hour, kJ kilojoule, MJ megajoule,
    eV electron-volt, cal calorie, kcal kilocalorie, kN kilonewton, Nm newton-meter, Pa pascal,
    hPa hectopascal, kPa kilopascal, MPa megapascal, GPa gigapascal, mbar millibar,
    atm atmosphere, psi pound per square inch, mmHg millimeter of mercury, inHg inch of mercury,
    mol mole, mmol millimole, mcmol micromole, mSv millisievert, dB decibel, lm lumen, px pixel,
    MP megapixel, pt point, pts point, pcs piece, deg degree, ° degree, °C degree celsius,
    °F degree fahrenheit
    """
)
# In another case these are other things: a state, a title, a machine.
_CASE_MATTERS = word_set(
    "in mi ms mm nm ma pa mo ha ah ac cl dl pt mp atm wh ev kn lm ns hp cc mw mb gb ng"
)
_UNITS = (
    {
        variant: name
        for unit, name in _UNITS.items()
        if len(unit) > 1 and unit.lower() not in _CASE_MATTERS
        for variant in (unit.lower(), unit.upper(), unit.capitalize())
    }
    | word_map("mb megabyte, gb gigabyte, v volt, w watt, °c degree celsius, °f degree fahrenheit")
    | {"fl oz": "fluid ounce", "fl. oz": "fluid ounce", "° C": _UNITS["°C"], "° F": _UNITS["°F"]}
    | _UNITS
)
# After a space these are more likely a word or a label.
_ATTACHED_ONLY = word_set("in s l v w Ah Mins Cal Sec SEC Gal Mol")
_DIVISORS = word_map(
    "d day, ea item, pc piece, pp person, nt night, qtr quarter, doz dozen, y year, Mo month"
)
_PERIODS = word_set("second minute hour day night week month year person")
_POWERS = word_map("2 square, 3 cubic, sq square, cu cubic")
_LENGTHS = word_set("km m cm mm mi yd ft in")
_AFTER_INCHES = re.compile(r"\)|\Z| (?:by|wide|long|tall|thick)\b(?! [a-z]{4})")
_WEATHER = re.compile("(?i)pressure|barometer|storm|hurricane")
_SAME_IN_PLURAL = ("hertz", "horsepower", "C")

UNIT = any_of(_UNITS)
_AREA = r"(?:(?P<area>sq|cu)\.? ?)?"
_POWER = r"(?:\^?(?P<power>[23]))?"
_DIVISOR = r"(?:(?:sq|cu)\.? )?{}(?:\^?[23])?(?!\w)"
_PER = rf"(?P<per>(?:(?:/| / | per ){_DIVISOR.format(any_of([*_UNITS, *_PERIODS, 'd']))})*+)"
PER_ANYTHING = (
    rf"(?P<per>(?:(?:/ ?| / (?=[a-z])){_DIVISOR.format('[A-Za-z]++')}|/(?=\d+ ?[a-z]))*+)"
)
ARTICLE = re.compile(r"(?:\ban?|(?<!\w )\bAn?) \Z")


def name(unit: str, *, plural: bool) -> str:
    words = _UNITS[unit].split()
    head = int(words[0] in ("square", "fluid", "nautical"))
    if plural and not words[head].endswith(_SAME_IN_PLURAL):
        words[head] = {"foot": "feet", "inch": "inches"}.get(words[head], words[head] + "s")
    return " ".join(words)


def per(match: Match) -> str:
    """The words for a match's group `per`, such as "/sq ft/mo"."""
    words = ""
    for divisor in re.split(r" ?/ ?| per ", match["per"])[1:]:
        *prefix, unit = divisor.replace(".", "").replace("^", "").split() or [""]
        unit, power = unit.rstrip("23"), "".join(prefix) or unit[-1:]
        said = _DIVISORS.get(unit) or _UNITS.get(unit, unit)
        if power in _POWERS:
            said = f"{_POWERS[power]} {said}" if unit in _LENGTHS else f"{said} squared"
        words += f" per {said}"
    return words


@RULES.on(
    rf"{START}(\d{{1,3}})° ?(\d\d?(?:\.\d++)?)'(?: ?(\d\d?(?:\.\d++)?)(?:\"|''))?(?: ?([NSEW])\b)?"
)
def _coordinates(match: Match) -> str:
    parts = zip(match.groups(), ("degree", "minute", "second"), strict=False)
    said = [f"{numbers.decimal(n)} {unit}{'s' * (n != '1')}" for n, unit in parts if n]
    return " ".join([*said, COMPASS.get(match[4], "")]).strip()


@RULES.on(r"(?<=\d)° ?([NSEW])\b")
def _latitude(match: Match) -> str:
    return f"degrees {COMPASS[match[1]]}"


@RULES.on(r"(?<![\w.])(\d{1,3})'[ -]?((?:1[01]|\d)(?:\.\d++| \d/\d)?)(?:\"|''|(?!\w))")
def _feet_and_inches(match: Match) -> str:
    return f"{numbers.cardinal(match[1])} foot {match[2]}"


_OPENING = {mark: re.compile(rf"(?<![\w.,!?]){mark}(?!\d\ds?\b(?!{mark}))(?=\S)") for mark in "'\""}
_CLOSING = {mark: re.compile(rf"(?<=[^\s\d]){mark}(?![\w])") for mark in "'\""}
_SPEAKER = re.compile(r",? (?:(?:he|she|they|I|we|[A-Z]\w+) )?(?:said|says|asked|replied)\b")
_NOUN = re.compile(
    r" (?!wide|long|tall|high|deep|thick|from|apart|away|across|with|above|below|and|for"
    r"|was)(?:[A-Za-z]{3}|TV)"
)
_LONGEST_QUOTATION = 200


@RULES.on(
    r"(?<![\w.'])(?P<amount>\d{1,3}(?:,\d{3}|/\d\d?)?(?:\.\d++)?|\.\d++)(?P<mark>''|[\"'])"
    r"(?![A-WYZa-wyz\d])"
)
def _foot_or_inch_mark(match: Match) -> str | None:
    mark, text = match["mark"], match.string
    if mark in _OPENING:
        before = text[max(match.start() - _LONGEST_QUOTATION, 0) : match.start() + 1]
        opened = max((each.end() for each in _OPENING[mark].finditer(before)), default=0)
        following = text.find(mark, match.end(), match.end() + _LONGEST_QUOTATION)
        closes_later = following >= 0 and _CLOSING[mark].match(text, following)
        if (opened and mark not in before[opened:] and not closes_later) or precedes(
            _SPEAKER, match
        ):
            return None
    unit = "ft" if mark == "'" else "in"
    return f"{match['amount']} {_UNITS[unit]}" if precedes(_NOUN, match) else match["amount"] + unit


RULES.replace(
    r"(?:(?<=\b9\d\d)|(?<=\b10[0-8]\d)) ?mb\b", lambda m: "mbar" if near(_WEATHER, m) else None
)
RULES.replace(r"(?<=\d ft )(\d\d?) in\b(?! [a-z])", r"\1in")


@RULES.on(
    rf"{START}(?<!/)(?:(?P<whole>(?!19\d\d|20\d\d)\d{{1,4}})[ -])?(?P<top>\d\d?)/"
    r"(?P<bottom>[1-9]\d?|1000?)"
    rf"(?:st|nd|rd|th)?s?(?:(?: |(?=in))(?P<unit>(?!(?<= )in\b){UNIT})\b|(?![\w/]|\.\d))"
)
def _fraction(match: Match) -> str | None:
    whole, top, bottom, unit = match.group("whole", "top", "bottom", "unit")
    if int(top) >= int(bottom):
        return f"{whole} and {match[0][len(whole) + 1 :]}" if whole and len(top) == 1 else None
    if top == "0":
        return None
    could_be_day = 1 < int(top) <= 12 < int(bottom) <= 31 and bottom not in ("16", "20")
    if (
        could_be_day
        and match[0] == f"{top}/{bottom}"
        and not match.string.startswith(" of", match.end())
    ):
        return f"{numbers.cardinal(top)} {bottom}"
    words = numbers.fraction(top, bottom)
    if whole:
        words = f"{numbers.cardinal(whole)} and {'a half' if bottom == '2' else words}"
    return f"{words} {name(unit, plural=bool(whole))}" if unit else words


@RULES.on(
    rf"{START}(?<![A-Za-z])(?P<amount>{NUMBER})(?P<scale> (?:thousand|[mb]illion|trillion))?"
    rf"(?P<gap>[ -]?){_AREA}(?P<unit>{UNIT}){_POWER}{_PER}(?![\w'&]|\.\w)(?P<dot>\.(?= [a-z]))?"
)
def _measure(match: Match) -> str | None:
    unit, power = match["unit"], _POWERS.get(match["area"] or match["power"])
    is_word = match["gap"] == " " and unit in _ATTACHED_ONLY and not (power or match["per"])
    is_inches = unit == "in" and (match["dot"] or precedes(_AFTER_INCHES, match))
    if (is_word and not is_inches) or (power and unit.lower() not in _LENGTHS):
        return None
    if match["gap"] == "-" and unit in _ATTACHED_ONLY:  # "2-in-1"
        return None
    is_one = match["amount"] == "1" and not match["scale"]
    plural = not (is_one or match["gap"] == "-" or follows(ARTICLE, match))
    words = (
        numbers.decimal(match["amount"]) + (match["scale"] or ""),
        power,
        name(unit, plural=plural),
    )
    return " ".join(filter(None, words)) + per(match)


@RULES.on(rf"(?<![\w/])(km|mi|m|ft|mg|kg|g|mmol|MB|GB)(?=/){_PER}(?![\w/])")
def _unit_alone(match: Match) -> str | None:
    return name(match[1], plural=True) + per(match) if match["per"] else None


_PLAIN_DIVISOR = any_of(
    [*_PERIODS, *(u for u in _UNITS if len(u) > 1 and u not in ("in", "Pa", "cc"))]
)


@RULES.on(
    rf"(?P<per>(?:(?<=[\d%])/|(?<=[a-z]{{3}})/(?!{any_of(_PERIODS)})|(?<=\w) per )"
    rf"{_DIVISOR.format(_PLAIN_DIVISOR)})(?![/.]\w)"
)
def _rate(match: Match) -> str:
    """A divisor with no unit before it: "12/kg", "tokens/sec"."""
    return per(match).strip()
