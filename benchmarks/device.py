"""A family at its real size on one device, on stand-in weights: steps, `Engine`, and then HTTP."""

import argparse
import asyncio
import random
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import listeners
import torch
from support.standins import hear, noise_sovits, noise_starter
from support.standins_cosyvoice import noise_cosyvoice
from support.standins_flow import noise_flow
from support.standins_gepard import noise_gepard

from stretto.engine import Request
from stretto.engine.plans import Admission

STEPS = 96
CUDA = torch.cuda.is_available()
PLACE = ("cuda", torch.float16) if CUDA else ("cpu", torch.float32)


class Family(NamedTuple):
    build: Callable
    listeners: tuple[int, ...]
    targets: str  # on an H100


FAMILIES = {
    "starter": Family(noise_starter, (1, 256), "none"),
    "gpt-sovits": Family(
        lambda *place: noise_sovits("v2", *place),
        (1, 256, 500),
        "a step of 0.9 ms at batch 1 and 3 ms at 256; first audio in 40 ms for one; "
        "500 streams with p99 under 200 ms and no stall",
    ),
    "gpt-sovits-v4": Family(lambda *place: noise_flow("v4", *place), (1, 16, 64), "none"),
    "cosyvoice": Family(
        lambda device, _: noise_cosyvoice("v3", device, None),
        (1, 16, 64),
        "first audio in 100 ms for one and 250 ms at 16; 150 times real time",
    ),
    "gepard": Family(
        lambda device, _: noise_gepard("full", device, None),
        (1, 128, 300),
        "first audio in 25 ms for one; 300 streams with no stall",
    ),
}


def engine_for(name):
    return listeners.paced_engine(FAMILIES[name].build(*PLACE), max_batch=None if CUDA else 2)


@torch.inference_mode()
def time_steps(engine, sizes):
    [runner], rng = engine._worker.runners.values(), random.Random(0)
    model, batch = runner.model, runner.batch
    for size in sizes:
        prompts = [
            next(model.prompts(Request(text=t))) for t in rng.choices(listeners.SENTENCES, k=size)
        ]
        batch.prefill(
            [Admission(p, (n,), model.spec.sampling, n) for n, p in enumerate(prompts)], alone=True
        )
        batch.step(range(size))  # which waits for the prefill
        began = time.perf_counter()
        batch.step(range(size), STEPS)
        print(f"step at batch {size}: {1000 * (time.perf_counter() - began) / STEPS:.2f} ms")


async def on_engine(name, counts):
    engine, began = engine_for(name), time.perf_counter()
    async with engine:
        [health] = engine.health()["models"].values()
        print(f"started in {time.perf_counter() - began:.0f} s: {health}")
        for count in counts:
            await listeners.on_engine(engine, count)
        texts = random.Random(0).choices(listeners.SENTENCES, k=2 * health["rows"])
        for kind, stream in {"streamed": True, "whole": False}.items():
            began = time.perf_counter()
            spoken = await asyncio.gather(
                *(hear(engine, Request(text=t, stream=stream)) for t in texts)
            )
            speed = sum(map(len, spoken)) / health["sample_rate"] / (time.perf_counter() - began)
            print(f"saturated, {kind}: {speed:.1f} x real time")
        time_steps(engine, sorted({1, min(8, health["rows"]), health["rows"]}))


def run(name, part):
    counts = FAMILIES[name].listeners if CUDA else (1,)
    if part == "engine":
        return asyncio.run(on_engine(name, counts))
    try:
        for module in ("cli", "transport.server", "bench.runs"):
            import_module(f"stretto.server.{module}")
    except ImportError as error:
        return print(f"HTTP WAS NOT MEASURED: the server's packages are not all here. {error}")
    with listeners.serving(sys.executable, __file__, name, "--port", "0") as (url, _):
        for count in sorted({counts[0], counts[-1]}):
            listeners.over_http(url, count)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="?", choices=list(FAMILIES))
    parser.add_argument("--port", type=int, help="serve HTTP on this port until stopped")
    parser.add_argument("--part", choices=["engine", "http"])
    options = parser.parse_args()
    if options.port is not None:
        return listeners.serve(lambda: engine_for(options.family or "gpt-sovits"), options.port)
    if options.family and options.part:
        return run(options.family, options.part)
    label = torch.cuda.get_device_name() if CUDA else "the CPU"
    for name in [options.family] if options.family else FAMILIES:
        print(f"\n{name} on {label}, stand-in weights", flush=True)
        print(f"Targets on an H100: {FAMILIES[name].targets}", flush=True)
        for part in [options.part] if options.part else ["engine", "http"]:
            # A process for each, so that each has the whole of the device's memory.
            subprocess.run([sys.executable, __file__, name, "--part", part], check=True)
    return None


if __name__ == "__main__":
    main()
