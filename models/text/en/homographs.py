"""Chooses between two readings of one spelling, from the words on either side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from stretto.models.text.en.words import add_s
from stretto.models.text.symbols import Phones
from stretto.models.text.tables import data_lines, word_set

_BEFORE_VERB = word_set(
    """
    i you we they he she who to will would shall should can could may might must cannot do does did
    don't doesn't didn't won't wouldn't can't couldn't shouldn't please let's i'll you'll he'll
    she'll we'll they'll i'd you'd we'd they'd
    """
)
_BEFORE_NOUN = word_set(
    """
    a an the my your his its our their no any every another some many several of in on at for with
    by from into without is are was were am be been being i'm it's that's you're we're they're has
    have had very too so quite more most new
    """
)
# These may also be a verb's subject or object, so an object after the word overrules them.
_OFTEN_BEFORE_NOUN = word_set("this that these those her")
_OBJECTS = word_set("the a an my your his her its our their me him us them it this these those")
_SKIPPED = word_set("not never always also just often still only really already even all")
_MOST_SKIPPED = 2


@dataclass(frozen=True)
class _Homograph:
    usual: Phones
    other: Phones
    cues: frozenset[str]  # any one of them selects the other reading


@cache
def table() -> dict[str, _Homograph]:
    entries = {}
    for line in data_lines("en/homographs.txt"):
        (word,), usual, other, cues = (tuple(field.split()) for field in line.split("|"))
        entries[word] = _Homograph(usual, other, frozenset(cues))
        if roles := frozenset(cues) & {"verb", "noun"}:
            entries.setdefault(word + "s", _Homograph(add_s(usual), add_s(other), roles))
    return entries


def homograph_phones(words: Sequence[str], index: int) -> Phones:
    """The reading of one of these lower-case words and marks; empty unless it has two."""
    entry = table().get(words[index])
    if entry is None:
        return ()
    earlier = reversed(words[max(index - 1 - _MOST_SKIPPED, 0) : index])
    previous = next((word for word in earlier if word not in _SKIPPED), ".")
    following = words[index + 1] if index + 1 < len(words) else "."
    seen = {f"{previous}_", f"_{following}", f"{previous}_{following}", _role(previous, following)}
    return entry.other if seen & entry.cues else entry.usual


def _role(previous: str, following: str) -> str:
    """Either "verb", "noun" (which covers adjectives) or "unclear"."""
    if previous in _BEFORE_VERB:
        return "verb"
    if previous in _BEFORE_NOUN:
        return "noun"
    if following in _OBJECTS:
        return "verb"
    if previous in _OFTEN_BEFORE_NOUN or previous.endswith("'s") or following == "of":
        return "noun"
    return "unclear"
