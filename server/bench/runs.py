"""Puts a load on a server. These are the functions to call from Python."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from stretto.models.errors import InputError
from stretto.server.bench.client import connect, listen
from stretto.server.bench.listener import Listener
from stretto.server.bench.load import MOST_STREAMS, Load
from stretto.server.bench.results import Result, summarize
from stretto.server.bench.search import next_streams
from stretto.server.bench.target import Target

__all__ = ["Load", "Target", "measure", "search", "warm_up"]

# Is given the load, the seconds since it began and the answers so far.
Progress = Callable[[Load, float, Sequence[Listener]], None]

PAUSE_AFTER_FAILURE = 1.0
TICK = 0.01  # how often the event loop's lag is sampled
TICKS_PER_REPORT = 50
SPARE_FILES = 64


async def warm_up(target: Target) -> Listener:
    """One request that is not counted. Its outcome shows whether a run is worth starting."""
    async with connect(target) as session:
        return await listen(session, target, 0)


async def measure(target: Target, load: Load, progress: Progress | None = None) -> Result:
    """Run one load, and wait for every answer."""
    _allow_open_files(load.streams or 0)
    heard: list[Listener] = []
    lags: list[float] = []
    began, cpu_began = time.perf_counter(), time.thread_time()
    plays = target.stream and load.streams is not None
    silent_at = 0.0

    def now() -> float:
        return time.perf_counter() - began

    async def ask(listener: int) -> None:
        nonlocal silent_at
        ready = 0.0
        for turn in range(load.turns(listener)):
            if turn:
                if max(ready, now()) >= load.sending_ends:
                    return
                await asyncio.sleep(ready - now())
            sent = now()
            heard.append(answer := await listen(session, target, listener + turn, load.buffer))
            if answer.outcome != "ok":
                ready = now() + PAUSE_AFTER_FAILURE
            elif plays:
                ready = sent + answer.playback_ends
                silent_at = max(silent_at, ready)

    async def watch() -> None:
        while True:
            due = now() + TICK
            if progress and len(lags) % TICKS_PER_REPORT == 0:
                progress(load, now(), heard)
            await asyncio.sleep(due - now())
            lags.append(max(now() - due, 0.0))

    async with connect(target) as session:
        watching = asyncio.create_task(watch())
        try:
            async with asyncio.TaskGroup() as listeners:
                for listener, at in enumerate(load.arrivals()):
                    if at > now():
                        await asyncio.sleep(at - now())
                    listeners.create_task(ask(listener))
            elapsed, cpu = now(), time.thread_time() - cpu_began
        finally:
            watching.cancel()
    # The run lasts to the end of its playback, or of the time in which requests could arrive.
    open_until = load.duration if load.rate and not load.requests else 0.0
    return summarize(load, heard, max(elapsed, silent_at, open_until), lags, cpu / elapsed)


async def search(
    target: Target, ceiling: Load, progress: Progress | None = None
) -> AsyncIterator[Result]:
    """The runs that find the most streams, up to `ceiling.streams`. `bounds` reads the answer."""
    results: list[Result] = []
    while streams := next_streams(results, ceiling.streams or MOST_STREAMS):
        results.append(await measure(target, replace(ceiling, streams=streams), progress))
        yield results[-1]


def _allow_open_files(streams: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    for wanted in (streams + SPARE_FILES, 10240, 2**16, hard):  # macOS refuses its own hard limit
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if streams + SPARE_FILES > soft:
        raise InputError(
            f"{streams} streams need more than the {soft} open files allowed. Raise `ulimit -Hn`.",
            "streams",
        )
