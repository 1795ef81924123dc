"""The engine's heart: plan, run on the device, record."""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import NamedTuple

from stretto.engine.device.host import prepare_device_thread
from stretto.engine.device.worker import Worker
from stretto.engine.errors import SynthesisError
from stretto.engine.scheduling.ledger import Ledger
from stretto.engine.scheduling.plans import Outcome, Plan
from stretto.engine.scheduling.scheduler import next_plan

log = logging.getLogger(__name__)

WATCH_SECONDS = 1.0
HUNG_SECONDS = 120.0  # far above any plan, a first one that compiles kernels included


class Role(NamedTuple):
    decode: bool
    vocode: bool


DECODING, VOCODING, BOTH = Role(True, False), Role(False, True), Role(True, True)


class Loop:
    """One run of an engine. Where they can overlap, tokens and audio get a thread each."""

    def __init__(self, ledger: Ledger, worker: Worker) -> None:
        self._ledger, self._worker = ledger, worker
        roles = [DECODING, VOCODING] if worker.overlaps else [BOTH]
        self._threads = {
            role: ThreadPoolExecutor(1, "device", prepare_device_thread, (worker.device, str(role)))
            for role in roles
        }
        self._news = {role: asyncio.Event() for role in roles}
        self._busy_since = dict.fromkeys(roles, inf)
        self.failure: str | None = None
        self._tasks = [asyncio.create_task(job) for job in (*map(self._run, roles), self._watch())]

    def wake(self) -> None:
        """Something has changed: plan afresh as soon as the device can be interrupted."""
        self._worker.interrupted = True
        self._tell_all()

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for thread in self._threads.values():
            await asyncio.to_thread(thread.shutdown, wait=self.failure is None)

    async def _run(self, role: Role) -> None:
        try:
            while True:
                plan = await self._next_plan(role)
                outcome = await self._on_device(role, plan)
                self._ledger.record(plan, outcome)
                self._tell_all()
        except Exception as error:
            log.exception("The engine's loop failed.")
            self._fail(f"The device worker died of {type(error).__name__}.")

    async def _next_plan(self, role: Role) -> Plan:
        while True:
            self._news[role].clear()
            if role.decode:
                self._worker.interrupted = False
            if plan := next_plan(self._ledger, decode=role.decode, vocode=role.vocode):
                return plan
            if not role.decode:  # planning may have sent a faulty segment back
                self._news[DECODING].set()
            await self._news[role].wait()

    async def _on_device(self, role: Role, plan: Plan) -> Outcome:
        run_in = asyncio.get_running_loop().run_in_executor
        self._busy_since[role] = self._ledger.clock()
        outcome = await run_in(self._threads[role], lambda: self._worker.run(plan)())
        self._busy_since[role] = inf
        return outcome

    def _tell_all(self) -> None:
        for news in self._news.values():
            news.set()

    async def _watch(self) -> None:
        """Look for what no event tells of."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            self._ledger.end_idle_readers()
            self._tell_all()
            if self._ledger.clock() - min(self._busy_since.values()) > HUNG_SECONDS:
                self._fail(f"The device worker has hung for {HUNG_SECONDS:g} s.")

    def _fail(self, reason: str) -> None:
        log.critical(reason)
        self.failure = reason
        self._ledger.end_all(SynthesisError(f"The engine has failed. {reason}"))
        for task in self._tasks:
            task.cancel()
