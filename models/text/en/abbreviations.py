"""Reads titles, abbreviations, initials and Roman numerals, and knows which dots end a sentence."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.rules import Match, Rules, follows
from stretto.models.text.tables import any_of, word_map, word_set

RULES = Rules(spaced=True)
INITIALS = Rules(spaced=True)  # a later stage: reading times needs the dots of "a.m."

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)
SHORT_MONTHS = {month[:3]: month for month in MONTHS if month != "May"} | {"Sept": "September"}

# Before a name.
_TITLES = word_map(
    """
    Mr mister, Mrs missus, Ms miz, Dr doctor, Prof professor, St saint, Mt mount, Ft fort,
    Rev reverend, Fr father, Hon honorable, Pres president, Gov governor, Sen senator,
    Rep representative, Gen general, Col colonel, Maj major, Capt captain, Lt lieutenant,
    Sgt sergeant, Cpl corporal, Adm admiral, Messrs messers
    """
)
_NEVER_WORDS = word_set("Mr Mrs Ms Dr St Mt Prof Capt Lt Sgt Cpl Messrs")  # so the dot is optional
_IN_ANY_CASE = word_set("mr mrs ms dr st mt prof capt lt sgt rev pres cpl")
# After a name, two of the titles are places.
_PLACES = {"St": "street", "Dr": "drive"}
# Before a number.
_LABELS = word_map(
    """
    no number, nos numbers, vol volume, fig figure, ch chapter, sec section, p page, pp pages,
    eq equation, art article, ext extension, apt apartment, ver version, est established, ca circa,
    c circa, ste suite, rm room, pg page, ep episode, para paragraph, chap chapter
    """
)
# These lead into what follows, so their dot never ends a sentence.
_LINKS = word_map(
    "e.g for example, i.e that is, vs versus, cf compare, approx approximately, a.k.a also known as"
)
_ANYWHERE = word_map(
    """
    etc et cetera, Jr junior, Sr senior, Inc incorporated, Ltd limited, Corp corporation,
    Bros brothers, Ave avenue, Blvd boulevard, Rd road, Hwy highway, Dept department,
    dept department, govt government, misc miscellaneous, Esq esquire,
    Ph.D P H D, PhD P H D, blvd boulevard, hwy highway, Pkwy parkway, Expy expressway,
    WWI World War one, WWII World War two, WW1 World War one, WW2 World War two, Assn association,
    Univ university, Intl international, appt appointment, qty quantity, Qty quantity
    """
)
_WORKDAYS = word_map(
    """
    Mon Monday, Tue Tuesday, Tues Tuesday, Wed Wednesday, Thu Thursday, Thur Thursday,
    Thurs Thursday, Fri Friday
    """
)
SHORT_DAYS = _WORKDAYS | word_map("Sat Saturday, Sun Sunday")
# Without a dot these are words or names.
_WITH_DOT = SHORT_MONTHS | _WORKDAYS | word_map("Co company, al al")
_UNITS_WITH_DOT = word_set("ft lb lbs oz tsp tbsp min hr hrs sq cu fl")

# Capitalised, these begin a sentence and are hardly ever part of a name.
_OPENERS = word_set(
    """
    A An The This That These Those There Here I You He She It We They My Your His Her Its Our Their
    And But Or So Yet If When While Then Now Next Later After Before However Also Still Please
    What Who Why Where How Which Is Are Was Were Did Does Can Could Would Should Let In On At For
    As To With Some Many Most All Each Every No Not Yes Thanks
    """
)
_NEXT_WORD = re.compile(r"[\s\"'“‘(*_]{0,8}([^\W_]{1,20})(\.?)")
_LAST_WORD = re.compile(r"(?<![\w.])[\w.]+\Z")
_INITIALS = re.compile(r"(?:[A-Za-z]\.)+[A-Za-z]|[A-HJ-Z]")  # "I." is the pronoun
_NAME_START = re.compile(r"[A-Z\d]")
_AFTER_NUMBER = re.compile(r"\d(?i:st|nd|rd|th)? \Z")
_BEFORE_NO = re.compile(
    r"(?:\b(?:said|says?|is|was|or|oh|but|voted?)|,) \Z"
)  # "I said no. 5 left."
_AFTER_NAME = re.compile(r"\w [A-Z][a-z]+ \Z")
_LOOK_BACK = 24
_STREET = r" (?:[A-Z\d]\w{0,20} ){1,2}(?:St|[Ss]treet|Ave|[Aa]venue|Rd|[Rr]oad|Blvd|boulevard)\b"
# A capital that follows an amount is a unit, unless that is a year or a house number.
_UNIT_LETTER = re.compile(
    r"(?:(?<=°)|(?<=° )|(?<=\d )(?<!\b(?:19|20)\d\d ))[ACFKLVW]\."
    rf"(?! [A-Z]\.|{_STREET})"
)


def dot_ends_sentence(text: str, dot: int) -> bool:
    """Whether the dot at this index, which has a space after it, is a full stop."""
    found = _LAST_WORD.search(text, max(dot - _LOOK_BACK, 0), dot)
    if not found or _UNIT_LETTER.match(text, found.start()):
        return True
    word = found[0]
    if word.lower() in _LINKS or (word in _TITLES and word not in _PLACES):
        return False
    if word.lower() in _IN_ANY_CASE and word not in _TITLES:
        return _is_after_number(text, found.start()) or _opens_sentence(text, dot + 1)
    following = _NEXT_WORD.match(text, dot + 1)
    leads_to_number = word.lower() in _LABELS or word.capitalize() in (*SHORT_MONTHS, "Rs")
    if leads_to_number and following and following[1][0].isdigit():
        return False
    if word == "Vol" and following and re.fullmatch(_ROMAN, following[1]):
        return False
    if word in _UNITS_WITH_DOT:
        return not (following and following[1].islower())
    if word in _PLACES or word in _ANYWHERE or word in _WITH_DOT or _INITIALS.fullmatch(word):
        return _opens_sentence(text, dot + 1)
    return True


def full_stop(match: Match) -> str:
    """What is left of an abbreviation's last dot: it stays only if it also ends the sentence."""
    text, end = match.string, match.end()
    is_last = not text[end : end + 3].strip(" \"')")
    return "." if match[0].endswith(".") and (is_last or _opens_sentence(text, end)) else ""


