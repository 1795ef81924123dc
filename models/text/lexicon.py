"""A user's pronunciation dictionary."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from stretto.models.errors import LoadError
from stretto.models.text.files import decode_text


@dataclass(frozen=True)
class Lexicon:
    entries: dict[str, str]

    @classmethod
    def load(cls, path: Path) -> Lexicon:
        try:
            lines = decode_text(path.read_bytes()).splitlines()
        except (OSError, ValueError) as error:
            raise LoadError(f"The lexicon {path} cannot be read. {error}") from error
        pairs = (line.strip().partition(" ") for line in lines)
        return cls({word.lower(): reading for word, _, reading in pairs if reading})
