"""What the engine itself costs, and how its policy fares at a GPU's scale on a fake clock."""

import asyncio
import statistics
import time

import numpy as np
import torch
from free import Free
from simulation import Caller, Device, Simulation

from stretto.engine import Engine, Request
from stretto.engine.scheduling import scheduler
from stretto.engine.scheduling.jobs import Job
from stretto.engine.scheduling.plans import Prefill

# Assumed from the targets for an H100, not measured on one.
H100 = Device(prefill=(0.002, 0.0003), step=(0.0009, 0.0000082), vocoder=(0.002, 0.0008))


def admit_and_retire(engine, others):
    """The scheduler's and the batch's time for one request, with others in mid-segment."""
    ledger, worker = engine._ledger, engine._worker
    [(lane, runner)] = worker.runners.items()

    def admit():
        job = Job(lane, lane.spec.sampling, streamed=False)
        ledger.submit(job)
        ledger.add(job, runner.model.prompt, 0)
        plan = scheduler.next_plan(ledger)
        assert isinstance(plan, Prefill)
        ledger.record(plan, worker.run(plan))
        return job

    jobs, times = [admit() for _ in range(others)], []
    for _ in range(2000):
        began = time.perf_counter()
        job = admit()
        admitted = time.perf_counter()
        ledger.end(job)
        times.append((admitted - began, time.perf_counter() - admitted))
    for job in jobs:
        ledger.end(job)
    admitting, retiring = (1e6 * statistics.median(each) for each in zip(*times, strict=True))
    print(f"with {others:3} others: admitting {admitting:.0f} µs, retiring {retiring:.0f} µs")


async def steps(engine, most_steps):
    """All of the loop's time for 256 rows, from when all are seated until the first finishes."""
    scheduler.MOST_STEPS, sizes = most_steps, engine.batch_sizes
    request = Request(text="text", stream=False, max_new_tokens=1500)
    [(lane, runner)] = engine._worker.runners.items()
    drawn = torch.zeros(256, 2, dtype=torch.int64)
    runner.batch.step_graphs = lambda size: drawn  # the model's part, which a GPU replays
    lane.has_seat = lambda background: bool(lane.slots.free)  # nothing is kept for streams
    streams = [await engine.stream(request) for _ in range(256)]
    before = sizes[256]
    while sizes[256] == before:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    before, began = sizes[256], time.perf_counter()
    while sizes[256] < before + 1000:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    each = (time.perf_counter() - began) / (sizes[256] - before)
    for stream in streams:
        stream.close()
    print(f"a step of 256 rows, {most_steps:2} to a plan: {1000 * each:.3f} ms")


def simulate(streams):
    """Poisson arrivals of 10 s requests for 30 s, at the rate that keeps this many listening."""
    arrivals = np.random.default_rng(0).exponential(10 / streams, 3 * streams).cumsum()
    callers = Simulation(H100, rows=256).run([Caller(at, [200, 200]) for at in arrivals])
    p50, p99 = np.percentile([1000 * caller.first_audio for caller in callers], [50, 99])
    stalled = sum(caller.stalled > 0 for caller in callers)
    print(f"{streams} simulated: first audio {p50:.0f} ms, p99 {p99:.0f} ms; {stalled} stalled")


async def main():
    torch.set_num_threads(1)
    for others in (2, 200):
        admit_and_retire(Engine(Free(), max_batch=256), others)
    async with Engine(Free(), max_batch=256) as engine:
        for most_steps in (1, 5, 16):  # a 3 ms step gets 5
            await steps(engine, most_steps)
    for streams in (500, 1500):
        simulate(streams)


if __name__ == "__main__":
    asyncio.run(main())
