"""The step and the engine on one device, on stand-in weights, without HTTP or text."""

import argparse
import asyncio
import copy
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from standins import hear, noise_sovits, noise_starter
from standins_cosyvoice import noise_cosyvoice
from standins_gepard import noise_gepard

from stretto.engine import Engine, Request
from stretto.engine.scheduling.plans import Admission
from stretto.server.bench.listener import Listener

TEXT = "The train to the coast leaves from the second platform."
SECONDS, STEPS = 4, 100
TURNS = 3  # requests that each listener makes


class Family(NamedTuple):
    build: Callable
    listeners: tuple[int, ...]
    targets: str  # on an H100


FAMILIES = {
    "starter": Family(noise_starter, (1, 256), "none"),
    "gpt-sovits": Family(
        lambda *place: noise_sovits("v2", *place),
        (1, 64, 256, 500),
        "a step of 0.9 ms at batch 1 and 3 ms at 256; first audio in 40 ms for one; "
        "500 streams with p99 under 200 ms and no stall",
    ),
    "cosyvoice": Family(
        lambda *place: noise_cosyvoice("v3", *place),
        (1, 16, 64),
        "first audio in 100 ms for one and 250 ms at 16; 150 times real time",
    ),
    "gepard": Family(
        lambda *place: noise_gepard("full", *place),
        (1, 128, 300),
        "first audio in 25 ms for one; 300 streams with no stall",
    ),
}


@torch.inference_mode()
def time_steps(engine, prompt, sizes):
    [(model, batch, *_)] = engine._worker.runners.values()
    for size in sizes:
        for row in range(size):
            batch.prefill([Admission(prompt, (row,), model.spec.sampling, row)], alone=not row)
        batch.step(range(size))
        began = time.perf_counter()
        batch.step(range(size), STEPS)
        print(f"step at batch {size}: {1000 * (time.perf_counter() - began) / STEPS:.2f} ms")


async def listen(engine, request, delay):
    """Someone who asks again as soon as they have heard the answer."""
    heard = []
    for _ in range(TURNS):
        await asyncio.sleep(delay)
        began, listener = time.perf_counter(), Listener()
        async for chunk in (stream := await engine.stream(request)):
            listener.hear(time.perf_counter() - began, len(chunk) / stream.sample_rate)
        heard.append(listener)
        delay = began + listener.playback_ends - time.perf_counter()
    return heard


async def measure(model, counts, rows):
    tokens = round(SECONDS / next(model.prompts(Request(text=TEXT))).cadence.token_seconds)
    request = Request(text=TEXT, split=False, min_new_tokens=tokens, max_new_tokens=tokens)
    prompt = next(model.prompts(request))
    async with Engine(model, max_batch=rows, max_queue=1000) as engine:
        print({key: engine.health()[key] for key in ("kernels", "graphs", "fallback")})
        rows = engine.health()["models"]["default"]["rows"]
        time_steps(engine, prompt, sorted({1, min(8, rows), min(256, rows)}))
        # A copy for each request, since a vocoder may keep its state under the prompt.
        model.prompts = lambda _: iter([copy.copy(prompt)])
        for count in counts:
            for _ in range(2):  # the first round meets new shapes
                calls = (listen(engine, request, SECONDS * n / count) for n in range(count))
                heard = [each for turns in await asyncio.gather(*calls) for each in turns]
            p50, p99 = np.percentile([1000 * each.first for each in heard], [50, 99])
            stalled = sum(each.stalls > 0 for each in heard)
            print(f"{count} streams: first audio {p50:.0f} ms, p99 {p99:.0f} ms; {stalled} stalled")

        for name, each in {"streamed": request, "whole": replace(request, stream=False)}.items():
            began = time.perf_counter()
            spoken = await asyncio.gather(*(hear(engine, each) for _ in range(2 * rows)))
            seconds = sum(map(len, spoken)) / model.spec.sample_rate
            print(f"saturated, {name}: {seconds / (time.perf_counter() - began):.1f} x real time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=list(FAMILIES))
    chosen, cuda = parser.parse_args().model, torch.cuda.is_available()
    label = torch.cuda.get_device_name() if cuda else "the CPU"
    place = ("cuda", torch.float16) if cuda else ("cpu", torch.float32)
    for name in [chosen] if chosen else FAMILIES:
        build, counts, targets = FAMILIES[name]
        print(f"\n{name} on {label}, {place[1]}, stand-in weights, excluding HTTP and text")
        print(f"Targets on an H100: {targets}")
        asyncio.run(measure(build(*place), counts if cuda else (1,), 320 if cuda else 2))


if __name__ == "__main__":
    main()
