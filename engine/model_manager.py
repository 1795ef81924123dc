"""The models of an engine: those it was started with, and those loaded when they are asked for."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from stretto.engine.catalog import Catalog
from stretto.engine.cells import Cells
from stretto.engine.device.model_runner import Worker
from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.memory import MIB, Budget
from stretto.engine.sequence import ModelState, Pool, StateMemory
from stretto.kernels.cache import CacheShape
from stretto.models.audio.clips import RECORDING
from stretto.models.catalog import Collection, Entry, Pause, Stamp, recording_base_files, stamped
from stretto.models.contract import Model, Spec
from stretto.models.errors import InputError, LoadError, UnknownNameError, may_pass, some
from stretto.models.recognition import Recogniser
from stretto.models.threads import DeviceThreads
from stretto.models.voice import Clip, Voice

log = logging.getLogger(__name__)
Result = TypeVar("Result")

CACHE_SHARE = 0.5  # of the free budget, when the rest is wanted for more models
RECOGNISER_SHARE, RECOGNISER_ROWS = 0.25, 8  # its rows are long, and must not crowd out speech
EVICTION_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class ModelInfo:
    name: str
    loaded: bool
    files: tuple[Path, ...] = ()
    family: str | None = None  # of a speech model
    clones: bool = False
    clip_seconds: tuple[float, float] = (0, float("inf"))
    languages: tuple[str, ...] | None = None  # known only of the models that it was started with
    transcribes: bool = False


@dataclass(eq=False)
class LoadedModel:
    model: Model
    state: ModelState
    entry: Entry | None = None  # of one that was loaded on demand
    leases: set[Lease] = field(default_factory=set)
    used_at: float = field(default_factory=time.monotonic)
    draining: bool = False  # another model is waiting for its memory, so new requests wait too

    def lease(self) -> Lease:
        self.leases.add(lease := Lease(self))
        return lease

    @property
    def is_idle(self) -> bool:
        return all(lease.is_idle() for lease in self.leases)


@dataclass(eq=False)
class Lease:
    """Keeps a model loaded. An idle holder can be told to `suspend`, and then releases it."""

    loaded: LoadedModel
    is_idle: Callable[[], bool] = lambda: False
    suspend: Callable[[], None] = lambda: None


@dataclass(eq=False)
class LoadAttempt:
    """It holds until the model's own files or these change."""

    base_files: list[tuple[str, Stamp]] = field(default_factory=list)
    failure: str | None = None


