"""The engine's loop: schedule, run on the device, update."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from stretto.engine.device.host import prepare_device_thread
from stretto.engine.device.model_runner import Worker
from stretto.engine.errors import SynthesisError
from stretto.engine.plans import Outcome, Plan, Prefill, Step, Vocode
from stretto.engine.scheduler import ALL_KINDS, Scheduler

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.02  # how soon work that had to wait is looked at again
WATCH_SECONDS = 1.0
HUNG_SECONDS = 120.0  # far above any plan
LAG_TICK_SECONDS, LAG_MEMORY_SECONDS = 0.01, 0.1

Launched = list[tuple[Plan, Callable[[], Outcome]]]  # each with what waits for it


@dataclass
class DeviceThread:
    """A thread that runs some kinds of plan, in order. On CUDA it has a stream of its own."""

    kinds: Sequence[type[Plan]]
    executor: ThreadPoolExecutor
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    busy_since: float = math.inf

    @property
    def is_idle(self) -> bool:
        return self.busy_since == math.inf


class EngineCore:
    """One run of an engine. A GPU makes tokens and audio side by side, and a CPU in turn.

    A thread with no work sleeps until it is `changed`: the decoder's by any caller or update, and
    the vocoder's by an update.
    """

    def __init__(self, scheduler: Scheduler, worker: Worker) -> None:
        self._scheduler, self._worker = scheduler, worker
        self.failure: str | None = None
        self._plan_delay = 0.0  # of the latest plan
        roles = {"decoder": (Prefill, Step), "vocoder": (Vocode,)}
        self._threads = [
            DeviceThread(
                kinds, ThreadPoolExecutor(1, name, prepare_device_thread, (worker.device, name))
            )
            for name, kinds in (roles if worker.asynchronous else {"device": ALL_KINDS}).items()
        ]
        self._decoder, self._vocoder = self._threads[0], self._threads[-1]  # one, on a CPU
        self._filtering = ThreadPoolExecutor(1, "filter")
        self._tasks: set[asyncio.Task[None]] = set()
        scheduler.on_change = self._on_change
        for thread in self._threads:
            self._spawn(self._run(thread))
        self._spawn(self._watch())
        if worker.asynchronous:  # On a CPU the limit is the device, long before it is Python.
            self._spawn(self._measure_lag())

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for executor in (self._filtering, *(thread.executor for thread in self._threads)):
            await asyncio.to_thread(executor.shutdown, wait=self.failure is None)

    async def _run(self, thread: DeviceThread) -> None:
        run_in, in_flight = asyncio.get_running_loop().run_in_executor, Launched()
        while True:
            # A step can always be followed by another. Chunks come only of some change.
            may_have_work = Step in thread.kinds or thread.changed.is_set()
            thread.changed.clear()
            plans = self._schedule(thread) if may_have_work else []
            if not plans and not in_flight:
                await self._wait_for_change(thread)
                continue
            thread.busy_since = self._scheduler.clock()
            in_flight, results = await run_in(thread.executor, self._execute, plans, in_flight)
            thread.busy_since = math.inf
            while results:
                self._update(*results.pop(0))

    def _schedule(self, thread: DeviceThread) -> list[Plan]:
        self._worker.cut_steps_short = False
        plan = self._scheduler.schedule(thread.kinds)
        # A GPU is soon through a prefill, so steps are queued behind it.
        queues_steps = isinstance(plan, Prefill) and self._worker.asynchronous
        step = self._scheduler.schedule([Step]) if queues_steps else None
        return [each for each in (plan, step) if each]

    def _execute(
        self, plans: list[Plan], in_flight: Launched
    ) -> tuple[Launched, list[tuple[Plan, Outcome]]]:
        """On the device's thread. Returns the plans still running, and the others' results.

        A GPU gets the new plans before the last are waited for, so it works while the host updates.
        """
        launched = [(plan, self._worker.run(plan)) for plan in plans]
        awaited, later = (in_flight, launched) if self._worker.asynchronous else (launched, [])
        return later, [(plan, wait()) for plan, wait in awaited]

    def _update(self, plan: Plan, outcome: Outcome, *, filtered: bool = False) -> None:
        if isinstance(plan, Vocode) and not filtered and any(c.prompt.filter for c in plan.chunks):
            return self._spawn(self._filter_and_update(plan, outcome))
        self._plan_delay = max(time.monotonic() - plan.made_at - outcome.seconds, 0)
        self._scheduler.update(plan, outcome)
        # While steps run, chunks wait for the next ones to end, and so make fewer, larger batches.
        self._decoder.changed.set()
        if not isinstance(plan, Vocode) or self._decoder.is_idle:
            self._vocoder.changed.set()
        return None

    async def _filter_and_update(self, plan: Vocode, outcome: Outcome) -> None:
        await asyncio.wrap_future(self._filtering.submit(_filter, plan, outcome))
        self._update(plan, outcome, filtered=True)

    def _on_change(self) -> None:
        """What callers do can only give the decoder's thread something new."""
        self._worker.cut_steps_short = True
        self._decoder.changed.set()

    async def _wait_for_change(self, thread: DeviceThread) -> None:
        deferred = self._scheduler.deferred and Prefill in thread.kinds
        with suppress(TimeoutError):
            async with asyncio.timeout(RETRY_SECONDS if deferred else None):
                await thread.changed.wait()

    async def _measure_lag(self) -> None:
        """How late a timer fires shows how far Python is behind, whatever keeps it busy."""
        delay = self._scheduler.host_delay
        while True:
            began = time.monotonic()
            await asyncio.sleep(LAG_TICK_SECONDS)
            took = time.monotonic() - began
            weight = min(took / LAG_MEMORY_SECONDS, 0.5)
            delay.lag += weight * (max(took - LAG_TICK_SECONDS, 0) - delay.lag)
            delay.plan += weight * (self._plan_delay - delay.plan)
            if self._decoder.is_idle and self._vocoder.is_idle:
                self._plan_delay = 0.0

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            self._scheduler.abort_absent_readers()
            if self._scheduler.clock() - min(t.busy_since for t in self._threads) > HUNG_SECONDS:
                self._fail(f"The device worker has hung for {HUNG_SECONDS:g} s.")

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("The engine's loop failed.", exc_info=error)
            self._fail(f"The device worker died of {type(error).__name__}.")

    def _fail(self, reason: str) -> None:
        log.critical(reason)
        self.failure = reason
        self._scheduler.abort_all(SynthesisError(f"The engine has failed. {reason}"))
        for task in self._tasks:
            task.cancel()


def _filter(plan: Vocode, outcome: Outcome) -> None:
    """Apply each prompt's `filter` to its audio. A segment has one chunk in flight at a time."""
    for index, (audio, peak) in list(outcome.audio.items()):
        segment, chunk = plan.segments[index], plan.chunks[index]
        if chunk.prompt.filter and math.isfinite(peak):
            try:
                segment.filter = segment.filter or chunk.prompt.filter()
                outcome.audio[index] = segment.filter(audio, chunk.last), peak
            except Exception as error:
                log.exception("Filtering a chunk failed.")
                outcome.failures[index] = SynthesisError.caused_by(error)
