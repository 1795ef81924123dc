"""The model that api_v2's requests get, which its weight routes choose among the known ones."""

from __future__ import annotations

import asyncio
import re
from pathlib import Path
from typing import Literal

from stretto.engine import Engine, InputError, LoadError, ModelInfo
from stretto.models.gpt_sovits.checkpoint import read_sovits
from stretto.server.voices.cache import FileCache

FAMILY = "gpt-sovits"
Half = Literal["gpt", "sovits"]
HALVES: tuple[Half, ...] = ("gpt", "sovits")  # in the order of a model's files
VERSION_FOLDER = re.compile(r"(?:gpt|sovits)_weights(?:_(v\d\w*))?")  # with no suffix, v1's


class Selection:
    """A client's path is never opened, and a request in flight keeps its model."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._name: str | None = None
        self._paths: dict[Half, str] = {}
        self._stored_versions = FileCache(_stored_version, 1024)

    async def current(self) -> str | None:
        """Until one is chosen, the first GPT-SoVITS. With none, the first that can clone."""
        if self._name is not None:
            return self._name
        models = [model for model in await self._engine.models() if model.clones]
        self._name = self._name or next((m.name for m in models if m.family == FAMILY), None)
        return self._name or next((model.name for model in models), None)

    async def choose(self, half: Half, path: str) -> None:
        if not path:
            raise InputError(f"{half} weight path is required")
        models = [model for model in await self._engine.models() if model.family == FAMILY]
        models = [model for model in models if len(model.files) == len(HALVES)]
        alike = [model for model in models if _likeness(model, half, path)]
        if not alike:
            known = ", ".join(f"{m.name} ({_file(m, half).name})" for m in models)
            raise InputError(f"No model here has that {half} file. Known: {known or 'none'}.")
        if wanted := _folder_version(path):
            versions = {m.name: await asyncio.to_thread(self._version, m, half) for m in alike}
            alike = [model for model in alike if versions[model.name] == wanted]
            if not alike:
                known = ", ".join(f"{name} ({version})" for name, version in versions.items())
                message = f"The path's folder is for {wanted[:40]}, and no such model here has"
                raise InputError(f"{message} that {half} file. These have it: {known}.")
        self._paths[half] = path

        def fit(model: ModelInfo) -> tuple[int, int, bool]:
            """Models can share one half, and then the other half decides."""
            both = sum(_likeness(model, *chosen) for chosen in self._paths.items())
            return _likeness(model, half, path), both, model.name == self._name

        self._name = max(alike, key=fit).name

    def _version(self, model: ModelInfo, half: Half) -> str:
        """What the file's own folder says, or else the model's tensors."""
        named = _folder_version(str(_file(model, half).absolute()))
        return named or self._stored_versions(_file(model, "sovits"))


def _stored_version(sovits: Path) -> str:
    try:
        return read_sovits(sovits).version.casefold()
    except LoadError:
        return "cannot be loaded"


def _folder_version(path: str) -> str | None:
    """The version that upstream's training saves in the path's folder, in lower case."""
    matches = map(VERSION_FOLDER.fullmatch, reversed(_parts(path)[:-1]))
    return next((match[1] or "v1" for match in matches if match), None)


def _file(model: ModelInfo, half: Half) -> Path:
    return model.files[HALVES.index(half)]


def _parts(path: str) -> list[str]:
    return path.casefold().replace("\\", "/").split("/")


def _likeness(model: ModelInfo, half: Half, path: str) -> int:
    """How many parts a client's path ends in that the model's does too.

    Clients keep the paths of the machine they were set up for, and AstrBot lower-cases them.
    """
    if path.casefold() == model.name.casefold():
        return 1000
    theirs, ours = _parts(path), _parts(str(_file(model, half).absolute()))
    pairs = zip(reversed(theirs), reversed(ours), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(theirs), len(ours)))
