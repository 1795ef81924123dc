"""Helpers that keep word tables short enough to read."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

DATA = Path(__file__).parent / "data"


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def word_map(entries: str) -> dict[str, str]:
    """Parse "key its value, key its value, ..."."""
    pairs = (entry.split(maxsplit=1) for entry in entries.split(","))
    return {key: value.strip() for key, value in pairs}


def any_of(options: Iterable[str]) -> str:
    """A regular expression for one of the options, preferring the longest."""
    ordered = sorted(options, key=lambda option: (-len(option), option))
    return f"(?:{'|'.join(map(re.escape, ordered))})"


def data_lines(name: str) -> Iterator[str]:
    """The lines of a data file that are neither blank nor comments."""
    lines = (DATA / name).read_text(encoding="utf-8").splitlines()
    return (line for line in lines if line and not line.startswith("#"))
