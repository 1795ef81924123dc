"""The resume file: an SQLite database of the passages that have been made.

Each is kept in a transaction of its own, so a kill loses none that was finished.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import soundfile

from stretto.engine import InputError, Speech, Word
from stretto.models.contract import Audio

APPLICATION_ID = int.from_bytes(b"Strt")
VERSION = 1
_FULL_SCALE = 32767  # as the encoders have it, so that a passage loses nothing by being kept

_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE book (seed TEXT NOT NULL);
    CREATE TABLE passages (
        key TEXT PRIMARY KEY, rate INTEGER, samples INTEGER, words TEXT, flac BLOB
    );
    COMMIT;
"""
# It is optional in version 1, so it is added to a file that lacks it.
_WRITTEN = "CREATE TABLE IF NOT EXISTS written (fingerprint BLOB PRIMARY KEY)"


class Length(NamedTuple):
    rate: int
    samples: int


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def seed(self, given: int | None) -> int:
        """The one given, or else the last run's, or else a new one."""
        last = self._database.execute("SELECT seed FROM book").fetchone()
        seed = given if given is not None else int(last[0]) if last else secrets.randbits(63)
        self._database.execute("REPLACE INTO book (rowid, seed) VALUES (1, ?)", [str(seed)])
        return seed

    def length(self, key: str) -> Length | None:
        """None if that passage has not been made."""
        query = "SELECT rate, samples FROM passages WHERE key = ?"
        row = self._database.execute(query, [key]).fetchone()
        return row and Length(*row)

    def add(self, key: str, speech: Speech) -> None:
        pcm = np.rint(speech.samples * _FULL_SCALE).clip(-32768, 32767).astype(np.int16)
        soundfile.write(flac := io.BytesIO(), pcm, speech.sample_rate, format="FLAC")
        words = [[w.start, w.end, w.text_start, w.text_end, w.estimated] for w in speech.words]
        row = [key, speech.sample_rate, len(pcm), json.dumps(words), flac.getvalue()]
        self._database.execute("REPLACE INTO passages VALUES (?, ?, ?, ?, ?)", row)

    def audio(self, key: str) -> Audio:
        (flac,) = self._database.execute(
            "SELECT flac FROM passages WHERE key = ?", [key]
        ).fetchone()
        pcm, _ = soundfile.read(io.BytesIO(flac), dtype="int16")
        return pcm / np.float32(_FULL_SCALE)

    def words(self, key: str, text: str) -> list[Word]:
        (row,) = self._database.execute(
            "SELECT words FROM passages WHERE key = ?", [key]
        ).fetchone()
        return [
            Word(start, end, first, last, text[first:last], estimated)
            for start, end, first, last, estimated in json.loads(row)
        ]

    def keep_only(self, keys: Iterable[str]) -> None:
        query = "DELETE FROM passages WHERE key NOT IN (SELECT value FROM json_each(?))"
        self._database.execute(query, [json.dumps(list(keys))])

    def record_written(self, path: Path, file: IO[bytes]) -> None:
        """`file` is about to become `path`."""
        self._database.execute("REPLACE INTO written VALUES (?)", [_fingerprint(path, file)])

    def wrote(self, path: Path) -> bool:
        """Whether an earlier run wrote this file, and nobody has changed it since."""
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            query = "SELECT 1 FROM written WHERE fingerprint = ?"
            return bool(self._database.execute(query, [_fingerprint(path, file)]).fetchone())

    @property
    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM passages LIMIT 1").fetchone()


def _fingerprint(path: Path, file: IO[bytes]) -> bytes:
    digest = hashlib.sha256(os.fsencode(path.name))
    file.seek(0)
    while block := file.read(2**20):
        digest.update(block)
    return digest.digest()


@contextmanager
def opened(path: Path | None) -> Iterator[Store]:
    """For one command at a time. With no path, nothing outlasts the block."""
    try:
        database = sqlite3.connect(path or ":memory:", timeout=0, isolation_level=None)
        with closing(database):
            database.executescript("PRAGMA locking_mode = EXCLUSIVE")
            _prepare(database, path)
            store = Store(database)
            try:
                yield store
            finally:
                if path and store.is_empty:
                    path.unlink()
                    Path(f"{path}-journal").unlink(missing_ok=True)
    except (sqlite3.DatabaseError, soundfile.LibsndfileError) as error:
        name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if name == "SQLITE_BUSY":
            raise InputError(f"Another `stretto say` is using {path}.") from None
        if name in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            raise InputError(f"{path} is damaged, or is no resume file. Move it away.") from None
        raise InputError(f"Cannot use {path}: {error}.") from None


def _prepare(database: sqlite3.Connection, path: Path | None) -> None:
    ((owner,), (version,), (tables,)) = (
        database.execute(query).fetchone()
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if not tables:
        database.executescript(_SCHEMA)
    elif owner != APPLICATION_ID:
        raise InputError(f"{path} is no resume file. Move it away.")
    elif version != VERSION:
        raise InputError(
            f"{path} is in version {version} of its format, and this Stretto reads {VERSION}. "
            "Delete it to start again."
        )
    database.executescript(f"BEGIN EXCLUSIVE; {_WRITTEN}; COMMIT")  # locked until it is closed
