"""Word tables, as written in the source or in a language's `data` folder."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def word_map(entries: str) -> dict[str, str]:
    """Parse "key its value, key its value, ..."."""
    pairs = (entry.split(maxsplit=1) for entry in entries.split(","))
    return {key: value.strip() for key, value in pairs}


def columns(table: str) -> list[dict[str, str]]:
    """Parse lines of "key, value, value, ..." into a map for each column of values."""
    keys, *values = zip(
        *(line.strip().split(", ") for line in table.strip().split("\n")), strict=True
    )
    return [dict(zip(keys, column, strict=True)) for column in values]


def any_of(options: Iterable[str]) -> str:
    """A regular expression for one of the options, preferring the longest."""
    ordered = sorted(options, key=lambda option: (-len(option), option))
    return f"(?:{'|'.join(map(re.escape, ordered))})"


def data_path(name: str) -> Path:
    """Where a file such as "en/lexicon.txt" is."""
    language, file = name.split("/")
    return Path(__file__).parent / language / "data" / file


def data_lines(name: str) -> Iterator[str]:
    """The lines of a data file that are neither blank nor comments."""
    lines = data_path(name).read_text(encoding="utf-8").splitlines()
    return (line for line in lines if line and not line.startswith("#"))


@cache
def word_list(name: str) -> frozenset[str]:
    return word_set(" ".join(data_lines(name)))


@cache
def readings(name: str) -> dict[str, tuple[str, ...]]:
    """A data file with a word and then its phones or syllables on each line."""
    return {word: tuple(sounds) for word, *sounds in map(str.split, data_lines(name))}