def _is_after_number(text: str, start: int) -> bool:
    return bool(_AFTER_NUMBER.search(text, max(start - _LOOK_BACK, 0), start))


def _opens_sentence(text: str, start: int) -> bool:
    word = _NEXT_WORD.match(text, start)
    is_initial = word is not None and len(word[1]) == 1 and word[2] == "."
    return word is not None and word[1] in _OPENERS and not is_initial


@RULES.on(
    rf"(?<![\w.'/-])(?![A-Z][a-z])((?i:{any_of(_IN_ANY_CASE)}))(?:\.(?: |(?=[A-Z]))| )"
    r"(?=([A-Za-z]++))"
)
def _title_in_any_case(match: Match) -> str | None:
    """Without its dot, or before a small letter, only a title that can be nothing else."""
    title, has_dot, is_name = match[1].capitalize(), "." in match[0], match[2][0].isupper()
    if _is_after_number(match.string, match.start()) or match[2] in _OPENERS:
        return None
    if title in _PLACES and not is_name and follows(_AFTER_NAME, match):
        return _PLACES[title]
    is_plain = title in ("Mr", "Mrs") or (match[1] in ("dr", "prof") and (has_dot or is_name))
    return _TITLES[title] if is_plain or (has_dot and is_name) else None


@RULES.on(rf"\b({any_of(_TITLES)})\b(?!')(\.)?")
def _title(match: Match) -> str | None:
    title, text = match[1], match.string
    following = _NEXT_WORD.match(text, match.end())
    before_name = following and following[1][0].isupper() and following[1] not in _OPENERS
    if title not in _NEVER_WORDS and not (match[2] and before_name):
        return None
    if title in _PLACES and not before_name:
        *_, previous = "", *text[max(match.start() - _LOOK_BACK, 0) : match.start()].split()
        if previous not in _OPENERS and _NAME_START.match(previous):
            return _PLACES[title] + full_stop(match)
    return _TITLES[title] + ("" if following else full_stop(match))


@RULES.on(rf"(?<![\w.])(?:(?<!\d )|(?=ext))((?i:{any_of(_LABELS)}))\. ?(?=\d)")
def _label(match: Match) -> str | None:
    if match[1] in ("art", "fig", "C") or (match[1] == "no" and follows(_BEFORE_NO, match)):
        return None
    return _LABELS[match[1].lower()]


@RULES.on(rf"(?<![\w.])((?i:{any_of(_LINKS)}))\b\.?")
def _link(match: Match) -> str | None:
    return None if match[0] == "CF" else _LINKS[match[1].lower()]


