"""Ordered rewriting rules.

Every pattern must run in linear time. So an unbounded repeat is possessive (`++`, `*+`), and a
look-behind stops it from being tried again at each position inside a run that has already failed.
"""

import re
from collections.abc import Callable

Match = re.Match[str]
Reader = Callable[[Match], str | None]

# Parts of patterns, for numbers as more than one language writes them.
START = r"(?<!\d)(?<!\d\.)"
NUMBER = r"\d++(?:\.\d++)?+"
GROUPED = r"(?<!\d)(?<!\d[.,])[1-9]\d{0,2}(?:,\d{3}(?!\d))++"
# 10 000 and 3 100 are one number each, but 100 200 is two.
SPACED_GROUPS = (
    r"(?<![\dA-Za-z])(?<!\d[ .,:/-])[1-9](?:\d?|\d\d(?= 0| \d{3} 000))(?: \d{3}(?!\d))++"
    r"(?! \d|-[A-Za-z\d]|[/:]\d)"
)
# Said with no pause, 3 20 would sound like one number. Single digits cannot.
BETWEEN_NUMBERS = r"(?<=\d\d) (?=\.?\d)|(?<=\d) (?=\.\d|\d\d)"
MONTH = r"(?:1[0-2]|0?[1-9])"
DAY = r"(?:3[01]|[12]\d|0?[1-9])"

_WORD_START = re.compile(r"[^\W_]|\.\d")
_CLAUSE_END = re.compile("[,;、。]")
_LONGEST_CUE = 20  # characters


class Rules:
    """Readers, applied in the order of their definition. One that returns None declines.

    `spaced` is for a language that has spaces between its words. `needs` is a pattern without
    which none of the rules can match, so that most texts cost one search.
    """

    def __init__(self, *, spaced: bool = False, needs: str = "") -> None:
        self._spaced, self._needs = spaced, re.compile(needs)
        self._rules: list[tuple[re.Pattern[str], Callable[[Match], str]]] = []

    def on(self, pattern: str) -> Callable[[Reader], Reader]:
        def register(reader: Reader) -> Reader:
            self.replace(pattern, reader)
            return reader

        return register

    def replace(self, pattern: str, reading: Reader | str) -> None:
        """A string may name the pattern's groups, as in `re.sub`."""

        def read(match: Match) -> str:
            words = match.expand(reading) if isinstance(reading, str) else reading(match)
            if words is None:
                return match[0]
            return _set_apart(words, match) if self._spaced else words

        self._rules.append((re.compile(pattern), read))

    def apply(self, text: str) -> str:
        if self._needs.search(text):
            for pattern, reader in self._rules:
                text = pattern.sub(reader, text)
        return text


def follows(cue: re.Pattern[str], match: Match) -> bool:
    """Whether the cue, which must be anchored at its end, comes just before the match."""
    return bool(cue.search(match.string, max(0, match.start() - _LONGEST_CUE), match.start()))


def precedes(cue: re.Pattern[str], match: Match) -> bool:
    return bool(cue.match(match.string, match.end()))


def near(cue: re.Pattern[str], match: Match) -> bool:
    """Whether the cue is close to the match, on either side, and in the same clause."""
    before = match.string[max(0, match.start() - _LONGEST_CUE) : match.start()]
    after = match.string[match.end() : match.end() + _LONGEST_CUE]
    return bool(cue.search(f"{_CLAUSE_END.split(before)[-1]} {_CLAUSE_END.split(after)[0]}"))


def _set_apart(words: str, match: Match) -> str:
    """Add spaces only where words would run together, so that later rules see the same spacing."""
    before = match.string[match.start() - 1 : match.start()]
    runs_on = precedes(_WORD_START, match) and not words.endswith(" ")
    return " " * (before not in ("", " ", "\n") and words[:1] != ",") + words + " " * runs_on
