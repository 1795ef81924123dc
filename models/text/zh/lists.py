"""Reads the word lists in the `data` folders."""

from pathlib import Path

from stretto.models.text.loading import once

DATA = Path(__file__).parent / "data"


@once
def word_list(name: str) -> frozenset[str]:
    return frozenset(word for line in _lines(DATA / name) for word in line.split())


@once
def readings(path: Path) -> dict[str, list[str]]:
    """A file with a word and then its syllables on each line."""
    return {word: syllables for word, *syllables in map(str.split, _lines(path))}


def _lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]
