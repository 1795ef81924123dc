"""The engine: requests in, audio out, with one loop between the scheduler and the device."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from typing import Any, Self

import numpy as np

from stretto.engine.errors import SynthesisError
from stretto.engine.host import prepare_device_thread
from stretto.engine.jobs import SEGMENTS_IN_FLIGHT, Job, Lane, Pool
from stretto.engine.memory import rows_that_fit
from stretto.engine.pace import Pace
from stretto.engine.scheduler import Scheduler
from stretto.engine.stream import AudioStream, Speech
from stretto.engine.worker import Worker
from stretto.kernels.noise import derive_key
from stretto.models.contract import Model, Prompt
from stretto.models.errors import InputError, UnknownNameError
from stretto.models.registry import DEFAULT_MODEL, load_model
from stretto.models.request import Request

log = logging.getLogger(__name__)

WARM_UP = Request(text="The quick brown fox jumps over the lazy dog.", seed=0, max_new_tokens=64)
TEXT_THREADS = 2  # so that one long text does not hold up the others


class Engine:
    """Loads models, and speaks for many callers at once. docs/python.md is its manual."""

    def __init__(
        self,
        model: str | Model | Mapping[str, str | Model] = DEFAULT_MODEL,
        *,
        device: str = "auto",
        dtype: str = "auto",
        max_batch: int | None = None,
        max_queue: int = 256,
        memory: int | None = None,
        guard: bool = True,
    ) -> None:
        if not isinstance(model, Mapping):
            model = {model if isinstance(model, str) else "default": model}
        if not model or max_queue < 0 or any(n is not None and n < 1 for n in (max_batch, memory)):
            raise ValueError("Give a model, a positive max_batch and memory, and max_queue >= 0.")
        self._models = {
            name: load_model(source, device, dtype) if isinstance(source, str) else source
            for name, source in model.items()
        }
        specs = {name: loaded.spec for name, loaded in self._models.items()}
        rows = rows_that_fit(specs.values(), max_batch, memory)
        pools = {spec.cache: Pool(rows) for spec in specs.values()}
        self._lanes = {n: Lane(n, spec, pools[spec.cache], Pool(rows)) for n, spec in specs.items()}
        self._worker = Worker(self._models, rows)
        self._scheduler = Scheduler(max_queue)
        self._guard = guard
        self._warm = False
        self._loop: asyncio.Task[None] | None = None
        self._feeders: dict[Job, asyncio.Task[None]] = {}

    @property
    def models(self) -> list[str]:
        """The names that a request can choose from. The first is the default."""
        return list(self._lanes)

    async def start(self) -> None:
        """Start the loop. The first time, also check the GPU path and warm every model."""
        if self._loop:
            raise RuntimeError("The engine is already running.")
        device = self._worker.device
        self._device_thread = ThreadPoolExecutor(1, "device", prepare_device_thread, (device,))
        self._text_threads = ThreadPoolExecutor(TEXT_THREADS, "text")
        self._work = asyncio.Event()
        self._loop = asyncio.create_task(self._run())
        try:
            if not self._warm:
                await self._warm_up()
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """Fail whatever is unfinished, and stop the loop. The engine can be started again."""
        if self._loop:
            tasks, self._loop = [self._loop, *self._feeders.values()], None
            self._end_all(SynthesisError("The engine was stopped."))
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._text_threads.shutdown(wait=False, cancel_futures=True)
            await asyncio.to_thread(self._device_thread.shutdown)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def stream(self, request: Request | str) -> AudioStream:
        """Queue a request, and return its audio as it is made."""
        if not self._loop:
            raise RuntimeError("The engine is not running: use `async with Engine() as engine`.")
        if self._loop.done():
            raise SynthesisError("The engine has failed; see the log.")
        request = Request(text=request) if isinstance(request, str) else request
        lane = self._lane_for(request)
        sampling = request.sampling(lane.spec.sampling)
        limit_is_asked = sampling.max_new_tokens in (request.max_new_tokens, request.min_new_tokens)
        job = Job(lane, sampling, request.stream, may_reach_limit=limit_is_asked or not self._guard)
        prompts = self._models[lane.name].prompts(request)
        self._scheduler.submit(job)
        seed = secrets.randbits(63) if request.seed is None else request.seed
        self._feeders[job] = feeder = asyncio.create_task(self._feed(job, prompts, seed))
        feeder.add_done_callback(lambda _: self._feeders.pop(job))
        return AudioStream(job, self._scheduler, self._work.set)

    async def synthesize(self, request: Request | str) -> Speech:
        """The whole of a request's audio."""
        request = Request(text=request) if isinstance(request, str) else request
        with self.stream(replace(request, stream=False)) as stream:
            return Speech(np.concatenate([chunk async for chunk in stream]), stream.sample_rate)

    def say(self, request: Request | str) -> Speech:
        """`synthesize`, for a program that has no event loop."""

        async def once() -> Speech:
            async with self:
                return await self.synthesize(request)

        return asyncio.run(once())

    def health(self) -> dict[str, Any]:
        """The body of `GET /health`."""
        worker, alive = self._worker, self._warm and self._loop and not self._loop.done()
        return {
            "status": "ok" if alive else "unavailable",
            "device": str(worker.device),
            "kernels": "triton" if worker.fast else "torch",
            "graphs": worker.fast,
            "fallback": worker.fallback_reason,
            "running": len(self._scheduler.running),
            "queued": len(self._scheduler.waiting),
            "models": {
                name: {
                    "revision": lane.spec.revision,
                    "dtype": str(lane.spec.dtype).removeprefix("torch."),
                    "sample_rate": lane.spec.sample_rate,
                    "rows": lane.rows.size,
                    "free_rows": len(lane.rows.free),
                    "free_slots": len(lane.slots.free),
                }
                for name, lane in self._lanes.items()
            },
        }

    async def _run(self) -> None:
        """Plan, run on the device, record."""
        run_in = asyncio.get_running_loop().run_in_executor
        try:
            while True:
                self._work.clear()
                if plan := self._scheduler.plan():
                    outcome = await run_in(self._device_thread, self._worker.run, plan)
                    self._scheduler.record(plan, outcome)
                else:  # Held-back jobs time out with no event to tell of it.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(1 if self._scheduler.running else None):
                            await self._work.wait()
        except Exception:
            log.exception("The engine's loop failed.")
            self._end_all(SynthesisError("The engine has failed; see the log."))

    async def _feed(self, job: Job, prompts: Iterator[Prompt], seed: int) -> None:
        """Keep a few of a job's segments prepared."""
        run_in = asyncio.get_running_loop().run_in_executor
        try:
            for index in count():
                prompt = await run_in(self._text_threads, next, prompts, None)
                if prompt is None or job.ended:
                    break
                job.add(prompt, derive_key(seed, index))
                self._work.set()
                while len(job.segments) >= SEGMENTS_IN_FLIGHT:
                    job.has_room.clear()
                    await job.has_room.wait()
            self._scheduler.close_input(job)
        except InputError as error:
            self._scheduler.end(job, error)
        except Exception as error:
            log.exception("Preparing a request failed.")
            name = type(error).__name__
            self._scheduler.end(
                job, SynthesisError(f"Preparation failed with {name}; see the log.")
            )
        self._work.set()

    def _lane_for(self, request: Request) -> Lane:
        name = next(iter(self._lanes)) if request.model is None else request.model
        if name not in self._lanes:
            raise UnknownNameError.among("model", name, self._lanes)
        spec = self._lanes[name].spec
        if request.voice is not None and request.voice not in spec.voices:
            raise UnknownNameError.among("voice", request.voice, spec.voices)
        if request.language not in spec.languages:
            raise InputError(
                f"{name} cannot speak {request.language[:40]!r}. "
                f"Its languages: {', '.join(spec.languages)}.",
                "language",
            )
        return self._lanes[name]

    async def _warm_up(self) -> None:
        if self._worker.device.type == "cuda":
            probes = {name: next(model.prompts(WARM_UP)) for name, model in self._models.items()}
            run_in = asyncio.get_running_loop().run_in_executor
            await run_in(self._device_thread, self._worker.speed_up, probes)
        for name, lane in self._lanes.items():
            for _ in range(2):  # The first pass pays one-off costs. The second is the pace.
                lane.pace = Pace()
                async for _ in self.stream(replace(WARM_UP, model=name)):
                    pass
        self._warm = True

    def _end_all(self, error: Exception) -> None:
        for job in [*self._scheduler.waiting, *self._scheduler.running]:
            self._scheduler.end(job, error)
