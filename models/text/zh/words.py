"""Cuts a clause into tagged words with jieba's dictionary."""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

from stretto.models.text.once import once

NEUTRAL = 5


@dataclass(slots=True)
class Syllable:
    char: str
    sound: str  # pinyin without its tone; v is ü
    tone: int  # 1 to 4, or NEUTRAL

    def read_as(self, pinyin: str) -> None:
        self.sound, self.tone = pinyin[:-1], int(pinyin[-1])


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    tag: str  # jieba's part of speech: n noun, v verb, r pronoun, m numeral, u particle, ...
    syllables: list[Syllable]


def cut(clause: str) -> list[tuple[str, str]]:
    """Each word and its tag."""
    tokenizer, _ = _jieba()
    # Guessing at unknown words costs milliseconds for each rare character, and gives no readings.
    return [(word, tag(word)) for word in tokenizer.cut(clause, HMM=False)]


def tag(word: str) -> str:
    _, tags = _jieba()
    return tags.get(word, "x")


def frequency(word: str) -> int:
    tokenizer, _ = _jieba()
    return tokenizer.FREQ.get(word, 0)


@once
def _jieba() -> tuple[Any, dict[str, str]]:
    with warnings.catch_warnings(action="ignore"):  # its source predates today's Python
        import jieba

    # `initialize` would log to stderr, and trust a cache file in the shared temp folder.
    tokenizer = jieba.Tokenizer()
    with tokenizer.get_dict_file() as file:
        fields = file.read().decode().split()
    words, counts, tags = fields[::3], list(map(int, fields[1::3])), fields[2::3]
    # jieba extends a match for as long as it is in the table, so beginnings are there with 0.
    table = {word[:end]: 0 for word in words for end in range(1, len(word))}
    table.update(zip(words, counts, strict=True))
    tokenizer.FREQ, tokenizer.total, tokenizer.initialized = table, sum(counts), True
    return tokenizer, dict(zip(words, map(sys.intern, tags), strict=True))
