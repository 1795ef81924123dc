"""Turns requests into segments, a few at a time, away from the event loop and the device."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from stretto.engine.errors import SynthesisError
from stretto.engine.scheduling.jobs import SEGMENTS_IN_FLIGHT, Job
from stretto.engine.scheduling.ledger import Ledger
from stretto.kernels.noise import derive_key
from stretto.models.contract import Model, Prompt
from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text.clean import has_speech
from stretto.models.threads import hand_over

log = logging.getLogger(__name__)

TEXT_THREADS = 4
FIRST_THREADS = 64  # started as needed; most are then waiting their turn to encode a voice


class Feeder:
    def __init__(self, ledger: Ledger, wake: Callable[[], None]) -> None:
        self._ledger, self._wake = ledger, wake
        # A first segment may have a voice to encode. Streams under way must not queue behind that.
        self._first = ThreadPoolExecutor(FIRST_THREADS, "first-text")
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
        ledger, run_in = self._ledger, asyncio.get_running_loop().run_in_executor
        seed = secrets.randbits(63) if request.seed is None else request.seed
        count = 0
        try:
            async for prompts in _readings(job, model, request, more):
                drawing = any(segment.drawn is None for segment in job.segments)
                if not drawing and (job.dry_at or 0) < ledger.clock():
                    job.dry_at = None  # A gap while the caller was writing is not a stall.
                while not job.ended:
                    threads = self._later if count else self._first
                    prompt = await run_in(threads, _next, job, prompts)
                    if prompt is None or job.ended:
                        break
                    if (rows := len(prompt.spans)) > job.lane.rows.size:
                        raise InputError(f"This request needs {rows} rows: raise --max-batch.")
                    ledger.add(job, prompt, derive_key(seed, count))
                    count += 1
                    self._wake()
                    await job.drained_to(SEGMENTS_IN_FLIGHT - 1)
                if more is not None:  # a parked segment may have been waiting for this text
                    ledger.post(job)
                    self._wake()
            if not count:
                raise InputError("The text has nothing to say.", "input")
            ledger.close_input(job)
        except (InputError, SynthesisError) as error:
            ledger.end(job, error)
        except Exception as error:
            log.exception("Preparing a request failed.")
            ledger.end(job, SynthesisError.caused_by(error))
        if job.ended:
            self._wake()
        await job.drained_to(0)


async def _readings(
    job: Job, model: Model, request: Request, more: AsyncIterable[str] | None
) -> AsyncIterator[Iterator[Prompt]]:
    """The lazy prompts of each piece of text, as it comes."""
    if more is None:
        yield model.prompts(request)
        return
    reader, texts, offset = model.reader(request), aiter(more), 0
    text: str | None = request.text
    while text is not None:
        if not offset or has_speech(text):
            yield reader.write(text, offset)
        offset += len(text)
        text = await _unless_ended(job, anext(texts, None))
    yield reader.close()


async def _unless_ended(job: Job, text: Awaitable[str | None]) -> str | None:
    coming = asyncio.ensure_future(text)
    coming.add_done_callback(lambda _: job.has_room.set())  # which the job's end sets, too
    try:
        while not coming.done() and not job.ended:
            job.has_room.clear()
            await job.has_room.wait()
    finally:
        coming.cancel()
    return None if job.ended else coming.result()


def _next(job: Job, prompts: Iterator[Prompt]) -> Prompt | None:
    """The next prompt, unless the job was cancelled while this waited for a thread."""
    prompt = None if job.ended else next(prompts, None)
    hand_over(job.lane.spec.device)
    return prompt
