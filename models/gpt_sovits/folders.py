"""Walks a collection, and divides its files among the folders that hold fine-tunes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stretto.models.catalog import Listing, Pause, StampedFiles, stamp
from stretto.models.gpt_sovits.naming import HALVES, folded

CONFIG = "infer_config.json"
MOST_DEPTH, MOST_FOLDERS = 10, 50_000

# These match folded names.
SKIPPED = re.compile(r"\..*|__macosx|__pycache__|site-packages|node_modules|@eadir|\$recycle\.bin")
# What an upstream installation keeps for itself: data sets, snapshots, tools and a Python.
INSTALLATION_FOLDERS = {"logs", "output", "runtime", "temp", "tools"}
HALF_FOLDER = re.compile(r"(gpt|sovits)([ _-]?(weights?|models?|模型))?([ _-]v\d\w*)?")
PUBLISHED_FOLDER = re.compile(r"gsv-v\d\w*-pretrained")
BASE_FOLDERS = {"gpt_sovits", "gpt-sovits", "pretrained_models"}
UNNAMED_FOLDER = re.compile(r"v\d(pro|proplus)?|models?|weights?|checkpoints?|模型|权重")


class Folder(NamedTuple):
    path: str
    name: str  # folded
    listing: Listing
    files: Listing  # those that are not hidden
    folders: tuple[Folder, ...]
    is_installation: bool
    has_weights: bool  # or a config, at any depth


@dataclass(frozen=True)
class Home:
    """A folder of one or more fine-tunes, with the subfolders that are parts of it.

    It is equal to an earlier scan's for as long as reading it would give the same result.
    """

    path: str
    root: str  # of the collection
    is_shared: bool  # the root, or a folder of upstream's, whose name is no character's
    folders: tuple[tuple[str, Listing, Listing], ...]  # each path, listing and files
    stamps: StampedFiles  # of the weights and configs

    def files(self) -> Iterator[str]:
        return (f"{path}{os.sep}{name}" for path, _, names in self.folders for name in names)

    def relative(self, path: str) -> str:
        return path[len(self.path) :].lstrip(os.sep)


class Walk:
    """Links to folders are followed, since people gather a collection with them."""

    def __init__(self, root: str, pause: Pause = lambda: None) -> None:
        self._pause = pause
        self.root, self.problems, self._left = root, list[str](), MOST_FOLDERS

    def homes(self, *, one_character: bool = False) -> Iterator[Home]:
        return self._homes(self._read(self.root, ()), is_root=not one_character)

    def _read(self, path: str, above: tuple[str, ...]) -> Folder:
        """`above` has the real paths of the folders that led here."""
        above = above or (os.path.realpath(path),)
        self._left -= 1
        self._pause()
        try:
            with os.scandir(path) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            self.problems.append(f"{path!r} cannot be read: {error.strerror}.")
            entries = []
        files, inner = [], []
        for entry in entries:
            if not entry.name.startswith("."):  # macOS leaves a `._` twin beside each file
                inner.append(entry) if _is_folder(entry) else files.append(entry.name)
        is_installation = any(entry.name == "GPT_SoVITS" for entry in inner)
        folders = []
        for entry in inner:
            name, is_link = folded(entry.name), entry.is_symlink()
            real = os.path.realpath(entry) if is_link else f"{above[-1]}{os.sep}{entry.name}"
            if SKIPPED.fullmatch(name) or (is_installation and name in INSTALLATION_FOLDERS):
                continue
            if is_link and any(f"{up}{os.sep}".startswith(os.path.join(real, "")) for up in above):  # noqa: PTH118
                continue  # a loop
            if len(above) > MOST_DEPTH:
                self.problems.append(f"{entry.path!r} is over {MOST_DEPTH} folders deep.")
            elif self._left <= 0:
                self.problems.append(f"Only {MOST_FOLDERS:,} folders of {self.root!r} are read.")
            else:
                folders.append(self._read(entry.path, (*above, real)))
        return Folder(
            path,
            folded(path.rpartition(os.sep)[2]),
            tuple(entry.name for entry in entries),
            tuple(files),
            tuple(folders),
            is_installation,
            any(map(_is_stamped, files)) or any(folder.has_weights for folder in folders),
        )

    def _homes(self, top: Folder, *, is_root: bool = False) -> Iterator[Home]:
        is_shared = is_root or top.is_installation or top.name in BASE_FOLDERS
        parts, others = [top], list[Folder]()
        for folder in parts:  # which grows
            for inner in folder.folders:
                is_part = not inner.has_weights or _is_part(inner, folder, top, is_shared)
                (parts if is_part else others).append(inner)
        stamped = (
            f"{f.path}{os.sep}{name}" for f in parts for name in filter(_is_stamped, f.files)
        )
        stamps = tuple((path, stamp(path)) for path in stamped)
        listed = tuple((folder.path, folder.listing, folder.files) for folder in parts)
        yield Home(top.path, self.root, is_shared, listed, stamps)
        for other in others:
            self._pause()
            yield from self._homes(other)


def _is_part(inner: Folder, parent: Folder, top: Folder, is_shared: bool) -> bool:
    """Whether a folder's weights are those of the home above it, rather than a model of its own."""
    if HALF_FOLDER.fullmatch(inner.name) or PUBLISHED_FOLDER.fullmatch(inner.name):
        return True
    if parent is not top and HALF_FOLDER.fullmatch(parent.name):
        return True
    if is_shared or not (UNNAMED_FOLDER.fullmatch(inner.name) or inner.name == top.name):
        return False
    return all(not f.has_weights or _is_part(f, inner, top, is_shared) for f in inner.folders)


def _is_stamped(name: str) -> bool:
    return (name := name.lower()).endswith(HALVES) or name == CONFIG


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself, or into a folder that may not be read
        return False
