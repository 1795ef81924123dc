"""The CMU Pronouncing Dictionary."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain

from stretto.models.text.tables import data_lines


class _Readings(Mapping[str, tuple[str, ...]]):
    """Splits a reading on look-up: a tuple for each of 126,000 words would be slow to build."""

    def __init__(self, lines: dict[str, str]) -> None:
        self._lines = lines

    def __getitem__(self, word: str) -> tuple[str, ...]:
        return tuple(self._lines[word].partition("#")[0].split())

    def __contains__(self, word: object) -> bool:
        return word in self._lines

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


@cache
def dictionary() -> Mapping[str, tuple[str, ...]]:
    """Each lower-case word's first reading, in ARPAbet with stress digits.

    Where the editions differ, 0.7b wins: GPT-SoVITS was trained on its readings.
    """
    lines = chain(data_lines("en/cmudict.dict"), data_lines("en/cmudict-0.7b.dict"))
    entries = (line.partition(" ") for line in lines)
    # Later readings are listed as "word(2)".
    return _Readings({word: phones for word, _, phones in entries if not word.endswith(")")})