class ModelManager:
    def __init__(
        self,
        models: Mapping[str, Model | Recogniser],
        worker: Worker,
        budget: Budget,
        discover: Callable[[Pause], Collection] | None,
        load: Callable[[str], Model | Recogniser],
        max_waiting: int,
        given: Mapping[str, str] = {},
    ) -> None:
        """`given` has the specs that `models` were loaded from."""
        self._worker, self._budget, self._max_waiting = worker, budget, max_waiting
        self._load = load
        self._thread = DeviceThreads("loading", worker.device, background=True)
        self._caches: dict[CacheShape, tuple[Pool, Cells | None]] = {}
        self._memory = StateMemory()
        self._last_size = 0  # of the model loaded last
        self._turn = asyncio.Lock()
        self._takers: WeakKeyDictionary[Clip, tuple[Hashable, str]] = WeakKeyDictionary()
        # These are keyed by `Entry.identity`, since a name can come to mean other files.
        self._loads: dict[Hashable, asyncio.Task[None]] = {}
        self._waiters: dict[Hashable, list[asyncio.Future[Lease]]] = defaultdict(list)
        self._attempts: dict[Hashable, LoadAttempt] = {}
        self.on_demand: dict[Hashable, LoadedModel] = {}

        self.recognisers = {n: each for n, each in models.items() if isinstance(each, Recogniser)}
        speakers = {name: each for name, each in models.items() if not isinstance(each, Recogniser)}
        files = {name: model.spec.files for name, model in speakers.items()}
        files |= dict.fromkeys(self.recognisers, ())
        self.catalog = Catalog(discover, files, given, lambda: any(m.leases for m in self.loaded))
        decodings = {
            name: each.decoding for name, each in self.recognisers.items() if each.decoding
        }
        self._budget_recognisers(
            decodings.values(), RECOGNISER_SHARE if speakers or discover else 1
        )
        specs = [model.spec for model in (*speakers.values(), *decodings.values())]
        budget.fit(specs, CACHE_SHARE if discover else 1)
        self.pinned = {name: self._install(name, model) for name, model in speakers.items()}
        self._pinned_files: dict[Hashable, LoadedModel] = {
            stamped(files[name]): loaded for name, loaded in self.pinned.items()
        }
        self.decodings = {name: self._install(name, model) for name, model in decodings.items()}
        self._recount()

    async def stop(self) -> None:
        """End the loads under way, and whatever else is tied to this event loop."""
        for load in (loads := list(self._loads.values())):
            load.cancel()
        await asyncio.gather(*loads, return_exceptions=True)
        self._loads, self._turn = {}, asyncio.Lock()
        for identity in list(self._waiters):
            self._answer(identity, SynthesisError("The engine was stopped."))
        for loaded in self.loaded:
            loaded.leases.clear()
        if loads:
            await self._drop_unloaded()

    @property
    def loaded(self) -> list[LoadedModel]:
        return [*self.pinned.values(), *self.decodings.values(), *self.on_demand.values()]

    @property
    def names(self) -> list[str]:
        """Of the models that speak."""
        return [*{**self.pinned, **self.catalog.collection.models}]

    def listing(self) -> list[ModelInfo]:
        """The speech models and then the recognisers, as of the last scan."""
        collection = self.catalog.collection
        names = {**self.pinned, **collection.models, **self.recognisers}
        return [self._describe(name, collection) for name in names]

    def _describe(self, name: str, collection: Collection) -> ModelInfo:
        if name in self.recognisers:
            return ModelInfo(name, True, transcribes=True)
        if loaded := self.pinned.get(name):
            spec = loaded.model.spec
            return ModelInfo(
                name, True, spec.files, spec.family, spec.clones, spec.clip_seconds, spec.languages
            )
        entry = collection.models[name]
        is_loaded = entry.identity in self.on_demand or entry.identity in self._pinned_files
        return ModelInfo(name, is_loaded, entry.files, entry.family, True, entry.clip_seconds)

    async def model_for(self, voice: Voice) -> str | None:
        """The first model that can speak in a voice. None if no model clones.

        One that is not loaded cannot be asked, and is chosen only if none of its family refused.
        """
        able = {name: each.model for name, each in self.pinned.items() if each.model.spec.clones}
        families = {model.spec.family for model in able.values()}
        entries = self.catalog.collection.models
        spare = next((name for name in entries if entries[name].family not in families), None)
        if len(able) + bool(spare) < 2:
            return next(iter(able), spare)
        rest = (voice.text, voice.language, *(clip.seconds for clip in voice.auxiliary))
        if (known := self._takers.get(voice.clip)) and known[0] == rest:
            return known[1]
        refusals = []
        for name, model in able.items():
            try:
                await asyncio.to_thread(model.check_voice, voice)
            except InputError as refusal:
                refusals.append(refusal)
            else:
                self._takers[voice.clip] = rest, name
                return name
        if spare:
            return spare
        raise refusals[0]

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

    async def acquire(self, name: str | None) -> Lease:
        """A lease on a speech model, which is loaded if need be. None is the first."""
        name = next(iter(self.pinned or self.names), None) if name is None else name
        if name is None or name in self.recognisers:
            advice = f"These can: {some(self.names)}." if self.names else "No model here can."
            subject = "This server" if name is None else repr(name)
            raise InputError(f"{subject} transcribes, and cannot speak. {advice}", "model")
        if loaded := self.pinned.get(name):
            return loaded.lease()
        if not (entry := await self.catalog.find(name)):
            raise UnknownNameError.among("model", name, self.names)
        await self._check_last_attempt(entry.identity)
        return await self._lease(name, entry, resuming=False)

    async def _check_last_attempt(self, identity: Hashable) -> None:
        """Repeats its failure, or forgets it and its model if a base file has changed."""
        if not (attempt := self._attempts.get(identity)):
            return
        changes = await self.catalog.changes(attempt.base_files) if attempt.base_files else []
        if attempt.failure and not changes:
            raise LoadError(attempt.failure)
        # A file that has gone, as when its folder is unmounted, costs no loaded model.
        if (attempt.failure or any(changes)) and self._attempts.get(identity) is attempt:
            del self._attempts[identity]
            if identity in self.on_demand:  # Its requests finish, and no new one finds it.
                self.on_demand[object()] = self.on_demand.pop(identity)

    async def reacquire(self, ended: Lease) -> Lease:
        """The same weights again, for a request whose model was unloaded while it was idle."""
        before, entry = ended.loaded.state, ended.loaded.entry
        assert entry, "only a model that was loaded on demand is ever unloaded"
        lease = await self._lease(before.name, entry, resuming=True)
        if lease.loaded.state.spec.sample_rate != before.spec.sample_rate:
            self.release(lease)
            raise SynthesisError("The model's files were replaced by another version's.")
        return lease

    async def _lease(self, name: str, entry: Entry, *, resuming: bool) -> Lease:
        """A request that is `resuming` has been accepted, so a full queue does not refuse it."""
        identity = entry.identity
        loaded = self._pinned_files.get(identity) or self.on_demand.get(identity)
        if loaded and not loaded.draining:
            return loaded.lease()
        waiting = sum(not each.done() for waiters in self._waiters.values() for each in waiters)
        if waiting > self._max_waiting and not resuming:
            raise OverloadedError(f"{waiting} requests are waiting for models to load.")
        self._waiters[identity].append(waiter := asyncio.get_running_loop().create_future())
        if identity not in self._loads:
            self._loads[identity] = asyncio.create_task(self._load_on_demand(name, entry))
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled() and not waiter.exception():
                self.release(waiter.result())
            raise

    def release(self, lease: Lease) -> None:
        lease.loaded.leases.discard(lease)
        lease.loaded.used_at = time.monotonic()

    async def capture_graphs(self, loaded: LoadedModel) -> None:
        await self._off_loop(self._worker.capture_graphs, loaded.state)
        runner = self._worker.runners[loaded.state]
        self._budget.record_graphs(loaded.model.spec, runner.graph_bytes)
        self._recount()

    async def _load_on_demand(self, name: str, entry: Entry) -> None:
        """One model loads at a time, in the order asked for, away from the device's threads."""
        identity, attempt = entry.identity, LoadAttempt()
        async with self._turn:
            try:
                if identity not in self.on_demand:  # or it was draining, and another made way
                    loaded = await self._bring_in(name, entry, attempt)
                    self.on_demand[identity], self._attempts[identity] = loaded, attempt
                    self._recount()
                self._answer(identity, self.on_demand[identity])
            except Exception as error:
                if attempt.failure:
                    self._attempts[identity] = attempt
                self.catalog.report(f"The model {name!r} cannot be loaded. {error}")
                self._answer(identity, error)
            del self._loads[identity]

    def _answer(self, identity: Hashable, result: LoadedModel | Exception) -> None:
        """Waiters get their leases at once, before the next load can look for an idle model."""
        for waiter in self._waiters.pop(identity):
            if waiter.done():  # cancelled
                continue
            if isinstance(result, Exception):
                waiter.set_exception(result)
            else:
                waiter.set_result(result.lease())

    async def _bring_in(self, name: str, entry: Entry, attempt: LoadAttempt) -> LoadedModel:
        budget = self._budget
        for older in list(self.on_demand.values()):
            if older.state.name == name and not older.leases:
                await self._unload(older)
        # Its size is known only afterwards, but fine-tunes are much alike.
        await self._evict_until_it_fits(lambda: budget.used(self._specs()) + self._last_size)
        model = await self._off_loop(self._read, entry.spec, attempt)
        if isinstance(model, Recogniser):
            raise LoadError("A recogniser cannot be loaded on demand: give it as --model.")
        pinned = [each.model.spec for each in (*self.pinned.values(), *self.decodings.values())]
        budget.fit([*pinned, model.spec], CACHE_SHARE)
        await self._evict_until_it_fits(lambda: budget.used([*self._specs(), model.spec]))
        loaded = await self._off_loop(self._install, name, model)
        loaded.entry = entry
        await self.capture_graphs(loaded)
        self._last_size = budget.own_bytes(model.spec)
        return loaded

    def _read(self, spec: str, attempt: LoadAttempt) -> Model | Recogniser:
        try:
            with recording_base_files(attempt.base_files):
                return self._load(spec)
        except LoadError as error:
            attempt.failure = None if may_pass(error) else str(error)
            raise

    async def _evict_until_it_fits(self, needed: Callable[[], int]) -> None:
        """Unload idle models, least recently used first. With none, wait for any to fall idle."""
        try:
            while self.on_demand and needed() > self._budget.limit:
                by_age = sorted(self.on_demand.values(), key=lambda loaded: loaded.used_at)
                if idle := next((loaded for loaded in by_age if loaded.is_idle), None):
                    await self._unload(idle)
                    continue
                if not any(loaded.draining for loaded in by_age):
                    by_age[0].draining = True  # or steady requests would keep every model busy
                await asyncio.sleep(EVICTION_POLL_SECONDS)
        finally:
            for loaded in self.on_demand.values():
                loaded.draining = False

    async def _unload(self, loaded: LoadedModel) -> None:
        self.on_demand = {key: each for key, each in self.on_demand.items() if each is not loaded}
        del loaded.model
        for lease in list(loaded.leases):
            lease.suspend()
        await self._drop_unloaded()
        log.info("Unloaded %r.", loaded.state.name)

    async def _drop_unloaded(self) -> None:
        await self._off_loop(self._worker.keep_only, [loaded.state for loaded in self.loaded])
        states = (each.state for each in self.loaded)
        self._caches = {state.spec.cache: (state.rows, state.cells) for state in states}
        self._recount()

    def _budget_recognisers(self, decodings: Iterable[Model], share: float) -> None:
        budget, recognisers = self._budget, self.recognisers.values()
        budget.reserve(sum(each.reserved_bytes for each in recognisers))
        rates = (each.sample_rate for each in recognisers if each.device.type == "cpu")
        budget.reserve(4 * RECORDING.most_seconds * max(rates, default=0))  # the decoded samples
        if specs := [decoding.spec for decoding in decodings]:
            budget.fit(specs, share, whole_rows=RECOGNISER_ROWS)

    def _install(self, name: str, model: Model) -> LoadedModel:
        spec, budget = model.spec, self._budget
        size, columns = budget.caches[spec.cache], spec.cache.columns
        fresh = Pool(size.rows), Cells.of(spec.cache, *size)
        rows, cells = self._caches.setdefault(spec.cache, fresh)
        state = ModelState(name, spec, rows, Pool(budget.slots(size.rows)), self._memory, cells)
        self._worker.add(state, model)
        log.info(
            "Loaded %r. Its cache has %d rows of up to %d columns, and %d on average; "
            "all models may use up to %d MiB.",
            name, size.rows, columns, size.cells // size.rows, budget.limit // MIB,
        )  # fmt: skip
        return LoadedModel(model, state)

    async def _off_loop(self, work: Callable[..., Result], *args: Any) -> Result:
        return await asyncio.wrap_future(self._thread.submit(work, *args))

    def _recount(self) -> None:
        self._memory.size = self._budget.limit - self._budget.used(self._specs())

    def _specs(self) -> list[Spec]:
        return [loaded.model.spec for loaded in self.loaded]
