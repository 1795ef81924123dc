"""Reads symbols and punctuation."""

from stretto.models.text.en.quantities import CURRENCIES
from stretto.models.text.rules import Match, Rules
from stretto.models.text.tables import any_of, word_map

DASHES = Rules(spaced=True, needs="[-–—]")
SYMBOLS = Rules(spaced=True, needs=r"[^A-Za-z ,.!?'\"-]|\.[A-Za-z]")

# A dash between two numbers is left for the rules that read ranges and sums.
DASHES.replace(r"—|--++|(?<=[A-Za-z])–(?=[A-Za-z])", ",")
DASHES.replace(r"(?<![\d%]) [-–] | [-–] (?![-\d$£€])", ",")
# A stammer that opens a speech, as in "W-what?", would be said as the letter's name.
DASHES.replace(r'(?<=")(?i:([b-df-hj-np-tv-z]h?)-(?:\1-){0,4}(?=\1))(?!day|test)(?=[a-z]{2})', "")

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


SYMBOLS.replace(r"(?<=[A-Za-z]{3}) > (?=[A-Z][a-z])", ",")  # a path through menus
SYMBOLS.replace(r"(?<=\w) < ", "less than")
SYMBOLS.replace(r"(?<=\w) > ", "greater than")
SYMBOLS.replace(r"(?<=\b[A-G])#", "sharp")
SYMBOLS.replace(r"(?<!\w)#(?=[A-Za-z])", "hashtag")
SYMBOLS.replace(r"(?<=\w)\.(?=[a-z])|(?<!\S)\.(?=[A-Za-z])", "dot")
SYMBOLS.replace(r"(?<=\band)/(?=or\b)", "")
SYMBOLS.replace(r"(?<!/)/(?=\w)", "slash")
SYMBOLS.replace(r"[:;()\[\]{}|–•·、]", ",")
SYMBOLS.replace(r"[。\n]", ".")
