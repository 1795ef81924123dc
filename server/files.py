"""Reading a user's text file, and writing a file so that it is either whole or as it was."""

from __future__ import annotations

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stretto.models.text.charsets import decode_text

MAX_TEXT_BYTES = 16 * 2**20


def read_text(file: IO[bytes]) -> str:
    """Raises ValueError, naming the cause, if it is too large or is not text."""
    data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(f"The file is larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB.")
    return decode_text(data)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place and the mode of `path` if the block succeeds."""
    path = path.resolve()
    partial = path.with_name(f".{_mark(path)}-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("x+b") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def discard_partials(path: Path) -> None:
    """Delete what a process left when it was killed while `replacing` this file."""
    path = path.resolve()
    for partial in path.parent.glob(f".{_mark(path)}-*.partial"):
        partial.unlink(missing_ok=True)


def _mark(path: Path) -> str:
    """Stands for the file's name, which may be too long to add to."""
    return f"{zlib.crc32(os.fsencode(path.name)):08x}"
