"""Voices that the operator put in the folder as `name.wav`, with or without `name.txt`."""

from __future__ import annotations

import logging
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stretto.models.errors import InputError
from stretto.models.voice import CLIP_EXTENSIONS, Voice
from stretto.server.voices import fields
from stretto.server.voices.cache import FOLDER_SECONDS, FileCache
from stretto.server.voices.confined import children, file_inside, folded, read_file
from stretto.server.voices.paths import clip_cache

log = logging.getLogger(__name__)

OUTSIDE = "is not a regular file inside the voices folder"


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """Every listing of the folder would otherwise repeat its faults."""
    log.warning("%s", message)


@dataclass(frozen=True)
class Pair:
    name: str
    clip: Path
    transcript: Path | None


class DroppedFiles:
    """Only ever reads: the files are the operator's, and may be the only copy."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pairs = FileCache(_pairs, 1, seconds=FOLDER_SECONDS)
        self._listing = threading.Lock()
        self._clips = clip_cache()
        self._transcripts = FileCache(read_transcript, 1024)

    def entries(self) -> Iterator[fields.Entry]:
        for pair in self._listed().values():
            with suppress(OSError):  # removed since the folder was listed
                yield fields.Entry(pair.name, int(pair.clip.stat().st_mtime), "file")

    def find(self, voice_id: str) -> Pair | None:
        return self._listed().get(voice_id)

    def voice(self, pair: Pair) -> Voice:
        text = self._transcripts(self._confined(pair.transcript)) if pair.transcript else ""
        return Voice(self._clips(self._confined(pair.clip)), text)

    def _listed(self) -> dict[str, Pair]:
        """Callers share one scan. Many at once would keep the GIL from the event loop."""
        with self._listing:
            return self._pairs(self._folder)

    def _confined(self, path: Path) -> Path:
        if real := _file_in(self._folder, path):
            return real
        raise InputError(f"{path.name!r} {OUTSIDE}.")


def read_transcript(path: Path) -> str:
    return fields.checked_transcript(read_file(path, fields.MAX_TRANSCRIPT_BYTES))


def _pairs(folder: Path) -> dict[str, Pair]:
    """The folder's voices, by id."""
    files = [folder / name for name in children(folder) if not name.startswith(".")]
    clips, texts = _by_name(files, CLIP_EXTENSIONS), _by_name(files, (".txt",))
    # On Windows `Ann.wav` and `ann.txt` are a pair, so they are here, unless there is an `ann.wav`.
    spare = {folded(name): path for name, path in texts.items() if name not in clips}
    pairs = {}
    for name, clip in clips.items():
        if not _file_in(folder, clip):
            warn_once(f"Ignoring {clip.name!r}, which {OUTSIDE}.")
        elif problem := fields.name_problem(name):
            warn_once(f"Ignoring the voice {clip.name!r}. {problem}")
        else:
            transcript = texts.get(name) or spare.get(folded(name))
            pairs[fields.voice_id(name)] = Pair(name, clip, transcript)
    return pairs


def _file_in(folder: Path, child: Path) -> Path | None:
    """Like `file_inside`. Only links are resolved, which costs several times as much."""
    with suppress(OSError):
        if stat.S_ISREG(child.lstat().st_mode):
            return child
    return file_inside(child, [folder])


def _by_name(files: list[Path], extensions: tuple[str, ...]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    wanted = (file for file in files if file.suffix.lower() in extensions)
    for file in sorted(wanted, key=lambda file: extensions.index(file.suffix.lower())):
        first = found.setdefault(fields.plain_name(file.stem), file)
        if first != file:
            warn_once(f"Ignoring {file.name!r}, because {first.name!r} has the same name.")
    return found
