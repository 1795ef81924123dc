"""Reads what joins numbers (ranges, sums and ratios), and then every number that is left."""

import re

from stretto.models.text.en import money, numbers, units
from stretto.models.text.en.numbers import NUMBER, START
from stretto.models.text.rules import (
    BETWEEN_NUMBERS,
    SPACED_GROUPS,
    Match,
    Rules,
    follows,
    precedes,
)

RELATIONS = Rules(spaced=True, needs=r"\d")  # before prices and measures, which keep their digits
RULES = Rules(spaced=True, needs=r"[\d^]")

_NUMBERED = re.compile(r"(?i)\b(?:chapter|part|page|step|table|figure|episode) \Z")


@RELATIONS.on(
    rf"{SPACED_GROUPS}|(?<={money.SIGN})\d{{3}}(?: \d{{3}})++\b"
    rf"|{START}\d\d?(?:,\d\d){{1,6}},\d{{3}}(?!\d)"
    rf"|{START}[1-9]\d{{0,2}}(?:\.\d{{3}}){{2,}}+(?![\d.]?\d)"
)
def _thousands(match: Match) -> str | None:
    """Groups set off by spaces or dots, or as in India, become the usual ones."""
    if " " in match[0] and " 0" not in match[0] and follows(_NUMBERED, match):
        return None
    return re.sub(r"(?<=\d)(?=(?:\d{3}){1,12}\Z)", ",", re.sub(r"\D", "", match[0]))


RELATIONS.replace(
    r"(?<=\d) ?[-–] ?(?=-?[\d.]{1,20} ?[=+*×÷]\s?[-\d(a-z])"
    r"|(?:(?<=[=+*×÷] \d)|(?<=[=+*×÷] \d\d)) [-–] (?=\d)",
    "minus",
)
RELATIONS.replace(rf"(?<![\w%°)'\"-])[-–](?=(?:[A-Z]{{0,2}}{money.SIGN})?\.?\d)", "negative")
RELATIONS.replace(
    r"(?<=\d) ?\* ?(?=\d)|(?<=\d) ?[xX] ?(?=[\d.]{1,20} ?=)|(?<=\d) x (?=\d+\b(?! ?[a-z'\"]))",
    "times",
)
RELATIONS.replace(
    r"(?:(?<=[\d'\"])|(?<=\d[cm]m)|(?<=\d [cm]m)|(?<=\dft|\din)|(?<=\dm))(?<!\b0) ?[xX] ?(?=\d)",
    "by",
)
RELATIONS.replace(r"(?<=\d)x\b(?! ?[-+−=^<>])", "times")
RELATIONS.replace(
    r"(?<=\b(?:1[1-9]|20)\d\d) / (?=(?:1[1-9]|20)\d\d\b(?! ?=|\.\d))", "slash"
)  # two years
RELATIONS.replace(r"(?<=\d) / (?=\d)", "divided by")
RELATIONS.replace(r"(?<!\b[A-G])# ?(?=\d)", "number")
RELATIONS.replace(rf"(?<=[\d%]) ?~ ?(?={money.SIGN}?\d)", "to")
RELATIONS.replace(rf"~ ?(?={money.SIGN}?\.?\d)", "about")


@RELATIONS.on(rf"(?<![\w#]){START}({NUMBER})[eE]([-+]?)(\d{{1,3}})(?!\w|\.\d)")
def _scientific(match: Match) -> str:
    power = "negative " * (match[2] == "-") + numbers.cardinal(match[3])
    return f"{numbers.decimal(match[1])} times ten to the power of {power}"


_SHARE = re.compile(r" (?:split|chance|odds|mix|ratio|rule|partnership|portfolio|blend|basis)")


@RELATIONS.on(r"(?<![\w./-])(\d\d?)([-–/])(\d\d?)(?:/(365))?(?![\w/%-]|\.\d| \d/)")
def _pair(match: Match) -> str | None:
    """Two numbers that are said with nothing between them: 50-50, 24/7, an 80/20 split."""
    first, joint, second, third = match.groups("")
    is_share = int(first) + int(second) == 100 and (int(first) >= 50 or precedes(_SHARE, match))
    is_idiom = (first, second) in (("24", "7"), ("20", "20"), ("7", "7"), ("9", "11"))
    if (first, second) == ("9", "11") and (
        joint != "/" or match.string.startswith(" of", match.end())
    ):
        return None
    if is_share or is_idiom or (first == second and joint != "/"):
        said = [
            numbers.cardinal(first),
            numbers.cardinal(second),
            third and numbers.in_pairs(third),
        ]
        return "-".join(said[:2]) if first == second else " ".join(said).strip()
    return None


