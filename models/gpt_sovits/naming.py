"""What GPT-SoVITS's files and folders are called: on the hub, and when training saves them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stretto.models.catalog import UNPRINTABLE

GPT, SOVITS = HALVES = (".ckpt", ".pth")  # in the order of a model's files
# Each base model's T2S and SoVITS files. A folder that has several gives the first.
BASE_PAIRS = {
    "gpt-sovits-v2proplus": ("s1v3.ckpt", "v2Pro/s2Gv2ProPlus.pth"),
    "gpt-sovits-v2pro": ("s1v3.ckpt", "v2Pro/s2Gv2Pro.pth"),
    "gpt-sovits-v2": (
        "gsv-v2final-pretrained/s1bert25hz-5kh-longer-epoch=12-step=369668.ckpt",
        "gsv-v2final-pretrained/s2G2333k.pth",
    ),
    "gpt-sovits-v1": ("s1bert25hz-2kh-longer-epoch=68e-step=50232.ckpt", "s2G488k.pth"),
    "gpt-sovits-v4": ("s1v3.ckpt", "gsv-v4-pretrained/s2Gv4.pth"),
    "gpt-sovits-v3": ("s1v3.ckpt", "s2Gv3.pth"),
}
# Where an upstream installation keeps what the hub has at its top.
INSIDE_UPSTREAM = (".", "pretrained_models", "GPT_SoVITS/pretrained_models")
BASE_FILES = {Path(path).name.casefold() for pair in BASE_PAIRS.values() for path in pair}
VERSIONS = ("v2ProPlus", "v2Pro", "v4", "v3", "v2", "v1")  # the latest to be published first

# These match folded names.
TRAINING_FOLDER = re.compile(r"(?:gpt|sovits)_weights(?:_(v\d\w*))?")  # with no suffix, v1's
VERSION_FOLDER = re.compile(r"(?:(?:gpt|sovits).*[ _-])?(v[1-4]|v2pro|v2proplus)")
# The other files on the hub: discriminators, the v4 vocoder and the speaker model.
PUBLISHED_PART = re.compile(r"s2d(\d+k|v2\w*)\.pth|vocoder\.pth|pretrained_eres2net.*")
SNAPSHOT = re.compile(r"[gd]_\d+\.pth|epoch=\d+-step=\d+.*\.ckpt")
EPOCH = re.compile(r"(.+)[-_]e(\d+)(?:_s(\d+))?(?:_l\d+)?", re.IGNORECASE)  # _l is a LoRA's rank


def base_in(folder: Path) -> tuple[Path, Path] | None:
    """The base model of a folder that is laid out as the hub's, or as an installation."""
    for inner in INSIDE_UPSTREAM:
        for names in BASE_PAIRS.values():
            t2s, sovits = (folder / inner / name for name in names)
            if t2s.is_file() and sovits.is_file():
                return t2s, sovits
    return None


def readable(name: str) -> str:
    """A file's name as text. Unpacking a zip from Chinese Windows leaves it in GB 2312."""
    if UNPRINTABLE.search(name):
        with suppress(UnicodeError):
            name = os.fsencode(name).decode("gb2312")
    return unicodedata.normalize("NFC", name).strip()


def folded(name: str) -> str:
    """Equal for names that differ only in case, or in how a system spells them."""
    return name.lower().strip() if name.isascii() else readable(name).casefold()


def path_parts(path: str) -> list[str]:
    """Of a path that was written on any system, folded."""
    return [folded(part) for part in re.split(r"[\\/]", path) if part not in ("", ".")]


def shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths have in common at their ends."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def folder_version(path: str) -> str | None:
    """The version that training saves in the folder of a file, in lower case."""
    matches = map(TRAINING_FOLDER.fullmatch, reversed(path_parts(path)[:-1]))
    return next((match[1] or "v1" for match in matches if match), None)


def stated_version(path: str) -> str | None:
    """Likewise, also where a person has named a folder `v4` or `GPT_v4`, and as it is published."""
    matches = map(VERSION_FOLDER.fullmatch, reversed(path_parts(path)[:-1]))
    version = next((match[1] for match in matches if match), folder_version(path))
    return next((known for known in VERSIONS if known.lower() == version), version)


def experiment_of(file_name: str) -> tuple[str, tuple[int, int]]:
    """The name that a training was given, and the epoch and step at which a file was saved."""
    stem = readable(file_name).rpartition(".")[0]
    if saved := EPOCH.fullmatch(stem):
        return saved[1], (int(saved[2]), int(saved[3] or 0))
    return stem, (0, 0)
