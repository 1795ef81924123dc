"""The models of an engine: those it was started with, and those loaded when they are asked for."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stretto.engine.device.worker import Worker
from stretto.engine.errors import OverloadedError
from stretto.engine.memory import MIB, Budget
from stretto.engine.scheduling.jobs import Allowance, Lane, Pool
from stretto.kernels.cache import CacheShape
from stretto.models.audio.clips import RECORDING
from stretto.models.contract import Model, Spec
from stretto.models.errors import InputError, LoadError, UnknownNameError
from stretto.models.recognition import Recogniser
from stretto.models.registry import files_in
from stretto.models.threads import DeviceThreads

log = logging.getLogger(__name__)

CACHE_SHARE = 0.5  # of the free budget, when the rest is wanted for more models, or their state
RECOGNISER_SHARE, RECOGNISER_ROWS = 0.25, 8  # its rows are long, and must not crowd out speech


@dataclass(frozen=True)
class ModelInfo:
    name: str
    loaded: bool
    files: tuple[Path, ...]
    transcribes: bool = False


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
        models: Mapping[str, Model | Recogniser],
        worker: Worker,
        budget: Budget,
        discover: Callable[[], dict[str, str]] | None,
        load: Callable[[str], Model | Recogniser],
        max_waiting: int,
    ) -> None:
        self._worker, self._budget, self._max_waiting = worker, budget, max_waiting
        self._discover, self._load = discover or dict, load
        self._thread = DeviceThreads("loading", worker.device, background=True)
        self._pools: dict[CacheShape, Pool] = {}
        speakers = {name: each for name, each in models.items() if not isinstance(each, Recogniser)}
        self.recognisers = {n: each for n, each in models.items() if isinstance(each, Recogniser)}
        self.pinned = {name: Resident(name) for name in speakers}
        self.decodings: dict[str, Resident] = {}  # of the recognisers that run in a batch
        self.catalog = self._discover()  # the specs of the models that can be asked for
        self._on_demand: dict[str, Resident] = {}
        self._held: list[Resident] = []  # on-demand models in memory, those being retired too
        self._last_size = 0
        self._allowance = Allowance()
        self._seat_recognisers(share=RECOGNISER_SHARE if speakers or discover else 1)
        specs = [model.spec for model in speakers.values()] + self._specs(self.decodings)
        budget.fit(specs, CACHE_SHARE if discover or any(spec.elastic for spec in specs) else 1)
        for name, model in speakers.items():
            self._seat(self.pinned[name], model)
        self._recount()
        self.start()

    def start(self) -> None:
        """Tie the library to the running loop."""
        self._turn, self._released = asyncio.Lock(), asyncio.Event()

    @property
    def loaded(self) -> list[Resident]:
        return [*self.pinned.values(), *self.decodings.values(), *self._held]

    @property
    def names(self) -> list[str]:
        """Of the models that speak."""
        return [name for name in self.pinned | self.catalog if name not in self.recognisers]

    async def refresh(self) -> None:
        self.catalog = await asyncio.to_thread(self._discover)

    def describe(self, name: str) -> ModelInfo:
        if name in self.recognisers:
            return ModelInfo(name, True, (), transcribes=True)
        for resident in self.loaded:
            if resident.name == name:
                return ModelInfo(name, True, resident.model.spec.files)
        return ModelInfo(name, False, files_in(self.catalog[name]))

    def recogniser(self, name: str | None) -> tuple[str, Recogniser]:
        """None is the first."""
        if not self.recognisers:
            advice = "Start the server with one more, such as --model openai/whisper-base."
            raise UnknownNameError(f"No model here transcribes. {advice}", "model")
        name = next(iter(self.recognisers)) if name is None else name
        if name in self.names:
            advice = f"These can: {', '.join(self.recognisers)}."
            raise InputError(f"{name!r} speaks, and cannot transcribe. {advice}", "model")
        if name not in self.recognisers:
            raise UnknownNameError.among("model", name, self.recognisers)
        return name, self.recognisers[name]

    async def acquire(self, name: str | None) -> Resident:
        """The speech model, loaded; None is the first. It stays so until `release`."""
        name = next(iter(self.names), None) if name is None else name
        if name is None or name in self.recognisers:
            advice = f"These can: {', '.join(self.names)}." if self.names else "No model here can."
            subject = "This server" if name is None else repr(name)
            raise InputError(f"{subject} transcribes, and cannot speak. {advice}", "model")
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

    async def capture_graphs(self, resident: Resident) -> None:
        await asyncio.wrap_future(self._thread.submit(self._worker.capture_graphs, resident.lane))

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
                model = await asyncio.wrap_future(self._thread.submit(self._load, source))
                if isinstance(model, Recogniser):
                    raise LoadError("A recogniser cannot be loaded on demand: give it as --model.")
                spec = model.spec
                self._budget.fit([*self._specs(self.pinned | self.decodings), spec], CACHE_SHARE)
                await self._make_room(lambda: self._budget.used([*self._specs(), spec]))
                await asyncio.wrap_future(self._thread.submit(self._seat, resident, model))
                await self.capture_graphs(resident)
                self._last_size = spec.weight_bytes + resident.lane.slots.size * spec.slot_bytes
                self._held.append(resident)
                self._recount()
        except BaseException:
            del self._on_demand[resident.name]
            if (lane := getattr(resident, "lane", None)) in self._worker.runners:
                self._worker.remove(lane)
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

    def _seat_recognisers(self, share: float) -> None:
        budget, recognisers = self._budget, self.recognisers
        budget.reserve(sum(each.reserved_bytes for each in recognisers.values()))
        rates = (each.sample_rate for each in recognisers.values() if each.device.type == "cpu")
        budget.reserve(4 * RECORDING.most_seconds * max(rates, default=0))  # the decoded samples
        decodings = {name: each.decoding for name, each in recognisers.items() if each.decoding}
        if decodings:
            budget.fit([decoding.spec for decoding in decodings.values()], share)
            budget.rows = {shape: min(rows, RECOGNISER_ROWS) for shape, rows in budget.rows.items()}
        for name, decoding in decodings.items():
            self.decodings[name] = Resident(name)
            self._seat(self.decodings[name], decoding)

    def _seat(self, resident: Resident, model: Model) -> None:
        spec = model.spec
        rows = self._budget.rows[spec.cache]
        pool = self._pools.setdefault(spec.cache, Pool(rows))
        resident.model, resident.lane = model, Lane(resident.name, spec, pool, self._allowance)
        self._worker.add(resident.lane, model)
        log.info(
            "Loaded %r. Its cache has %d rows of %d columns; all models may use up to %d MiB.",
            resident.name, rows, spec.cache.columns, self._budget.limit // MIB,
        )  # fmt: skip

    def _recount(self) -> None:
        self._allowance.size = self._budget.limit - self._budget.used(self._specs())

    def _specs(self, of: Mapping[str, Resident] | None = None) -> list[Spec]:
        return [resident.model.spec for resident in (self.loaded if of is None else of.values())]
