"""Where GPT-SoVITS's files are: on the hub, in a folder like it, or as training saves them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stretto.models.checkpoints import hub
from stretto.models.errors import LoadError
from stretto.models.source import Source

REPOSITORY = "lj1995/GPT-SoVITS"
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
WEIGHT_FOLDERS = ("_v2ProPlus", "_v2Pro", "_v4", "_v3", "_v2", "")
EPOCH = {".ckpt": re.compile(r"(.+)-e(\d+)"), ".pth": re.compile(r"(.+)_e(\d+)_s\d+(?:_l\d+)?")}


@dataclass(frozen=True)
class Part:
    """A file or folder that every fine-tune has in common with its base."""

    path: str
    files: tuple[str, ...] = ()  # if it is a folder


HUBERT = Part("chinese-hubert-base", ("config.json", "pytorch_model.bin"))
ROBERTA = Part(
    "chinese-roberta-wwm-ext-large", ("config.json", "tokenizer.json", "pytorch_model.bin")
)
SPEAKER = Part("sv/pretrained_eres2netv2w24s4ep4.ckpt")
HIFIGAN = Part("gsv-v4-pretrained/vocoder.pth")
BIGVGAN = Part(
    "models--nvidia--bigvgan_v2_24khz_100band_256x", ("config.json", "bigvgan_generator.pt")
)
G2PW = ("G2PWModel", "GPT_SoVITS/text/G2PWModel", "text/G2PWModel")


def find_pair(source: Source) -> tuple[Path, Path]:
    """The T2S file and the SoVITS file."""
    if source.files:
        if len(source.files) != 2:
            raise LoadError("A fine-tune is two files: write NAME=gpt.ckpt,sovits.pth.")
        first, second = source.files
        return (second, first) if first.suffix.lower() == ".pth" else (first, second)
    if source.folder is None:
        names = BASE_PAIRS.get(source.name or "", next(iter(BASE_PAIRS.values())))
        t2s, sovits = hub.fetch_all(REPOSITORY, names, source.revision)
        return t2s, sovits
    if pair := _pair_in(source.folder):
        return pair
    raise LoadError(
        f"{source.folder} holds neither a base model nor exactly one .ckpt and one .pth file. "
        "Name a pair as NAME=gpt.ckpt,sovits.pth, or serve many with --models-dir."
    )


def find_near(source: Source, pair: tuple[Path, Path], *paths: str) -> Path | None:
    """The nearest of `paths`: around the model's own files, or else in the server's folders."""
    if source.name:
        return None
    own = [source.folder.absolute()] if source.folder else []
    above = (folder for file in reversed(pair) for folder in file.absolute().parents[:3])
    places = (f / inner for f in (*own, *above, *source.neighbours) for inner in INSIDE_UPSTREAM)
    return next((found for at in places for path in paths if (found := at / path).exists()), None)


def find_part(source: Source, pair: tuple[Path, Path], part: Part) -> Path:
    """A shared part, from nearby or else from the hub."""
    if found := find_near(source, pair, part.path):
        return found
    if not part.files:
        return hub.fetch(REPOSITORY, part.path, source.revision)
    names = [f"{part.path}/{name}" for name in part.files]
    return hub.fetch_all(REPOSITORY, names, source.revision)[0].parent


def discover(folder: Path) -> Iterator[tuple[str, str]]:
    """Names and specs of the fine-tunes in a folder, each at its last epoch."""
    places = [
        (f"GPT_weights{end}", f"SoVITS_weights{end}", end[1:] or "v1") for end in WEIGHT_FOLDERS
    ]
    taken = set()
    for t2s_folder, sovits_folder, version in [*places, (".", ".", "loose")]:
        sovits = _latest(folder / sovits_folder, ".pth")
        for name, t2s in _latest(folder / t2s_folder, ".ckpt").items():
            if name in sovits:
                yield f"{name}-{version}" if name in taken else name, f"{t2s},{sovits[name]}"
                taken.add(name)
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and inner.name not in taken and (pair := _pair_in(inner)):
            yield inner.name, f"{pair[0]},{pair[1]}"


def _pair_in(folder: Path) -> tuple[Path, Path] | None:
    for inner in INSIDE_UPSTREAM:
        for names in BASE_PAIRS.values():
            t2s, sovits = (folder / inner / name for name in names)
            if t2s.is_file() and sovits.is_file():
                return t2s, sovits
    t2s_files, sovits_files = _files(folder, ".ckpt"), _files(folder, ".pth")
    return (t2s_files[0], sovits_files[0]) if len(t2s_files) == len(sovits_files) == 1 else None


def _latest(folder: Path, suffix: str) -> dict[str, Path]:
    """Each experiment's file with the highest epoch."""
    saved = []
    for path in _files(folder, suffix):
        parts = EPOCH[suffix].fullmatch(path.stem)
        saved.append((parts[1], int(parts[2]), path) if parts else (path.stem, 0, path))
    return {name: path for name, _, path in sorted(saved)}


def _files(folder: Path, suffix: str) -> list[Path]:
    """Hidden files are left out: macOS leaves a `._` twin beside each file that it copies."""
    return sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() == suffix and p.is_file())
