"""The step and the engine on one device, on stand-in weights, without HTTP or text."""

import argparse
import asyncio
import time
from itertools import repeat

import torch
from listener import listen, summary
from standins import TokenModel, noise_starter, published_t2s, t2s_prompt

from stretto.engine import Engine, Request
from stretto.engine.plans import Admission

STEPS = 100
SEGMENT_TOKENS = 200


def starter(device, dtype):
    model = noise_starter(device, dtype)
    return model, model.prompt([("HH", "AH0", "L", "OW1")] * 15, speed=1)


def t2s(device, dtype):
    """GPT-SoVITS v2's decoder alone: its streams have no vocoder."""
    model = TokenModel(published_t2s("v2", positions=1024).to(device, dtype))
    return model, t2s_prompt([1] * 60, [2] * 130)


@torch.inference_mode()
def time_steps(engine, prompt, sampling, sizes):
    batch = engine._worker.batches["default"]
    for size in sizes:
        rows = list(range(size))
        batch.prefill([Admission(prompt, (row,), sampling, row) for row in rows], alone=True)
        batch.step(rows)
        began = time.perf_counter()
        for _ in range(STEPS):
            batch.step(rows)
        print(f"step at batch {size}: {1000 * (time.perf_counter() - began) / STEPS:.2f} ms")


async def stream(engine):
    request = Request(text="prepared", min_new_tokens=SEGMENT_TOKENS, max_new_tokens=SEGMENT_TOKENS)
    began, audio = time.perf_counter(), engine.stream(request)
    return await listen(began, (len(chunk) / audio.sample_rate async for chunk in audio))


async def measure(model, prompt, sizes):
    model.prompts = lambda _: repeat(prompt, 2)
    async with Engine(model, max_batch=max(sizes)) as engine:
        print({key: engine.health()[key] for key in ("kernels", "graphs", "fallback")})
        time_steps(engine, prompt, model.spec.sampling, sizes)
        for size in sizes:
            print(summary(await asyncio.gather(*(stream(engine) for _ in range(size)))))


def main():
    models = {"starter": starter, "t2s": t2s}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=list(models))
    chosen = parser.parse_args().model
    if torch.cuda.is_available():
        label, place, sizes = torch.cuda.get_device_name(), ("cuda", torch.float16), (1, 8, 64, 256)
    else:
        label, place, sizes = "the CPU", ("cpu", torch.float32), (1, 2)
    for name in [chosen] if chosen else models:
        print(f"\n{name} on {label}, {place[1]}, stand-in weights, excluding HTTP and text")
        asyncio.run(measure(*models[name](*place), sizes))


if __name__ == "__main__":
    main()
