"""The models of an engine: those it was started with, and those loaded when they are asked for."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stretto.engine.errors import OverloadedError
from stretto.engine.jobs import Allowance, Lane, Pool
from stretto.engine.memory import MIB, Budget
from stretto.engine.worker import Worker
from stretto.kernels.cache import CacheShape
from stretto.models.contract import Model, Spec
from stretto.models.errors import UnknownNameError
from stretto.models.registry import files_in

log = logging.getLogger(__name__)

CACHE_SHARE = 0.5  # of the free budget, when the rest is wanted for more models, or their state


@dataclass(frozen=True)
class ModelInfo:
    name: str
    loaded: bool
    files: tuple[Path, ...]


@dataclass(eq=False)
class Resident:
    """A model that is loaded, or on its way."""

    name: str
    model: Model = field(init=False)
    lane: Lane = field(init=False)
    loading: asyncio.Task[None] | None = None
    users: int = 0  # requests that are using it or waiting for it
    used_at: float = 0.0


class Library:
    def __init__(
        self,
        models: Mapping[str, Model],
        worker: Worker,
        budget: Budget,
        discover: Callable[[], dict[str, str]] | None,
        load: Callable[[str], Model],
        max_waiting: int,
    ) -> None:
        self._worker, self._budget, self._max_waiting = worker, budget, max_waiting
        self._discover, self._load = discover or dict, load
        self._pools: dict[CacheShape, Pool] = {}
        self.pinned = {name: Resident(name) for name in models}
        self.catalog = self._discover()  # the specs of the models that can be asked for
        self._on_demand: dict[str, Resident] = {}
        self._held: list[Resident] = []  # on-demand models in memory, those being retired too
        self._last_size = 0
        self._allowance = Allowance()
        specs = [model.spec for model in models.values()]
        budget.fit(specs, CACHE_SHARE if discover or any(spec.elastic for spec in specs) else 1)
        for name, model in models.items():
            self._seat(self.pinned[name], model)
        self._recount()
        self.start()

    def start(self) -> None:
        """Tie the library to the running loop."""
        self._turn, self._released = asyncio.Lock(), asyncio.Event()

    @property
    def loaded(self) -> list[Resident]:
        return [*self.pinned.values(), *self._held]

    @property
    def names(self) -> list[str]:
        return list(self.pinned | self.catalog)

    async def refresh(self) -> None:
        self.catalog = await asyncio.to_thread(self._discover)

    def describe(self, name: str) -> ModelInfo:
        for resident in self.loaded:
            if resident.name == name:
                return ModelInfo(name, True, resident.model.spec.files)
        return ModelInfo(name, False, files_in(self.catalog[name]))

    async def acquire(self, name: str) -> Resident:
        """The model, loaded. It stays so until `release`."""
        if name not in self.pinned and name not in self.catalog:
            await self.refresh()
        resident = self.pinned.get(name) or self._on_demand.get(name)
        if resident is None and name not in self.catalog:
            raise UnknownNameError.among("model", name, self.names)
        if resident is None or resident.loading:
            waiting = sum(other.users for other in self._on_demand.values() if other.loading)
            if waiting > self._max_waiting:
                raise OverloadedError(f"{waiting} requests are waiting for models to load.")
        if resident is None:
            resident = self._on_demand[name] = Resident(name)
            resident.loading = asyncio.create_task(self._bring_in(resident, self.catalog[name]))
        resident.users += 1
        try:
            if resident.loading:
                await asyncio.shield(resident.loading)
        except BaseException:
            self.release(resident)
            raise
        return resident

    def release(self, resident: Resident) -> None:
        resident.users -= 1
        resident.used_at = time.monotonic()
        self._released.set()

    async def _bring_in(self, resident: Resident, source: str) -> None:
        """One model loads at a time, away from the device's thread."""
        try:
            async with self._turn:
                # Its size is known only afterwards, but fine-tunes are much alike.
                await self._make_room(lambda: self._budget.used(self._specs()) + self._last_size)
                model = await asyncio.to_thread(self._load, source)
                spec, pinned = model.spec, [other.model.spec for other in self.pinned.values()]
                self._budget.fit([*pinned, spec], CACHE_SHARE)
                await self._make_room(lambda: self._budget.used([*self._specs(), spec]))
                await asyncio.to_thread(self._seat, resident, model)
                await asyncio.to_thread(self._worker.speed_up, resident.lane)
                self._last_size = spec.weight_bytes + resident.lane.slots.size * spec.slot_bytes
                self._held.append(resident)
                self._recount()
        except BaseException:
            del self._on_demand[resident.name]
            raise
        finally:
            resident.loading = None

    async def _make_room(self, needed: Callable[[], int]) -> None:
        """Unload the least recently used, idle ones first. A busy one finishes its requests."""
        while self._held and needed() > self._budget.limit:
            leaver = min(self._held, key=lambda resident: (resident.users > 0, resident.used_at))
            if self._on_demand.get(leaver.name) is leaver:
                del self._on_demand[leaver.name]  # a new request now waits its turn to load it
            while leaver.users:
                self._released.clear()
                await self._released.wait()
            self._held.remove(leaver)
            self._worker.remove(leaver.lane)
            self._recount()
            log.info("Unloaded %r.", leaver.name)

    def _seat(self, resident: Resident, model: Model) -> None:
        spec = model.spec
        rows = self._budget.rows[spec.cache]
        pool = self._pools.setdefault(spec.cache, Pool(rows))
        resident.model, resident.lane = model, Lane(resident.name, spec, pool, self._allowance)
        self._worker.add(resident.lane, model)
        log.info(
            "%r has a cache of %d rows and %d columns, in a memory budget of %d MiB.",
            resident.name, rows, spec.cache.columns, self._budget.limit // MIB,
        )  # fmt: skip

    def _recount(self) -> None:
        self._allowance.size = self._budget.limit - self._budget.used(self._specs())

    def _specs(self) -> list[Spec]:
        return [resident.model.spec for resident in self.loaded]
