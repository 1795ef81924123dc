"""Reading files that must lie inside given folders."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from stretto.models.errors import InputError

# In case a link or a FIFO takes the file's place after it was checked. Windows has neither flag.
CAUTIOUS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def resolve_inside(path: Path, folders: Sequence[Path]) -> Path | None:
    """Where `path` really leads, if that exists and is inside one of `folders`."""
    try:
        real = Path(os.path.realpath(path, strict=True))
    except (OSError, ValueError):  # ValueError: NUL, or text that no file name can hold
        return None
    return real if any(real.is_relative_to(os.path.realpath(root)) for root in folders) else None


def file_inside(path: Path, folders: Sequence[Path]) -> Path | None:
    """Likewise for a regular file: reading a FIFO or a device might never end."""
    real = resolve_inside(path, folders)
    return real if real and real.is_file() else None


def read_file(real: Path, limit: int) -> bytes:
    """Up to `limit` + 1 bytes, which shows a file to be too large without loading all of it."""
    try:
        with open(real, "rb", opener=lambda name, flags: os.open(name, flags | CAUTIOUS)) as file:
            return file.read(limit + 1) or b""
    except OSError as error:
        raise InputError(f"{real.name!r} cannot be read: {error.strerror}.") from None


def children(folder: Path) -> list[str]:
    """The names in a folder, sorted. One that is missing or unreadable has none."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 - paths cost more than the listing
    except OSError:
        return []


def folded(name: str) -> str:
    """Equal for names that differ only in case, or in how macOS spells their accents."""
    return unicodedata.normalize("NFC", name.casefold())
