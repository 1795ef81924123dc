"""The models that can be loaded on demand, kept in step with the disk away from the event loop."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stretto.models.catalog import Collection, Entry, Pause, Stamp, changes, stamped
from stretto.models.errors import LoadError
from stretto.models.registry import character_of

log = logging.getLogger(__name__)

MOST_COMBINATIONS = 1024  # the oldest is forgotten
WORK_SECONDS, REST_SECONDS = 0.001, 0.004  # a scan's turns, while any request is being served


class Catalog:
    """`collection` is replaced whole when the disk has changed, so any thread may read it."""

    def __init__(
        self,
        discover: Callable[[Pause], Collection] | None,
        pinned: Mapping[str, Sequence[Path]],
        specs: Mapping[str, str],
        is_busy: Callable[[], bool],
    ) -> None:
        """`pinned` has the files of the models that stay loaded, and `specs` their specs."""
        self._discover, self._specs, self._is_busy = discover, specs, is_busy
        self._paused_at = 0.0
        self._pinned = {name: set(map(Path.resolve, files)) for name, files in pinned.items()}
        self.default = next(iter(pinned), None)
        self._combinations: dict[str, Entry] = {}
        self._reported: set[str] = set()
        # A request for a model that has not changed never waits for a scan.
        self._scanner, self._checker = (ThreadPoolExecutor(1, name) for name in ("scan", "stat"))
        self._next_scan: Future[None] | None = None
        self.collection = Collection()
        self._scan(lambda: None)

    async def refresh(self) -> None:
        """Callers share a scan that has not yet begun, so each sees the disk as it is now."""
        scan = self._next_scan
        if scan is None or scan.running() or scan.done():
            scan = self._next_scan = self._scanner.submit(self._rescan)
        await asyncio.shield(asyncio.wrap_future(scan))

    async def find(self, name: str) -> Entry | None:
        """A model as it is now. Only one that is unknown or has changed costs a scan."""
        if entry := self._combinations.get(name):
            stamps = await asyncio.wrap_future(self._checker.submit(stamped, entry.files))
            return replace(entry, stamps=stamps)
        entry = self.collection.models.get(name)
        if not entry or not await asyncio.wrap_future(self._checker.submit(entry.is_current)):
            await self.refresh()
        return self.collection.models.get(name)

    async def changes(self, stamps: Iterable[tuple[str, Stamp]]) -> list[Stamp]:
        return await asyncio.wrap_future(self._checker.submit(changes, stamps))

    def combine(self, family: str, files: Sequence[Path]) -> str:
        """A name for the model that these files make. It is in no listing."""
        files = tuple(Path(os.path.abspath(file)) for file in files)  # noqa: PTH100
        name = "+".join(file.name for file in files)
        while (taken := self._combinations.get(name)) and taken.files != files:
            name += "+"
        self._combinations.pop(name, None)
        self._combinations[name] = Entry(",".join(map(str, files)), family, files)
        if len(self._combinations) > MOST_COMBINATIONS:
            del self._combinations[next(iter(self._combinations))]
        return name

    def report(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            log.warning("%s", problem)

    def _rescan(self) -> None:
        try:
            self._scan(self._pause)
        except LoadError as error:  # A folder that is unmounted for a while loses no loaded model.
            self.report(str(error))

    def _pause(self) -> None:
        """A scan is Python, and would otherwise keep the GIL from the event loop and the step."""
        if time.monotonic() - self._paused_at > WORK_SECONDS:
            if self._is_busy():
                time.sleep(REST_SECONDS)
            self._paused_at = time.monotonic()

    def _scan(self, pause: Pause) -> None:
        found = self._discover(pause) if self._discover else Collection()
        models, problems = dict(found.models), list(found.problems)
        for name, files in self._pinned.items():
            if (hidden := models.get(name)) and files.isdisjoint(map(Path.resolve, hidden.epochs)):
                problems.append(f"The model {name!r} hides {hidden.spec!r}, which has its name.")
                del models[name]
            own = Collection()
            with suppress(KeyError, LoadError):  # It has no spec, or its folder has gone.
                own = character_of(self._specs[name])
            problems += own.problems
            for entry in own.models.values():
                if not files.isdisjoint(map(Path.resolve, entry.epochs)):
                    models[name] = entry
        for problem in problems:
            self.report(problem)
        if (collection := Collection(models, found.base_files, tuple(problems))) != self.collection:
            self.collection = collection
