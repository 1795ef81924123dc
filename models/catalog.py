"""What a scan of a folder of models finds: models, their voices, and what cannot be used."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

# Control characters, line breaks, text-direction overrides and bytes that were not Unicode.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Pause = Callable[[], None]  # a scan calls it between folders, and may be held up in it
Stamp = tuple[int, ...] | None
Listing = tuple[str, ...]
StampedFiles = tuple[tuple[str, Stamp], ...]

_base_files: ContextVar[list[tuple[str, Stamp]]] = ContextVar("base_files")


@dataclass(frozen=True)
class VoiceFile:
    """A reference clip that belongs to one model."""

    name: str  # usually an emotion
    clip: Path
    transcript: str | Path  # the text, or the file that has it
    language: str
    folders: tuple[Path, ...]  # a link that leads out of these is never followed


@dataclass(frozen=True)
class Entry:
    """A model that can be loaded by name."""

    spec: str
    family: str
    files: tuple[Path, ...] = ()
    epochs: tuple[Path, ...] = ()  # every weight file of the same training
    voices: tuple[VoiceFile, ...] = ()
    default_voices: tuple[VoiceFile, ...] = ()  # the first that is of a usable length is meant
    clip_seconds: tuple[float, float] = (0, float("inf"))  # that length
    # The files and folders that the entry was made from, as they were then.
    stamps: StampedFiles = ()
    listings: tuple[tuple[str, Listing], ...] = ()

    @cached_property
    def identity(self) -> Hashable:
        """Equal for entries that would load the same weights."""
        stamps = dict(self.stamps)
        return tuple((path, stamps[path]) for path in map(str, self.files)) or self.spec

    def is_current(self) -> bool:
        """Whether the disk is as it was. This blocks."""
        return all(stamp(path) == then for path, then in self.stamps) and all(
            _listing(folder) == then for folder, then in self.listings
        )


@dataclass(frozen=True)
class Collection:
    models: Mapping[str, Entry] = field(default_factory=dict)
    base_files: tuple[Path, ...] = ()  # published weights that lie among them
    problems: tuple[str, ...] = ()


def stamp(path: str) -> Stamp:
    """Changes when the file does. ctime moves even when a copy keeps the size and mtime."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path costs more than the call
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamped(files: Iterable[Path]) -> StampedFiles:
    return tuple((path, stamp(path)) for path in map(os.path.abspath, files))


def changes(stamps: Iterable[tuple[str, Stamp]]) -> list[Stamp]:
    """The new stamp of each file that has changed. This blocks."""
    return [now for path, then in stamps if (now := stamp(path)) != then]


@contextmanager
def recording_base_files(stamps: list[tuple[str, Stamp]]) -> Iterator[None]:
    """Adds to `stamps` what a load on this thread reads besides the files that its spec names."""
    token = _base_files.set(stamps)
    try:
        yield
    finally:
        _base_files.reset(token)


def record_base_files(files: Iterable[Path]) -> None:
    """A family calls this before it reads them."""
    _base_files.get([]).extend(stamped(files))


def _listing(folder: str) -> Listing:
    try:
        return tuple(sorted(os.listdir(folder)))  # noqa: PTH208
    except OSError:
        return ()
