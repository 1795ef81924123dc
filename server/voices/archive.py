"""The stored form of an uploaded voice: one zip file, so that it appears and goes in one step."""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import IO

from stretto.models.clips import MAX_BYTES
from stretto.server.voices.fields import name_problem, voice_id

VERSION = 1
RECORD, CLIP = "voice.json", "clip"
# What the zip and JSON readers raise on bytes that are not what they expect.
DAMAGE = (
    OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error
)  # fmt: skip


class UnreadableError(Exception):
    """Its message completes the sentence "The stored voice ..."."""


class NewerFormatError(UnreadableError):
    """A later release wrote the file. It is not damaged, and must be left as it is."""


@dataclass(frozen=True)
class Record:
    name: str
    created_at: int
    ref_text: str
    ref_language: str
    consent: str


def write(file: IO[bytes], record: Record, clip: bytes) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        described = {"version": VERSION, **asdict(record)}
        archive.writestr(RECORD, json.dumps(described, ensure_ascii=False, indent=2))
        archive.writestr(CLIP, clip)


def read(path: Path, *, with_clip: bool) -> tuple[Record, bytes]:
    """Both come from one open file, so they belong together even if it is being replaced."""
    try:
        with zipfile.ZipFile(path) as archive:
            record = _parse(_member(archive, RECORD))
            if name_problem(record.name) or voice_id(record.name) != path.stem:
                raise ValueError("the file is not named after its voice")
            return record, _member(archive, CLIP) if with_clip else b""
    except FileNotFoundError:
        raise
    except PermissionError as error:
        raise UnreadableError("cannot be read: the server has no permission to") from error
    except DAMAGE as error:
        raise UnreadableError("is damaged: delete it and upload it again") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(MAX_BYTES + 1)


def _parse(data: bytes) -> Record:
    described = json.loads(data)
    version = described["version"]
    if version > VERSION:
        raise NewerFormatError(
            f"has format version {version}, and this release reads up to {VERSION}: upgrade Stretto"
        )
    values = {field.name: described[field.name] for field in fields(Record)}
    for key, value in values.items():
        if not isinstance(value, int if key == "created_at" else str):
            raise TypeError(f"{key} has the wrong type")
    return Record(**values)
