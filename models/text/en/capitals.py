"""Decides what capitals mean: letters to spell, an acronym said as a word, or shouting.

In the result, a capital that stands alone is a letter's name, and the article is a small "a".
"""

import re

from stretto.models.text.en.words import is_initialism, is_known, noise
from stretto.models.text.tables import word_set

# The dictionary has these as words, but in capitals they are nearly always spelled.
_SPELLED = word_set("WHO LED UPS IRA SAT SEC DOE DOD EST ETA APR AMA ADA ACH ISO PHI SUV IOU EPS")
# Two capitals are spelled, except for these.
_SHORT_WORDS = word_set("NO GO SO DO MY ME WE HE BE BY TO OF ON UP IF IS AN OH")
# A capital A after one of these is a label, whatever follows.
_LABELLED = word_set("plan vitamin type grade class option letter exhibit section point row an")
# These cannot follow an article.
_NOT_AFTER_ARTICLE = word_set("and or is was to of has in with plus minus equals slash dot")

_CAMEL_PART = re.compile(r"[A-Z]{2,}+s(?![a-z])|[A-Z]?[a-z']++|(?:[A-Z](?![a-z]))++(?:'s)?")
_ACRONYM = re.compile(r"([A-Z]{2,}+)('?s|'S)?")
# Consonant clusters that can begin and end a syllable, around at least one vowel.
_SAYABLE = re.compile(
    r"(?:S?[BCFGPT][LR]|[CSTW]H|S[CKLMNPTW]|DR|[^AEIOU])?"
    r"(?:[AEIOU]{1,2}[^AEIOU]{1,2}(?=[AEIOU]))*+[AEIOU]{1,2}(?:[LMNRS]?[^AEIOU]S?)?"
)


def resolve(tokens: list[str]) -> list[str]:
    """Rewrite each word of a list of words and marks. One word may become several."""
    padded = [".", *tokens, "."]
    return [_resolve(*padded[index : index + 3]) for index in range(len(tokens))]


def _resolve(previous: str, token: str, following: str) -> str:
    if token == "A":
        return "a" if _is_article(previous, following) else token
    if len(token) == 1 or token[1:].islower() or "." in token:
        return token
    shouted = token.isupper() and (_is_shouted(previous) or _is_shouted(following))
    if "-" in token:
        return " ".join(_word(part, shouted) for part in token.split("-"))
    return _word(token, shouted)


def _word(word: str, shouted: bool) -> str:
    if acronym := _ACRONYM.fullmatch(word):
        letters, ending = acronym.groups()
        if _is_spelled(letters, shouted):
            return " ".join(letters) + ("'s" if ending else "")
        return word.lower()
    if word.isupper():
        return word if len(word) == 1 else word.lower()
    parts = _CAMEL_PART.findall(word)
    if is_known(word.lower()) or len(parts) < 2:
        return word
    return " ".join(_word(part, shouted=False) for part in parts)


def _is_spelled(letters: str, shouted: bool) -> bool:
    word = letters.lower()
    if noise(word) and (len(word) > 3 or word in ("mmm", "grr", "brr", "zzz")):
        return False
    if not is_known(word):
        return len(letters) < 4 or not (shouted or _SAYABLE.fullmatch(letters))
    if is_initialism(word):
        return True
    if shouted:
        return False
    return letters in _SPELLED or (len(letters) == 2 and letters not in _SHORT_WORDS)


def _is_shouted(token: str) -> bool:
    """Whether this is an everyday word in capitals, which suggests that its neighbours are too."""
    word = token.lower()
    if not token.isupper() or not is_known(word) or is_initialism(word):
        return False
    return len(token) > 2 or token in _SHORT_WORDS


def _is_article(previous: str, following: str) -> bool:
    if not following[0].isalpha() or following in _NOT_AFTER_ARTICLE:
        return False
    if len(following) == 1 or previous.lower() in _LABELLED:
        return False
    if not previous[0].isalpha():
        return True
    # In mid-sentence, an article has a capital only in a title or in shouting.
    return following[0].isupper() and not (len(previous) == 1 and previous.isupper())
