"""Ordered rewriting rules.

Every pattern must run in linear time. So an unbounded repeat is possessive (`++`, `*+`), and a
look-behind stops it from being tried again at each position inside a run that has already failed.
"""

import re
from collections.abc import Callable

Match = re.Match[str]
Reader = Callable[[Match], str | None]


class Rules:
    """Readers, applied in the order of their definition. One that returns None declines."""

    def __init__(self) -> None:
        self._rules: list[tuple[re.Pattern[str], Callable[[Match], str]]] = []

    def on(self, pattern: str) -> Callable[[Reader], Reader]:
        def register(reader: Reader) -> Reader:
            def spaced(match: Match) -> str:
                words = reader(match)
                return match[0] if words is None else _set_apart(words, match)

            self._rules.append((re.compile(pattern), spaced))
            return reader

        return register

    def replace(self, pattern: str, words: str) -> None:
        self.on(pattern)(lambda _: words)

    def apply(self, text: str) -> str:
        for pattern, reader in self._rules:
            text = pattern.sub(reader, text)
        return text


def _set_apart(words: str, match: Match) -> str:
    """Add spaces only where words would run together, so that later rules see the same spacing."""
    before = match.string[match.start() - 1 : match.start()]
    after = match.string[match.end() : match.end() + 1]
    return " " * (before not in ("", " ", "\n")) + words + " " * after.isalnum()
