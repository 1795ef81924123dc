"""From a caller's text to segments, and from a segment to phones."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stretto.models.text import english, segment
from stretto.models.text.lexicon import Lexicon
from stretto.models.text.symbols import MARKS


class Segment(NamedTuple):
    text: str
    start: int
    end: int


class Run(NamedTuple):
    language: str
    normalized: str
    groups: tuple[tuple[str, ...], ...]

    @property
    def phones(self) -> list[str]:
        return [phone for group in self.groups for phone in group]


class FrontEnd:
    def __init__(
        self,
        *,
        v1: bool = False,
        english_only: bool = False,
        lexicon: Lexicon | None = None,
        g2pw: Path | None = None,
    ) -> None:
        self.modes: tuple[str, ...] = ("auto", "en")

    def warm(self) -> None:
        english.warm()

    def check(self, text: str, mode: str) -> None:
        english.check(text)

    def read(
        self,
        text: str,
        mode: str,
        *,
        normalize: bool = True,
        closed: bool = False,
        padded: bool = True,
    ) -> list[Run]:
        normalized = english.normalize(text) if normalize else text
        if text.startswith("."):
            normalized = ". " + normalized
        if closed and not normalized.endswith(MARKS):
            normalized += "."
        return [Run("en", normalized, tuple(english.pronounce(normalized)))]

    def phonemes(self, text: str, mode: str) -> tuple[str, list[str]]:
        self.check(text, mode)
        (run,) = self.read(text, mode)
        return run.normalized, run.phones

    def segments(self, text: str, mode: str, method: str | None = None) -> Iterator[Segment]:
        end = 0
        for piece in segment.split(text):
            start = text.index(piece, end)
            lead = "." if method and not end and re.match(r"\w{1,3}[,.?!]", piece) else ""
            end = start + len(piece)
            yield Segment(lead + piece, start, end)
