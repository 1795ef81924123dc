"""Turns requests into segments, a few at a time, away from the event loop and the device."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stretto.engine.errors import SynthesisError
from stretto.engine.host import wait_for_device
from stretto.engine.jobs import SEGMENTS_IN_FLIGHT, Job
from stretto.engine.scheduler import Scheduler
from stretto.kernels.noise import derive_key
from stretto.models.contract import Model, Prompt
from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text.clean import has_speech

log = logging.getLogger(__name__)

TEXT_THREADS = 4


class Feeder:
    def __init__(self, scheduler: Scheduler, wake: Callable[[], None]) -> None:
        self._scheduler, self._wake = scheduler, wake
        # A first segment may have a voice to encode. Streams under way must not queue behind that.
        self._first = ThreadPoolExecutor(TEXT_THREADS, "first-text")
        self._later = ThreadPoolExecutor(TEXT_THREADS, "later-text")
        self._tasks: set[asyncio.Task[None]] = set()

    def start(
        self, job: Job, model: Model, request: Request, more: AsyncIterable[str] | None
    ) -> asyncio.Task[None]:
        """The task lasts as long as the job."""
        task = asyncio.create_task(self._feed(job, model, request, more))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        return task

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for threads in (self._first, self._later):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _feed(
        self, job: Job, model: Model, request: Request, more: AsyncIterable[str] | None
    ) -> None:
        scheduler, run_in = self._scheduler, asyncio.get_running_loop().run_in_executor
        seed = secrets.randbits(63) if request.seed is None else request.seed
        count = 0
        try:
            async for offset, text in _texts(job, request.text, more):
                prompts = model.prompts(replace(request, text=text) if offset else request)
                if not job.segments and (job.dry_at or 0) < scheduler.clock():
                    job.dry_at = None  # A gap while the caller was writing is not a stall.
                threads = self._later if count else self._first
                while (prompt := await run_in(threads, _next, job, prompts)) and not job.ended:
                    if offset:
                        start, end = prompt.text_span
                        prompt = replace(prompt, text_span=(offset + start, offset + end))
                    scheduler.add(job, prompt, derive_key(seed, count))
                    count, threads = count + 1, self._later
                    self._wake()
                    await job.drained_to(SEGMENTS_IN_FLIGHT - 1)
            if not count:
                raise InputError("The text has nothing to say.", "input")
            scheduler.close_input(job)
        except (InputError, SynthesisError) as error:
            scheduler.end(job, error)
        except Exception as error:
            log.exception("Preparing a request failed.")
            scheduler.end(job, SynthesisError.caused_by(error))
        if job.ended:
            self._wake()
        await job.drained_to(0)


async def _texts(
    job: Job, first: str, more: AsyncIterable[str] | None
) -> AsyncIterator[tuple[int, str]]:
    """Each text that has something to say, and where it starts in all of them joined."""
    yield 0, first
    if more is None:
        return
    offset, texts = len(first), aiter(more)
    while not job.ended:
        coming = asyncio.ensure_future(anext(texts, None))
        try:
            while not coming.done() and not job.ended:
                job.has_room.clear()  # which the job's end sets, too
                coming.add_done_callback(lambda _: job.has_room.set())
                await job.has_room.wait()
        finally:
            coming.cancel()
        if job.ended or (text := coming.result()) is None:
            return
        if has_speech(text):
            yield offset, text
        offset += len(text)


def _next(job: Job, prompts: Iterator[Prompt]) -> Prompt | None:
    """The next prompt, unless the job was cancelled while this waited for a thread."""
    prompt = None if job.ended else next(prompts, None)
    wait_for_device(job.lane.spec.device)
    return prompt
