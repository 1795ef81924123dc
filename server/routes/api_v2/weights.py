"""The model that api_v2's requests get, which its weight routes choose among the known ones."""

from __future__ import annotations

from typing import Literal

from stretto.engine import Engine, InputError, ModelInfo

FAMILY = "gpt-sovits"
Half = Literal["gpt", "sovits"]
HALVES: tuple[Half, ...] = ("gpt", "sovits")  # in the order of a model's files


class Selection:
    """Only a name is kept: no file is opened, and a request in flight keeps its model."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._name: str | None = None
        self._paths: dict[Half, str] = {}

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
        if not any(_likeness(model, half, path) for model in models):
            known = ", ".join(f"{m.name} ({m.files[HALVES.index(half)].name})" for m in models)
            raise InputError(f"No model here has that {half} file. Known: {known or 'none'}.")
        self._paths[half] = path

        def fit(model: ModelInfo) -> tuple[int, int, bool]:
            """Models can share one half, and then the other half decides."""
            both = sum(_likeness(model, *chosen) for chosen in self._paths.items())
            return _likeness(model, half, path), both, model.name == self._name

        self._name = max(models, key=fit).name


def _likeness(model: ModelInfo, half: Half, path: str) -> int:
    """How many parts a client's path ends in that the model's does too.

    Clients keep the paths of the machine they were set up for, and AstrBot lower-cases them.
    """
    if path.casefold() == model.name.casefold():
        return 1000
    theirs = path.casefold().replace("\\", "/").split("/")
    ours = [part.casefold() for part in model.files[HALVES.index(half)].absolute().parts]
    pairs = zip(reversed(theirs), reversed(ours), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(theirs), len(ours)))
