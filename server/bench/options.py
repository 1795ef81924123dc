"""Reads the command line's lists, fields and files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from stretto.models.errors import InputError
from stretto.server.files import read_text

Number = TypeVar("Number", int, float)


def numbers(text: str, kind: Callable[[str], Number], option: str) -> list[Number]:
    try:
        return sorted({kind(item) for item in text.split(",")})
    except ValueError:
        raise InputError("Give numbers with commas between, such as 1,8,32.", option) from None


def fields(pairs: Iterable[str]) -> dict[str, object]:
    """A value is JSON if it reads as such, and otherwise a string."""
    found = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise InputError(f"{pair[:40]!r} is not NAME=VALUE.", "field")
        try:
            found[name] = json.loads(text)
            json.dumps(found[name], allow_nan=False)  # Python reads NaN, which JSON lacks
        except (ValueError, RecursionError):
            found[name] = text
    return found


def texts(path: Path) -> list[str]:
    """One text a line."""
    try:
        with path.open("rb") as file:
            return [line.strip() for line in read_text(file).split("\n") if line.strip()]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "texts") from None
    except ValueError as error:
        raise InputError(str(error), "texts") from None


def check_outputs(outputs: dict[str, Path | None], source: Path | None) -> None:
    """Before the runs, so that minutes of measuring are not lost to a mistyped path."""
    taken = {source.resolve()} if source else set()
    for option, given in outputs.items():
        if given is None:
            continue
        path = Path(os.path.realpath(given))
        if path in taken:
            raise InputError(f"Another option already names {given}.", option)
        try:
            usable = path.parent.is_dir() and (path.is_file() or not path.exists())
        except OSError:
            usable = False
        if not (usable and os.access(path.parent, os.W_OK)):
            raise InputError(f"Cannot write {given}. Name a file in a writable folder.", option)
        taken.add(path)