_RATING = re.compile(r"(?i)\b(?:rated|rating|scored?|g[ai]ve it)(?: it| of| is|:)?(?: an?)? \Z")


@RELATIONS.on(r"(?<![\w./])(\d{1,3}(?:\.\d\d?)?)/(5|10|100)(?![\w/]|\.\d)( stars?\b)?")
def _rating(match: Match) -> str | None:
    is_rating = match[3] or "." in match[1] or match[1] == match[2] or follows(_RATING, match)
    return f"{match[1]} out of {match[2]}{match[3] or ''}" if is_rating else None


RELATIONS.replace(
    r"(?<![\w/])0([1-9])/(\d\d)(?![\w/])",
    lambda m: " ".join(numbers.pair(int(n)) for n in m.groups()),
)  # when a card expires


_LEADING_ZERO = re.compile(r"0(?!\.\d)")
_SMALL = re.compile(r"\d{1,3} [a-z]")
_MEASURE = re.compile(rf"\d++ ?(?!in\b){units.UNIT}\b")


@RELATIONS.on(
    rf"{START}(?<![\w-])(?<!{money.SIGN})(?<!{money.SIGN} )"
    rf"(?P<first>{NUMBER}(?:/\d++)?(?:[%'\"]|°[CF]?|[a-zA-Z]{{1,3}}\b)?)"
    rf" ?[-–] ?(?={NUMBER}(?!-\d))(?P<fraction>(?=\d/\d\d?\b))?"
)
def _range(match: Match) -> str | None:
    is_mixed_number = match["fraction"] is not None and match[0][:-1].isdigit()  # 1-1/2
    if is_mixed_number:
        return None
    first = match["first"]
    if len(first) > 2 and first.isdigit() and precedes(_LEADING_ZERO, match):
        return f"{numbers.digits(first)},"
    if len(first) == 4 and first.isdigit() and " " in match[0] and precedes(_SMALL, match):
        return f"{first},"  # a dash after a year
    is_measured = len(first) == 4 and first.isdigit() and precedes(_MEASURE, match)  # so not a year
    return f"{numbers.cardinal(first) if is_measured else first} to"


RULES.replace(r"(?<=\d)/(?=\d)", "over")
RULES.replace(r"(?<=\d):(?=\d(?!\d)|\d{3}|\d,\d)", "to")
RULES.replace(BETWEEN_NUMBERS, ", ")


@RULES.on(
    rf"{START}(?<![A-Za-z])(?![48]K|\d{{5}}K)({NUMBER})(k|K|M|bn|mn|tn|(?:(?<=\.\d)|(?<=\.\d\d))B)\b"
)
def _multiple(match: Match) -> str:
    return f"{numbers.decimal(match[1])} {money.MULTIPLIERS[match[2].lower()]}"


@RULES.on(rf"{START}(\d{{1,3}}(?:,\d{{3}})++|\d++)(?i:st|nd|rd|th)(s?)\b")
def _ordinal(match: Match) -> str:
    return numbers.ordinal(match[1]) + match[2]


RULES.replace(r"\^2(?!\.?\d)", "squared")
RULES.replace(r"\^3(?!\.?\d)", "cubed")
RULES.replace(r"(?<=[\w)]) ?\^ ?-", "to the power of negative")
RULES.replace(r"(?<=[\w)]) ?\^(?= ?[\w(])", "to the power of")

_BEFORE_YEAR = re.compile(
    r"(?i)(?:\b(?:in|the|since|of|by|from|until|his|her|their|to|and)|'s|,) \Z"
)
_LETTER = re.compile("(?<!000)[A-Za-z]")
_PLURAL_NOUN = re.compile(
    r" (?:people|men|women|feet|(?!(?:[ai]s|[hw]as|does|his|its|this|thus|calls"
    r"|operators)\b)[a-z]+s)\b"
)


@RULES.on(NUMBER)
def _number(match: Match) -> str:
    written = match[0]
    if written.isdigit() and (
        (len(written) > 4 and precedes(_LETTER, match))
        or (written == "911" and not precedes(_PLURAL_NOUN, match))
    ):
        return numbers.digits(written)
    could_be_year = written.isdigit() and len(written) == 4 and "1100" < written < "1900"
    counts = could_be_year and precedes(_PLURAL_NOUN, match) and not follows(_BEFORE_YEAR, match)
    return numbers.cardinal(written) if counts and written[2:] != "00" else numbers.bare(written)
