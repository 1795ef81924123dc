"""Reads addresses, symbols and punctuation."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.en.quantities import CURRENCIES
from stretto.models.text.rules import Match, Rules
from stretto.models.text.tables import any_of, word_map

ADDRESSES = Rules(spaced=True)
DASHES = Rules(spaced=True)
SYMBOLS = Rules(spaced=True)

_IN_ADDRESS = word_map(
    """
    . dot, / slash, @ at, - dash, _ underscore, : colon, ? question mark, = equals, & and, # hash,
    + plus, % percent, ~ tilde
    """
)
_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|ca|au|eu|cn|jp|tv|ly"
_HOST = r"[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)"
_TAIL = r"[^\s<>\"()\[\]|—]*+"


@ADDRESSES.on(
    rf"\b(?:https?://|(?=www\.\w))(?P<url>\w{_TAIL})"
    rf"|(?<![\w.+-])(?P<mail>\w[\w.+-]*+@{_HOST}++)"
    rf"|(?<![\w.-])(?P<site>(?:[A-Za-z\d-]++\.){{1,6}}(?:{_DOMAINS})\b(?:/{_TAIL})?)"
)
def _address(match: Match) -> str:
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


# A dash between two numbers is left for the rules that read ranges and sums.
DASHES.replace(r"—|--++|(?<=[A-Za-z])–(?=[A-Za-z])", ",")
DASHES.replace(r"(?<![\d%])(?<![\d ][AaPp][Mm])(?<!\.[Mm]\.) [-–] | [-–] (?![-\d$£€])", ",")

_NAMES = word_map(
    """
    & and, % percent, ‰ per mille, @ at, + plus, = equals, == equals, × times, ÷ divided by,
    ± plus or minus, ≈ approximately, ≠ is not equal to, != is not equal to,
    ≤ less than or equal to, <= less than or equal to, ≥ greater than or equal to,
    >= greater than or equal to, ∞ infinity,
    √ square root of, ° degrees, °C degrees celsius, °F degrees fahrenheit, § section, © copyright,
    → to, -> to, => to
    """
) | {sign: names[1] for sign, names in CURRENCIES.items()}


@SYMBOLS.on(any_of(_NAMES))
def _symbol(match: Match) -> str:
    return _NAMES[match[0]]


@SYMBOLS.on(r"\b([A-Za-z]++)\(s\)")
def _optional_plural(match: Match) -> str:
    return match[1] + "s"


SYMBOLS.replace(r"(?<=\w) < ", "less than")
SYMBOLS.replace(r"(?<=\w) > ", "greater than")
SYMBOLS.replace(r"(?<=\b[A-G])#", "sharp")
SYMBOLS.replace(r"(?<!\w)#(?=[A-Za-z])", "hashtag")
SYMBOLS.replace(r"(?<=\w)\.(?=[a-z])|(?<!\S)\.(?=[A-Za-z])", "dot")
SYMBOLS.replace(r"(?<=\band)/(?=or\b)", "")
SYMBOLS.replace(r"(?<!/)/(?=\w)", "slash")
SYMBOLS.replace(r"[:;()\[\]{}|–•·、]", ",")
SYMBOLS.replace(r"[。\n]", ".")
