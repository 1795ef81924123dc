"""Reads web, email and street addresses."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.en.abbreviations import MONTHS, full_stop
from stretto.models.text.rules import Match, Rules, follows
from stretto.models.text.tables import any_of, word_map

RULES = Rules(spaced=True, needs=r"[\d@/]|\.\w")

_IN_ADDRESS = word_map(
    """
    . dot, / slash, @ at, - dash, _ underscore, : colon, ? question mark, = equals, & and, # hash,
    + plus, % percent, ~ tilde
    """
)
_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|ca|au|eu|cn|jp|tv|ly"
_HOST = r"[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)"
_TAIL = r"[^\s<>\"()\[\]|—]*+"


@RULES.on(
    rf"\b(?:https?://|(?=www\.\w))(?P<url>\w{_TAIL})"
    rf"|(?<![\w.+-])(?P<mail>\w[\w.+-]*+@{_HOST}++)"
    rf"|(?<![\w.-])(?P<site>(?:[A-Za-z\d-]++\.){{1,6}}(?:{_DOMAINS})\b(?:/{_TAIL})?)"
)
def _web_address(match: Match) -> str:
    written = match["url"] or match["mail"] or match["site"]
    address = written.rstrip(".,;:!?'/")
    words = []
    for part in re.findall(r"[A-Za-z]+|\d+|\S", address):
        if part.isdigit():
            part = numbers.bare(part) if len(part) <= 4 else numbers.digits(part)
        elif part in ("a", "io", "de", "ca", "au", "ly", "id"):
            part = " ".join(part.upper())
        words.append(_IN_ADDRESS.get(part, part))
    return " ".join(words) + written[len(address) :].lstrip("/")


_COMPASS = word_map(
    "N north, S south, E east, W west, NE northeast, NW northwest, SE southeast, SW southwest"
)
_STREETS = word_map(
    """
    St street, Ave avenue, Rd road, Blvd boulevard, Dr drive, Ln lane, Ct court, Pl place,
    Pkwy parkway, Hwy highway, Ter terrace, Cir circle, Sq square
    """
)
_STREET = any_of([*_STREETS, *map(str.capitalize, _STREETS.values())])
_BEFORE_DATE = re.compile(rf"\b(?:(?i:in|by|since|until)|{any_of(MONTHS)}(?: \d\d?,)?) \Z")
_PLURAL = re.compile(r" (?!(?:[ai]s|[hw]as|does|across|towards)\b)[a-z]+s\b")


@RULES.on(
    rf"(?=\d)(?<![\w$£€.,:/-])(?P<house>\d{{1,5}})(?P<flat>[A-Z]?) "
    rf"(?:(?P<side>{any_of(_COMPASS)})\.? )?"
    rf"(?P<name>(?:(?:[A-Z][A-Za-z']{{1,20}}|\d{{1,3}}[a-z]{{2}}) ){{1,3}}?)(?P<kind>{_STREET})\b"
    r"(?:\.? (?P<quarter>[NS][EW])\b|\.)?"
)
def _street_address(match: Match) -> str | None:
    if follows(_BEFORE_DATE, match):  # "In 1980 Mount St. Helens"
        return None
    house, flat, side, name, kind, quarter = match.groups("")
    counts = name.split()[0].isupper() or _PLURAL.match(match.string, match.end())
    if counts and not side and kind not in _STREETS:  # "500 GB Hard Drive", "9 Wall Street banks"
        return None
    said = [_house_number(house), flat, _COMPASS.get(side), name.strip(), _STREETS.get(kind, kind)]
    stop = full_stop(match) if kind in _STREETS else "." * match[0].endswith(".")
    return " ".join(filter(None, [*said, _COMPASS.get(quarter)])) + stop


def _house_number(written: str) -> str:
    if len(written) > 4 or written.startswith("0"):
        return numbers.digits(written)
    return numbers.year(written) if len(written) > 2 else numbers.cardinal(written)


# Without Idaho's ID, which before a number is more often an identifier.
_STATES = word_map(
    """
    AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut,
    DC D C, DE Delaware, FL Florida, GA Georgia, HI Hawaii, IL Illinois, IN Indiana, IA Iowa,
    KS Kansas, KY Kentucky, LA Louisiana, ME Maine, MD Maryland, MA Massachusetts, MI Michigan,
    MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska, NV Nevada,
    NH New Hampshire, NJ New Jersey, NM New Mexico, NY New York, NC North Carolina,
    ND North Dakota, OH Ohio, OK Oklahoma, OR Oregon, PA Pennsylvania, RI Rhode Island,
    SC South Carolina, SD South Dakota, TN Tennessee, TX Texas, UT Utah, VT Vermont, VA Virginia,
    WA Washington, WV West Virginia, WI Wisconsin, WY Wyoming
    """
)


@RULES.on(rf", ({any_of([*_STATES, *_STATES.values(), 'Idaho'])}) (\d{{5}}(?:-\d{{4}})?)\b")
def _state_and_zip_code(match: Match) -> str:
    code = ", ".join(map(numbers.digits, match[2].split("-")))
    return f", {_STATES.get(match[1], match[1])} {code}"
