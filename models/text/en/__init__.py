"""English text to GPT-SoVITS phones: `pronounce(normalize(text))`."""

import re
from collections.abc import Iterator

from stretto.models.text.en import (
    abbreviations,
    addresses,
    capitals,
    codes,
    dates,
    money,
    numbers,
    quantities,
    signs,
    times,
    units,
)
from stretto.models.text.en.alphabet import to_ascii
from stretto.models.text.en.dictionary import dictionary
from stretto.models.text.en.guess import guess
from stretto.models.text.en.homographs import homograph_phones
from stretto.models.text.en.words import is_known, spell, word_phones
from stretto.models.text.plain import plain_characters
from stretto.models.text.symbols import MARKS, Phones

# Each stage takes the dots, dashes and digits that it understands, and leaves the rest to the next.
_STAGES = (
    addresses.RULES,
    abbreviations.RULES,
    signs.GRADES,
    dates.RULES,
    times.RULES,
    signs.DASHES,
    abbreviations.INITIALS,
    codes.RULES,
    quantities.RELATIONS,
    money.RULES,
    units.RULES,
    quantities.RULES,
    signs.SYMBOLS,
)

_WORD = r"[A-Z](?:\.[A-Z](?![A-Za-z]))++|'?[A-Za-z]++(?:['-][A-Za-z]++)*+'?"
_WORD_OR_PAUSE = re.compile(rf"{_WORD}|[!,.?…]")
_TOKEN = re.compile(rf"{_WORD}|[-!,.?…\d]")


def warm() -> None:
    """Load every data file, so that the first request does not wait for them."""
    dictionary()
    pronounce("read")
    guess("warm")


def normalize(text: str) -> str:
    """The words to be said, and marks for the pauses. A lone capital is a letter's name.

    Markdown is for `clean` to remove first.

    Raises `InputError` for letters of another script, rather than leave their words out.
    """
    text = to_ascii(plain_characters(text))
    for stage in _STAGES:
        text = stage.apply(text)
    tokens = capitals.resolve(_words_and_pauses(text))
    return "".join(token if token in MARKS else " " + token for token in tokens).lstrip()


def spell_out(text: str) -> str:
    """For a model that reads spelling: numbers, signs and abbreviations become words."""
    for stage in _STAGES:
        if stage not in (signs.DASHES, abbreviations.INITIALS):
            text = stage.apply(text)
    return text


def pronounce(normalized: str, *, dots: bool = False) -> list[Phones]:
    """One tuple of phones for each word or mark, in order.

    Text that was not normalised is read as it stands, with its digits one by one. With `dots`,
    initials such as U.S keep a "." after each letter, as in GPT-SoVITS's training data.
    """
    tokens = list(_tokens(to_ascii(plain_characters(normalized))))
    words = [token.lower() for token in tokens]
    readings: list[Phones] = []
    for index, (token, word) in enumerate(zip(tokens, words, strict=True)):
        if token in MARKS:
            readings.append((token,))
        elif token == "A":
            readings.append(spell(word))
        elif "." in token:
            ends_clause = index + 1 == len(tokens) or tokens[index + 1] in MARKS
            readings.append(_initials(word, dots, ends_clause))
        else:
            readings.append(homograph_phones(words, index) or word_phones(word))
    return readings


def _initials(word: str, dots: bool, ends_clause: bool) -> Phones:
    if not dots:
        return spell(word.replace(".", ""))
    phones = tuple(phone for letter in word.split(".") for phone in (*spell(letter), "."))
    return phones[:-1] if ends_clause else phones


def _words_and_pauses(text: str) -> list[str]:
    """Keep one mark between words, and none before the first: the first that is not a comma."""
    tokens: list[str] = []
    for token in _WORD_OR_PAUSE.findall(text):
        if token not in MARKS:
            tokens.append(_unquoted(token))
        elif tokens and tokens[-1] == ",":
            tokens[-1] = token
        elif tokens and tokens[-1] not in MARKS:
            tokens.append(token)
    return tokens


def _tokens(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(text):
        if token.isdigit():
            yield numbers.digits(token)
        elif token in MARKS or is_known(token.lower()):
            yield token
        else:
            yield from _unquoted(token).split("-")


def _unquoted(word: str) -> str:
    """An outer apostrophe is a quotation mark, except in listed words such as 'em and goin'."""
    bare = word.strip("'")
    is_clipped = word == bare + "'" and bare.endswith("in") and is_known(bare.lower() + "g")
    is_listed = (len(bare) > 1 or word in ("t'", "y'")) and is_known(word.lower())
    return word if is_listed or (is_clipped and not is_known(bare.lower())) else bare
