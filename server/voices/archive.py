"""The stored form of an uploaded voice: one zip file, so that it appears and goes in one step."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import IO

from stretto.models.audio.clips import MAX_BYTES, decode_clip
from stretto.models.voice import Voice
from stretto.server.voices.fields import name_problem, voice_id

VERSION = 1
RECORD, CLIP = "voice.json", "clip"


class UnreadableError(Exception):
    """Its message completes the sentence "The stored voice ..."."""


class DamagedError(UnreadableError):
    """No release could read the file, so deleting it loses nothing."""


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


def read_record(path: Path) -> Record:
    with _opened(path) as (record, _):
        return record


def read(path: Path) -> tuple[Record, bytes]:
    with _opened(path) as (record, archive):
        return record, _member(archive, CLIP)


def read_voice(path: Path) -> Voice:
    record, audio = read(path)
    return Voice(decode_clip(audio), record.ref_text, record.ref_language)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Record, zipfile.ZipFile]]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            record = _parse(_member(archive, RECORD))
            if name_problem(record.name) or voice_id(record.name) != path.stem:
                raise ValueError("the file is not named after its voice")
            yield record, archive
    except UnreadableError:
        raise
    except Exception as error:  # The zip and JSON readers raise a dozen kinds on bad bytes.
        raise DamagedError("is damaged: delete it and upload it again") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(MAX_BYTES + 1)


def _parse(data: bytes) -> Record:
    described = json.loads(data)
    version = described["version"]
    if version > VERSION:
        raise UnreadableError(
            f"has format version {version}, and this release reads up to {VERSION}: upgrade Stretto"
        )
    values = {field.name: described[field.name] for field in fields(Record)}
    for key, value in values.items():
        if not isinstance(value, int if key == "created_at" else str):
            raise TypeError(f"{key} has the wrong type")
    return Record(**values)
