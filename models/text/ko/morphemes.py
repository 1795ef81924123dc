"""Morphemes from MeCab, for the sound changes that depend on grammar, and for reading hanja."""

import re
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from stretto.models.text.once import once

# MeCab gives up on very long input, and is quadratic in a run of unknown characters.
_PIECE = re.compile(r".{1,200}(?: |$)|.{200}")
_lock = threading.Lock()


class Morpheme(NamedTuple):
    start: int
    text: str
    tag: str  # Sejong tags, joined by + where morphemes share a syllable: 할 is VV+ETM
    reading: str
    parts: str  # each of them, as 하/VV/*+ᆯ/ETM/*

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def analyse(text: str) -> Iterator[Morpheme]:
    """The morphemes in order, with compound nouns taken apart."""
    tagger = _tagger()
    for piece in _PIECE.finditer(text):
        with _lock:
            lines = tagger.parse(piece[0]).split("\n")[:-2]
        position = piece.start()
        for line in lines:
            for word, tag, reading, parts in _split(line):
                position = text.index(word, position)
                yield Morpheme(position, word, tag, reading, parts)
                position += len(word)


def _split(line: str) -> list[tuple[str, str, str, str]]:
    word, features = line.split("\t")
    tag, meaning, _, reading, kind, *_, parts = features.split(",")
    if meaning == "인명":
        return [(word, "NAME", reading, "")]
    if kind == "Compound" and reading == word:
        nouns = [part.split("/") for part in parts.split("+")]
        if "".join(noun[0] for noun in nouns) == word:
            return [(noun[0], noun[1], noun[0], "") for noun in nouns]
    return [(word, tag, reading, parts if kind == "Inflect" else f"{word}/{tag}")]


@once
def _tagger() -> Any:
    import mecab_ko

    return mecab_ko.Tagger()
