"""Voices that the operator put in the folder as `name.wav`, with or without `name.txt`."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from stretto.models.clips import MAX_BYTES
from stretto.models.errors import InputError
from stretto.server.voices import fields
from stretto.server.voices.confined import children, file_inside, folded, read_inside

log = logging.getLogger(__name__)

# Where files share a name, the earliest of these wins.
EXTENSIONS = (".wav", ".flac", ".m4a", ".mp4", ".ogg", ".oga", ".opus", ".webm", ".aac", ".mp3")


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """The folder is read on every request, and would otherwise repeat its faults as often."""
    log.warning("%s", message)


class DroppedFiles:
    """Only ever reads: the files are the operator's, and may be the only copy."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def entries(self) -> Iterator[fields.Entry]:
        for name, files in self._named(EXTENSIONS).items():
            if clip := self._choose(name, files):
                try:
                    yield fields.Entry(name, int(clip.stat().st_mtime), "file")
                except OSError:  # removed since the folder was listed
                    continue

    def find(self, voice_id: str) -> Path | None:
        """The clip of the voice with this id."""
        for name, files in self._named(EXTENSIONS).items():
            if fields.voice_id(name) == voice_id:
                return self._choose(name, files)
        return None

    def read(self, clip: Path) -> tuple[bytes, str]:
        """A clip's bytes and its transcript."""
        text = b""
        if transcript := self._transcript(fields.plain_name(clip.stem)):
            text = self._read(transcript, fields.MAX_TRANSCRIPT_BYTES)
        return self._read(clip, MAX_BYTES), fields.checked_transcript(text)

    def _named(self, extensions: tuple[str, ...]) -> dict[str, list[str]]:
        """File names by voice name, preferred ones first. Hidden files are not voices."""
        found = []
        for file in children(self.folder):
            stem, extension = os.path.splitext(file)  # noqa: PTH122 - a Path each is much slower
            if extension.lower() in extensions and not file.startswith("."):
                found.append((extensions.index(extension.lower()), fields.plain_name(stem), file))
        named: dict[str, list[str]] = {}
        for _, name, file in sorted(found):
            named.setdefault(name, []).append(file)
        return named

    def _choose(self, name: str, files: list[str]) -> Path | None:
        path = self.folder / files[0]
        if len(files) > 1:
            warn_once(f"The files {files} have one voice's name: using the first.")
        problem = fields.name_problem(name)
        if not file_inside(path, [self.folder]):
            problem = "It is not a regular file inside the voices folder."
        if problem:
            warn_once(f"Ignoring the voice {files[0]!r}. {problem}")
        return None if problem else path

    def _transcript(self, name: str) -> Path | None:
        """On Windows `Ann.wav` and `ann.txt` are a pair, so they are here, unless `ann` exists."""
        texts = self._named((".txt",))
        if name not in texts:
            alike = {other for other in texts if folded(other) == folded(name)}
            if not alike or len(alike := alike - self._named(EXTENSIONS).keys()) != 1:
                return None
            name = alike.pop()
        return self.folder / texts[name][0]

    def _read(self, path: Path, limit: int) -> bytes:
        try:
            return read_inside(path, [self.folder], limit)
        except OSError as error:
            raise InputError(f"{path.name!r} cannot be read: {error.strerror}.") from None
