"""What every input format is read into."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    PARAGRAPH = auto()
    HEADING = auto()
    SCENE_BREAK = auto()


class Block(NamedTuple):
    """Its text is as a request's: it may have markdown and tags."""

    kind: Kind
    text: str = ""


@dataclass
class Section:
    """The blocks of one chapter."""

    title: str
    blocks: list[Block] = field(default_factory=list)


class Document(NamedTuple):
    sections: list[Section]
    title: str = ""
    author: str = ""
