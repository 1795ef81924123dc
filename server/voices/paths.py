"""Clips that a request names by their path on the server, as api_v2's clients do."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from stretto.models.audio.clips import MAX_BYTES, decode_clip
from stretto.models.errors import InputError
from stretto.models.voice import Clip
from stretto.server.voices.cache import CLIP_BYTES, FOLDER_SECONDS, FileCache
from stretto.server.voices.confined import children, file_inside, folded, read_file, resolve_inside

MAX_PATH_CHARACTERS = 4096

Parts = tuple[str, ...]


def clip_cache() -> FileCache[Clip]:
    return FileCache(
        lambda real: decode_clip(read_file(real, MAX_BYTES)),
        CLIP_BYTES,
        lambda clip: clip.samples.nbytes,
    )


class ClipFolders:
    """The folders that a path may lead into. Blocking and thread-safe."""

    def __init__(self, voices: Path, others: Sequence[Path]) -> None:
        self._folders = [Path(os.path.abspath(path)) for path in (voices, *others)]  # noqa: PTH100
        self._clips = clip_cache()
        self._spellings = FileCache(_spellings, 64, seconds=FOLDER_SECONDS)

    def clip(self, path: str, param: str) -> Clip:
        matches = self._matches(path)
        if len(matches) > 1:
            message = f"{param} matches several files that differ in case: spell it exactly."
            raise InputError(message, param)
        if not matches:  # One message for every cause, so that it tells nothing of other folders.
            raise InputError(
                f"{param} is not a file inside the server's --voices folder or a --clip-dir. "
                "A relative path starts at the voices folder, and `..` is refused.",
                param,
            )
        try:
            return self._clips(matches.pop())
        except InputError as error:
            raise InputError(str(error), param) from None

    def _matches(self, text: str) -> set[Path]:
        """The file as it is spelled, or else all that differ from it only in case.

        AstrBot lower-cases every path, which works on Windows and so must work here.
        """
        path = Path(text.replace("\\", "/"))
        if len(text) > MAX_PATH_CHARACTERS or ".." in path.parts:
            return set()
        starts = list(self._starts(path))
        for folder, rest in starts:
            spelled = folder / Path(*rest)
            if spelled == self._folders[0] / path and (file := file_inside(spelled, self._folders)):
                return {file}
        return {file for folder, rest in starts for file in self._ignoring_case(folder, rest)}

    def _starts(self, path: Path) -> Iterator[tuple[Path, Parts]]:
        """Each allowed folder that the path begins with, and the rest of the path.

        This compares text, so that a path elsewhere never reaches the file system.
        """
        if not path.anchor:
            yield self._folders[0], path.parts
            return
        wanted = [folded(part) for part in path.parts]
        for listed in self._folders:
            for folder in {listed, Path(os.path.realpath(listed))}:
                depth = len(folder.parts)
                if wanted[:depth] == [folded(part) for part in folder.parts]:
                    yield folder, path.parts[depth:]

    def _ignoring_case(self, folder: Path, rest: Parts) -> set[Path]:
        places = {folder}
        for part in map(folded, rest):
            alike = (path for place in places for path in self._spellings(place).get(part, ()))
            places = {real for path in alike if (real := resolve_inside(path, self._folders))}
        return {file for place in places if (file := file_inside(place, self._folders))}


def _spellings(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for name in children(folder):
        found.setdefault(folded(name), []).append(folder / name)
    return found
