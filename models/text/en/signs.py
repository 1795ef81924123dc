"""Reads symbols and punctuation."""

import re

from stretto.models.text.en import money
from stretto.models.text.rules import Match, Rules, follows, precedes
from stretto.models.text.sign_names import any_sign, english_name
from stretto.models.text.tables import any_of, word_map, word_set

DASHES = Rules(spaced=True, needs="[-–—]")
GRADES = Rules(spaced=True, needs="[A-DOh][-−+]")  # before numbers, while B-12 is still whole
SYMBOLS = Rules(spaced=True, needs=r"[^A-Za-z ,.!?'\"-]|\.[A-Za-z]|-[a-z]\b|[A-G]b m")

# Between single letters and numbers, a dash is a minus sign.
DASHES.replace(r"(?:(?<=\b[b-z])|(?<=\d[a-z])|(?<=\^\d)) [-–] (?=\d|[b-z]\b)", "minus")
# A dash between two numbers is left for the rules that read ranges and sums.
DASHES.replace(r"—|--++|(?<=[A-Za-z])–(?=[A-Za-z])", ",")
DASHES.replace(r"(?<![\d%])(?<!\d{3}\)) [-–] | [-–] (?![-\d$£€])", ",")

_MID_SENTENCE = re.compile(r"[a-z] \Z")
# These begin with a letter's name.
_NOT_STAMMERS = word_set(
    """
    d-day t-test t-tests t-top b-ball b-boy b-boys b-box c-clamp c-class c-corp c-clef c-channel
    r-rated s-shaped s-series f-factor g-gauge l-lysine l-leucine t-tube p-phase e-edition e-entry
    """
)


@DASHES.on(
    r"(?i)(?<![\w'-])([a-z]|[cstw]h|[bcfgpt][lr]|s[cklmnptw]|dr)-(?:\1-){0,4}(?=\1)([a-z']++)"
)
def _stammer(match: Match) -> str | None:
    """The first sound of "W-what?" would be said as the letter's name."""
    is_letters = len(match[2]) <= len(match[1]) and match[2] != "I"
    is_name = match[1].isupper() and match[2].islower() and follows(_MID_SENTENCE, match)  # a C-cup
    return None if is_letters or is_name or match[0].lower() in _NOT_STAMMERS else match[2]


_COMPOUNDS = word_map(
    """
    == equals, === equals, != is not equal to, <= less than or equal to, -> to, => to, <- from,
    >= greater than or equal to, °C degrees celsius, °F degrees fahrenheit, +/- plus or minus,
    && and, §§ sections
    """
)
_BLOOD = re.compile(r"(?i)\b(?:blood|type|group|donor)")
_LABEL = re.compile(r"(?i)\b(?:plan|option|part|section|appendix|exhibit|vitamin|step|phase) \Z")
# As in "B- and T-cells".
_SHARED_ENDING = re.compile(r",? (?:and|or) [A-Za-z]++-(?!neg|pos|minus|plus)[a-z]")
_KEY, _PRESS = (
    re.compile(r" (?:key|sign|button)"),
    re.compile(r"(?i)\b(?:press|dial|hit|enter|followed by)\b.*\Z"),
)


@SYMBOLS.on(any_of(_COMPOUNDS))
def _compound(match: Match) -> str:
    return _COMPOUNDS[match[0]]


@SYMBOLS.on(r"\b([A-Za-z]++)\(s\)")
def _optional_plural(match: Match) -> str:
    return match[1] + "s"


@GRADES.on(r"(?<![\w-])(AB|Rh|[A-DO])([-−+])(?![\w+-])")
def _blood_group_or_grade(match: Match) -> str | None:
    if match[2] == "-" and (follows(_LABEL, match) or precedes(_SHARED_ENDING, match)):
        return None
    near = match.string[max(match.start() - 40, 0) : match.end() + 40]
    is_blood = match[1] in ("AB", "Rh", "O") or _BLOOD.search(near)
    words = ("negative", "positive") if is_blood else ("minus", "plus")
    return f"{match[1]}-{words[match[2] == '+']}"


@SYMBOLS.on(r"\b([A-G])([#♯♭♮]|b(?= (?:major|minor)))")
def _note(match: Match) -> str:
    """The hyphen keeps A from being read as the article."""
    sign = {"#": "♯", "b": "♭"}.get(match[2], match[2])
    return match[1] + ("-" if match[1] == "A" else " ") + english_name(sign)


@SYMBOLS.on("#")
def _hash(match: Match) -> str | None:
    if follows(_PRESS, match) or precedes(_KEY, match):
        return "pound"
    if match.string.startswith(" of ", match.end()):
        return "number"
    return "hashtag" if match.string[match.end() : match.end() + 1].isalpha() else None


SYMBOLS.replace(r"(?<=[A-Za-z]{3}) > (?=[A-Z][a-z])", ",")  # a path through menus
SYMBOLS.replace(
    r"(?:(?<=\b[A-Za-z])|(?<=\)))(?: \* |\*)(?=[\w(])|(?<=\w)\*(?=[\w(])|(?<=\w) \* (?=[a-z]\b|\()",
    "times",
)
SYMBOLS.replace(r"(?:\A|(?<=[=(+*<>])|(?<=[=+*<>] ))-(?=[a-z]\b)", "negative")
SYMBOLS.replace(r"~(?=/)", "tilde")
SYMBOLS.replace(r"\$(?=[A-Za-z{])", "dollar")
SYMBOLS.replace(r"(?<=[*/])\.(?=[a-z])", "dot")
SYMBOLS.replace(r"(?<!\w)&c\b", "et cetera")
SYMBOLS.replace(r"(?i)(?<=copyright) ?©|©(?= ?copyright)", "")
SYMBOLS.replace(r"(?<=\w)\.(?=[a-z])|(?<=[a-z\d]{2})\.(?=[A-Z]{3}\b)|(?<!\S)\.(?=[A-Za-z/])", "dot")
SYMBOLS.replace(r"(?<=\band)/(?=or\b)", "")
SYMBOLS.replace(r"(?<=\b[a-z]) / (?=[a-z]\b)", "divided by")
SYMBOLS.replace(r"(?<! )/|/(?! )", "slash")


@SYMBOLS.on(any_sign())
def _sign(match: Match) -> str:
    return money.plural_name(match[0]) or english_name(match[0])


SYMBOLS.replace(r"[:;()\[\]{}|/–•·、]", ",")
SYMBOLS.replace(r"[。\n]", ".")
