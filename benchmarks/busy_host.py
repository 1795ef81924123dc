"""The starter on a CPU, idle and with half the cores taken by another program."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

from support import TESTS

from stretto.engine import Engine, Request

SENTENCES = (TESTS / "sentences.txt").read_text().splitlines()[:8]
ROUNDS = 3


@contextmanager
def taken(cores):
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


async def timed(engine, callers):
    """The time in which so many callers share out the sentences."""
    texts = iter(SENTENCES)

    async def call():
        for text in texts:
            async for _ in await engine.stream(Request(text=text, seed=0, stream=callers == 1)):
                pass

    began = time.perf_counter()
    await asyncio.gather(*(call() for _ in range(callers)))
    return time.perf_counter() - began


async def main():
    half = len(os.sched_getaffinity(0)) // 2
    async with Engine("starter", device="cpu") as engine:
        for callers in (1, 8):
            idle, busy = [], []
            for _ in range(ROUNDS):
                idle.append(await timed(engine, callers))
                with taken(half):
                    busy.append(await timed(engine, callers))
            ratio = statistics.median(b / i for b, i in zip(busy, idle, strict=True))
            print(
                f"{callers} at once: {statistics.median(idle):.2f} s idle, "
                f"{statistics.median(busy):.2f} s with {half} cores taken, {ratio:.2f} times that"
            )


if __name__ == "__main__":
    asyncio.run(main())
