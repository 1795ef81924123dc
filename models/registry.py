"""Finds the family that a model spec means, and loads it. A new family is one row here."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path

import torch

from stretto.models.contract import Model
from stretto.models.errors import LoadError


@dataclass(frozen=True)
class Family:
    module: str  # has `load(source, device, dtype)`, and is imported only when needed
    names: tuple[str, ...]  # known names and hub ids
    files: tuple[str, ...]  # patterns; a folder that matches one is this family's


FAMILIES = (
    Family("starter.model", ("starter",), ("starter.safetensors", "en_US-ljspeech-medium.onnx")),
)
DEFAULT_MODEL = "starter"
DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Source:
    """Where a family is to find its files: a known name at a hub revision, or a folder."""

    name: str | None = None
    revision: str | None = None
    folder: Path | None = None

    def find(self, filename: str) -> Path | None:
        """That file in the folder, if there is one."""
        return self.folder / filename if self.folder and (self.folder / filename).exists() else None


def load_model(spec: str, device: str = "auto", dtype: str = "auto") -> Model:
    """Load `NAME`, `NAME@REVISION` or a folder."""
    family, source = _resolve(spec)
    place = _device(device)
    if dtype == "auto":
        dtype = "float16" if place.type == "cuda" else "float32"
    if dtype not in DTYPES:
        raise LoadError(f"Unknown dtype {dtype!r}. Choose auto, {', '.join(DTYPES)}.")
    module = importlib.import_module(f"stretto.models.{family.module}")
    return module.load(source, place, DTYPES[dtype])


def _resolve(spec: str) -> tuple[Family, Source]:
    name, _, revision = spec.partition("@")
    for family in FAMILIES:
        if name in family.names:
            return family, Source(name, revision or None)
    folder = Path(spec).expanduser()
    if not spec or not folder.is_dir():
        known = ", ".join(name for family in FAMILIES for name in family.names)
        raise LoadError(f"{spec!r} is neither a folder nor a known model. Known models: {known}.")
    for family in FAMILIES:
        if any(any(folder.glob(pattern)) for pattern in family.files):
            return family, Source(folder=folder)
    wanted = ", ".join(pattern for family in FAMILIES for pattern in family.files)
    raise LoadError(f"The folder {folder} holds no model. Looked for: {wanted}.")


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
