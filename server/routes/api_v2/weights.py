"""The model that api_v2's requests get, whose halves its weight routes choose one at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from stretto.engine import Engine, InputError, LoadError, ModelInfo, Voice
from stretto.models.catalog import Collection
from stretto.models.errors import some
from stretto.models.gpt_sovits.checkpoint import read_version
from stretto.models.gpt_sovits.collection import FAMILY
from stretto.models.gpt_sovits.naming import (
    BASE_FILES,
    GPT,
    SOVITS,
    folded,
    folder_version,
    path_parts,
    shared_ending,
)
from stretto.server.names import DefaultVoice, character_of, cloning_models
from stretto.server.voices.cache import FileCache
from stretto.server.voices.paths import MAX_PATH_CHARACTERS

Half = Literal["gpt", "sovits"]
SUFFIXES: dict[Half, str] = {"gpt": GPT, "sovits": SOVITS}  # in the order of a model's files


class Known(NamedTuple):
    """A file that a client may choose."""

    file: Path
    sovits: Path | None  # of its model, which shows the version


class Selection:
    """A client's path is never opened, and a request in flight keeps its model."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._chosen: dict[Half, Path | None] = {}  # None is the base of the other's version
        self._name: str | None = None  # of the model that they make
        self._first: ModelInfo | None = None
        self._stored_versions = FileCache(_stored_version, 1024)

    async def model_for(self, voice: Voice | None) -> str | None:
        """A character's own, or else the chosen halves, or else the first GPT-SoVITS."""
        if (own := character_of(voice)) and not (self._chosen and isinstance(voice, DefaultVoice)):
            return own
        if self._name:
            return self._name
        if first := await self._first_model():
            return first.name
        return None if voice else next(iter(await cloning_models(self._engine)), None)

    async def _first_model(self) -> ModelInfo | None:
        """It is kept, so that adding a folder changes no client's voice."""
        if not self._first or self._first.name not in self._engine:
            models = await self._engine.models(refresh=False)
            self._first = next((model for model in models if model.family == FAMILY), None)
        return self._first

    async def choose(self, half: Half, path: str) -> None:
        if not path:
            raise InputError(f"{half} weight path is required")
        if len(path) > MAX_PATH_CHARACTERS:
            raise InputError(f"The path is longer than {MAX_PATH_CHARACTERS} characters.")
        models = [model for model in await self._engine.models() if model.family == FAMILY]
        file = await asyncio.to_thread(self._find, half, path, models)
        first = await self._first_model()
        before = next((model.files for model in models if first and model.name == first.name), ())
        chosen = {**(self._chosen or _halves(before)), half: file}
        if not (files := [each for name in SUFFIXES if (each := chosen.get(name))]):
            raise InputError(f"That model has no {half} file. Choose its other half first.")
        self._chosen, self._name = chosen, self._engine.catalog.combine(FAMILY, files)

    def _find(self, half: Half, path: str, models: list[ModelInfo]) -> Path | None:
        """Clients keep the paths of the machine they were set up for, and AstrBot lower-cases them.

        So the file is the one whose path ends in most of the same parts.
        """
        named = [model for model in models if folded(model.name) == folded(path)]
        if named := [model for model in named if model.name == path or len(named) == 1]:
            return _halves(named[0].files).get(half)
        theirs, known = (
            path_parts(path),
            list(_known(half, models, self._engine.catalog.collection)),
        )
        alike = [each for each in known if [folded(each.file.name)] == theirs[-1:]]
        if not alike:
            listed = some(dict.fromkeys(each.file.name for each in known)) or "none"
            raise InputError(f"No model here has that {half} file. Known: {listed}.")
        if wanted := folder_version(path):
            versions = [self._version(each) or wanted for each in alike]
            if wanted not in versions:
                message = f"The path's folder is for {wanted[:40]}, and that {half} file is here"
                raise InputError(f"{message} only for {some(dict.fromkeys(versions))}.")
            alike = [each for each, v in zip(alike, versions, strict=True) if v == wanted]
        likeness = {each.file: _likeness(each.file, path) for each in alike}
        best = [file for file, amount in likeness.items() if amount == max(likeness.values())]
        if len({file.resolve() for file in best}) > 1 and theirs[-1] not in BASE_FILES:
            endings = some("/".join(file.parts[-likeness[file][0] - 1 :]) for file in best)
            raise InputError(f"Several {half} files match that path. Write one of: {endings}.")
        return best[0]

    def _version(self, known: Known) -> str | None:
        """What the file's own folder says, or else its model's tensors."""
        stated = folder_version(str(known.file))
        return stated or (known.sovits and self._stored_versions(known.sovits)) or None


def _known(half: Half, models: list[ModelInfo], collection: Collection) -> Iterator[Known]:
    for model in models:
        halves, entry = _halves(model.files), collection.models.get(model.name)
        epochs = (file for file in entry.epochs if _is(half, file)) if entry else ()
        for file in filter(None, dict.fromkeys([halves.get(half), *epochs])):
            yield Known(file.absolute(), file if half == "sovits" else halves.get("sovits"))
    yield from (Known(file, None) for file in collection.base_files if _is(half, file))


def _halves(files: Sequence[Path]) -> dict[Half, Path | None]:
    if len(files) == len(SUFFIXES):
        return dict(zip(SUFFIXES, files, strict=True))
    return {half: file for half in SUFFIXES for file in files if _is(half, file)}


def _is(half: Half, file: Path) -> bool:
    return file.name.lower().endswith(SUFFIXES[half])


def _likeness(file: Path, path: str) -> tuple[int, int]:
    """The parts that two paths end in, and then those that are in the same case too."""
    spelled = path.replace("\\", "/").split("/")
    return shared_ending(path_parts(str(file)), path_parts(path)), shared_ending(
        file.parts, spelled
    )


def _stored_version(sovits: Path) -> str:
    try:
        return read_version(sovits).casefold()
    except LoadError:
        return "a model that cannot be loaded"
