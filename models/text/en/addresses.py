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
_DOMAINS = (
    "com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|ca|au|eu|cn|jp|tv|ly|biz|xyz|ru|kr|nz|nl|br"
    "|COM|ORG|NET|EDU|GOV"
)
_HOST = r"[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)"
_TAIL = r"[^\s<>\"()\[\]|—]*+"


@RULES.on(
    rf"\b(?:(?i:https?)://|(?=(?i:www)\.\w|(?:s?ftp|file|wss?|ssh|s3)://))(?P<url>\w{_TAIL})"
    rf"|(?<![\w.+-])(?P<mail>\w[\w.+-]*+@(?:{_HOST}++(?:/{_TAIL})?|[A-Za-z]++\b))"
    rf"|(?<![\w.-])(?P<site>(?:[A-Za-z\d-]++\.){{1,6}}(?:(?:{_DOMAINS})\b|[a-z]{{2,6}}(?=/\w))"
    rf"(?:(?::\d++)?/{_TAIL})?)"
)
def _web_address(match: Match) -> str:
    written = match["url"] or match["mail"] or match["site"]
    address = written.rstrip(".,;:!?'/")
    words = []
    for part in re.findall(r"[A-Za-z]+|\d+|\S", address):
        if part.isdigit():
            is_number = len(part) < 3 or (len(part) == 4 and (part < "2100" or part.endswith("00")))
            part = numbers.bare(part) if is_number else numbers.digits(part)
        elif part in ("a", "io", "de", "ca", "au", "ly", "id"):
            part = " ".join(part.upper())
        words.append(_IN_ADDRESS.get(part, part))
    return " ".join(words) + written[len(address) :].lstrip("/")


COMPASS = word_map(
    "N north, S south, E east, W west, NE northeast, NW northwest, SE southeast, SW southwest"
)
_STREETS = word_map(
    """
    St street, Ave avenue, Rd road, Blvd boulevard, Dr drive, Ln lane, Ct court, Pl place,
    Pkwy parkway, Hwy highway, Ter terrace, Cir circle, Sq square, Expy expressway
    """
)
_STREETS |= {short.lower(): word for short, word in _STREETS.items()}
_STREET = any_of([*_STREETS, *map(str.capitalize, _STREETS.values()), "street", "avenue", "road"])
_BEFORE_DATE = re.compile(rf"\b(?:(?i:in|by|since|until)|{any_of(MONTHS)}(?: \d\d?,)?) \Z")
_PLURAL = re.compile(r" (?!(?:[ai]s|[hw]as|does|across|towards)\b)[a-z]+s\b")


@RULES.on(
    rf"(?=\d)(?<![\w$£€.,:/-])(?P<house>\d{{1,5}})(?P<flat>[A-Z]?) "
    rf"(?:(?P<side>{any_of(COMPASS)})\.? )?"
    rf"(?P<name>(?:(?:[A-Z][A-Za-z']{{1,20}}|\d{{1,3}}[a-z]{{2}}) ){{1,3}}?)(?P<kind>{_STREET})\b"
    r"(?!(?<=dr)\.? [A-Z])"
    r"(?:\.? (?P<quarter>[NS][EW])\b|\.)?"
)
def _street_address(match: Match) -> str | None:
    if follows(_BEFORE_DATE, match):  # "In 1980 Mount St. Helens"
        return None
    house, flat, side, name, kind, quarter = match.groups("")
    counts = name.split()[0].isupper() or _PLURAL.match(match.string, match.end())
    if counts and not side and kind not in _STREETS:  # "500 GB Hard Drive", "9 Wall Street banks"
        return None
    said = [_house_number(house), flat, COMPASS.get(side), name.strip(), _STREETS.get(kind, kind)]
    stop = full_stop(match) if kind in _STREETS else "." * match[0].endswith(".")
    return " ".join(filter(None, [*said, COMPASS.get(quarter)])) + stop


@RULES.on(
    rf"(?<=\d )({any_of(COMPASS)})\.?(?= (?:\d{{1,3}}(?i:st|nd|rd|th)\b|Broadway|Main\b"
    rf"|(?:\w{{1,20}} ){{1,2}}(?i:{_STREET}|way|plaza)\b))"
)
def _side_of_town(match: Match) -> str:
    return COMPASS[match[1]]


@RULES.on(r"(?<=\d(?:st|nd|rd|th) )(st|ave|rd|blvd)\b\.?")
def _numbered_street(match: Match) -> str:
    return _STREETS[match[1]] + full_stop(match)


def _house_number(written: str) -> str:
    if len(written) > 4 or written.startswith("0"):
        return numbers.digits(written)
    return numbers.in_pairs(written) if len(written) > 2 else numbers.cardinal(written)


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


@RULES.on(
    rf"(?:, |(?<=[a-z]) )({any_of([*_STATES, *_STATES.values(), 'Idaho', 'D.C.'])}),? "
    rf"(\d{{5}}(?:-\d{{4}})?)\b"
    r"(?! (?!is|was)[a-z]+s\b| people)"
)
def _state_and_zip_code(match: Match) -> str:
    code = ", ".join(map(numbers.digits, match[2].split("-")))
    return f", {_STATES.get(match[1], match[1])} {code}"