@RULES.on(rf"\b({any_of(_ANYWHERE)})\b\.?")
def _abbreviation(match: Match) -> str:
    return _ANYWHERE[match[1]] + full_stop(match)


_CALENDAR = SHORT_DAYS | SHORT_MONTHS
_DAY_OR_MONTH = any_of({*_CALENDAR, *_CALENDAR.values(), "May"})


@RULES.on(rf"\b({_DAY_OR_MONTH})\.? ?[-–] ?({_DAY_OR_MONTH})\b")
def _span_of_days_or_months(match: Match) -> str | None:
    first, last = (_CALENDAR.get(name, name) for name in match.groups())
    return f"{first} to {last}" if (first in MONTHS) == (last in MONTHS) else None


@RULES.on(rf"\b({any_of(_WITH_DOT)})\.(?=,| [a-z\d(]| {any_of([*MONTHS, *SHORT_MONTHS])}\b)")
def _dotted_abbreviation(match: Match) -> str:
    return _WITH_DOT[match[1]]


RULES.replace(r"\bw/o\b", "without")
RULES.replace(r"\bw/(?= )", "with")
RULES.replace(r"\bb/c\b(?!/)", "because")
RULES.replace(r"\b(?:[Ee]xt|Apt|Ste)(?= #?\d)", lambda match: _LABELS[match[0].lower()])
RULES.replace(r"\b[Nn]/[Aa]\b", "N A")

_ROMAN = r"(?=[CLXVI])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[CLXVI])"
_ROMAN_HEADING = re.compile(rf"(?=[IVX]{{2,}}\.?\Z)({_ROMAN})(\.?)")
_NUMBERED = word_set(
    "Chapter Part Volume Vol Book Act Scene Section Article Phase Stage Type Level War"
)
_AFTER_WORD = re.compile(r"(?<!WORLD)(?<=\w) \Z")
_ROYAL_TITLE = re.compile(r"\b(?:King|Queen|Pope|Emperor|Tsar) \Z")
_MONARCHS = word_set(
    """
    Henry Edward George William Richard Charles James Elizabeth Mary Louis Philip John Paul Pius
    Leo Benedict Gregory Peter Catherine Alexander Nicholas Napoleon Frederick Ramses
    """
)


def heading_in_digits(segment: str) -> str:
    """A Roman numeral that is a whole segment numbers a chapter or an item: "XII." is "12."."""
    heading = _ROMAN_HEADING.fullmatch(segment)
    return numbers.from_roman(heading[1]) + heading[2] if heading else segment


@RULES.on(rf"\b((?i:{any_of(_NUMBERED)}))(?:(?<=Vol)\.)? ((?i:{_ROMAN}))\b(?!-|'[^s])")
def _numbered_part(match: Match) -> str | None:
    name, numeral = match.groups()
    in_prose = name.islower() or (name.isupper() and follows(_AFTER_WORD, match))
    if len(numeral) == 1 and (in_prose or numeral not in "IVX"):
        return None  # "the book I read", "Part C"
    if name.islower() and name != "chapter" and numeral.upper().strip("IVX"):
        return None  # "type XL"
    name = "Volume" if name == "Vol" else name.capitalize() if name.isupper() else name
    return f"{name} {numbers.cardinal(numbers.from_roman(numeral.upper()))}"


@RULES.on(rf"\b([A-Z][a-z]++) (?!X*C)({_ROMAN})\b(?!-|'[^s])")
def _numbered_name(match: Match) -> str | None:
    name, numeral = match.groups()
    value = numbers.from_roman(numeral)
    is_letter = len(numeral) == 1 or numeral in ("XL", "XXX")  # the pronoun, an initial, a size
    is_fifth = numeral == "V" and not match.string.startswith(".", match.end())
    if name in _MONARCHS and (not is_letter or is_fifth or follows(_ROYAL_TITLE, match)):
        return f"{name} the {numbers.ordinal(value)}"
    return None if is_letter or name in _OPENERS else f"{name} {numbers.cardinal(value)}"


@INITIALS.on(
    r"(?<![\w.'])(?:(?:[A-Za-z]\.)++(?<=\.[A-Za-z]\.)|[A-Z](?:\.[A-Z])++\b|[A-HJ-Z]\.(?= [A-Z]))"
)
def _initials(match: Match) -> str | None:
    if len(match[0]) == 2 and _UNIT_LETTER.match(match.string, match.start()):
        return None
    letters = match[0].upper().rstrip(".")
    if match.string.startswith("'s", match.end()):
        return letters.replace(".", " ")
    return letters + full_stop(match)
