"""Finds the family that a model spec means, and loads it. A new family is one row here."""

from __future__ import annotations

import fnmatch
import importlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from stretto.models.catalog import Collection, Pause
from stretto.models.contract import Model
from stretto.models.errors import LoadError
from stretto.models.precision import read_dtype
from stretto.models.recognition import Recogniser
from stretto.models.source import Source
from stretto.models.text.lexicon import Lexicon


@dataclass(frozen=True)
class Family:
    name: str
    module: str  # has `load(source)`, and is imported only when needed
    names: tuple[str, ...]  # known names and hub ids
    patterns: tuple[str, ...]  # a file, or a folder with a file, that matches one is this family's
    model_type: str | None = None  # so is a folder whose config.json says this
    clones: bool = False
    configs: tuple[str, ...] = ()  # patterns of other files that can be given as the model
    # Has `discover` and `character_in`, if the family's models can be in --models-dir.
    collection: str | None = None


WHISPERS = (
    *(size + kind for size in ("tiny", "base", "small", "medium") for kind in ("", ".en")),
    *(f"large{version}" for version in ("", "-v2", "-v3", "-v3-turbo")),
)
FAMILIES = (
    Family(
        "starter",
        "starter.model",
        ("starter",),
        ("starter.safetensors", "en_US-ljspeech-medium.onnx"),
    ),
    Family(
        "gepard",
        "gepard.loading",
        ("gepard", "nineninesix/gepard-1.0"),
        ("gepard_config.json", "*/gepard_config.json"),
        clones=True,
    ),
    Family(
        "cosyvoice",
        "cosyvoice.loading",
        (
            "cosyvoice2",
            "cosyvoice3",
            "funaudiollm/cosyvoice2-0.5b",
            "funaudiollm/fun-cosyvoice3-0.5b-2512",
        ),
        ("cosyvoice[23].yaml",),
        clones=True,
    ),
    Family(
        "gpt-sovits",
        "gpt_sovits.loading",
        (
            "gpt-sovits",
            *(f"gpt-sovits-{v}" for v in ("v1", "v2", "v2pro", "v2proplus", "v3", "v4")),
            "lj1995/gpt-sovits",
        ),
        ("*.ckpt", "*.pth", "*/*.ckpt", "*/*.pth", "*/*/*.ckpt", "GPT_SoVITS/pretrained_models"),
        clones=True,
        configs=("*.yaml", "*.yml"),
        collection="gpt_sovits.collection",
    ),
    Family(
        "whisper",
        "whisper.model",
        tuple(f"openai/whisper-{size}" for size in WHISPERS),
        (),
        "whisper",
    ),
    Family(
        "vibevoice-asr",
        "vibevoice_asr.loading",
        ("vibevoice-asr", "microsoft/vibevoice-asr-hf"),
        (),
        "vibevoice_asr",
    ),
)
DEFAULT_MODEL = "starter"


class Loader:
    """Loads every model of one engine, onto one device."""

    def __init__(
        self,
        device: str = "auto",
        dtype: str = "auto",
        lexicon: Path | None = None,
        neighbours: Iterable[str | Path] = (),
    ) -> None:
        place = _device(device)
        folders = (Path(neighbour).expanduser() for neighbour in neighbours)
        self._source = Source(
            device=place,
            dtype=read_dtype(dtype, place),
            lexicon=Lexicon.load(lexicon) if lexicon else None,
            neighbours=tuple(folder for folder in folders if folder.is_dir()),
        )

    @torch.inference_mode()
    def load(self, spec: str) -> Model | Recogniser:
        """Load `NAME`, `NAME@REVISION`, a folder, or files with commas between them."""
        family, place = _resolve(spec)
        return _imported(family.module).load(replace(self._source, **place))


def _resolve(spec: str) -> tuple[Family, dict[str, Any]]:
    """A spec's family, and the fields of its `Source`."""
    name, _, revision = spec.partition("@")
    for family in FAMILIES:
        if name.lower() in family.names:
            return family, {"name": name.lower(), "revision": revision or None}
    if spec and (folder := Path(spec).expanduser()).is_dir():
        if stated := _family_in_config(folder):
            return stated, {"folder": folder}
        for family in FAMILIES:
            if any(any(folder.glob(pattern)) for pattern in family.patterns):
                return family, {"folder": folder}
        wanted = ", ".join(pattern for family in FAMILIES for pattern in family.patterns)
        raise LoadError(f"The folder {folder} holds no model. Looked for: {wanted}.")
    files = files_in(spec)
    for family in FAMILIES:
        patterns = family.patterns + family.configs
        if any(Path(file.name.lower()).match(p) for file in files for p in patterns):
            return family, {"files": files}
    raise LoadError(f"{spec!r} is neither a folder nor a known model. {_advice(name)}")


def _imported(module: str) -> ModuleType:
    return importlib.import_module(f"stretto.models.{module}")


def _advice(unknown: str) -> str:
    names = [name for family in FAMILIES for name in family.names]
    close = get_close_matches(unknown.lower(), names, 1)
    listed = (name for name in names if "/" not in name)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Known models: {', '.join(listed)}, and openai/whisper-base or another size."


def uncollected_family(folder: Path, names: Sequence[str]) -> str | None:
    """That of the model in a folder with these files, if it cannot be served from --models-dir."""
    family = _family_in_config(folder) if "config.json" in names else None
    others = (each for each in FAMILIES if not each.collection)
    found = (each for each in others if any(fnmatch.filter(names, p) for p in each.patterns))
    family = family or next(found, None)
    return family.name if family else None


def _family_in_config(folder: Path) -> Family | None:
    try:
        kind = json.loads((folder / "config.json").read_bytes())["model_type"]
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return next((family for family in FAMILIES if kind and family.model_type == kind), None)


def files_in(spec: str) -> tuple[Path, ...]:
    """Split at the commas that end a file's name; a path may have others."""
    files, pending = [], ""
    for part in spec.split(","):
        pending += part
        if (path := Path(pending.strip()).expanduser()).is_file():
            files.append(path)
            pending = ""
        else:
            pending += ","
    return (*files, *(Path(part.strip()) for part in pending.split(",") if part.strip()))


def discover(folder: Path, pause: Pause = lambda: None) -> Collection:
    """The models in a folder of many."""
    if not folder.is_dir():
        raise LoadError(f"The models folder {folder} does not exist.")
    modules = (_imported(family.collection) for family in FAMILIES if family.collection)
    found = [module.discover(folder, pause) for module in modules]
    return Collection(
        {name: entry for each in found for name, entry in each.models.items()},
        tuple(file for each in found for file in each.base_files),
        tuple(problem for each in found for problem in each.problems),
    )


def character_of(spec: str) -> Collection:
    """What lies in the folder that a spec names, if that is a character's."""
    family, place = _resolve(spec)
    if family.collection and "folder" in place:
        found: Collection = _imported(family.collection).character_in(place["folder"])
        return found
    return Collection()


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise LoadError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if int(index or 0) >= (found := torch.cuda.device_count()):
        raise LoadError(f"There is no {name}: torch {torch.__version__} sees {found} CUDA devices.")
    return torch.device("cuda", int(index or 0))
