"""What the host can carry: the GPU path on a CPU, with each graph replay taking 1 ms.

The engine, the text front end and the family's host code are real, with CUDA's buckets, chunk
sizes, slots and threads. As on CUDA, a replay is queued, and each thread's queue runs by itself.
"""

import argparse
import asyncio
import gc
import sys
import threading
import time
from functools import cache
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import listeners
import numpy as np
import torch
from support.standins import noise_sovits, noise_starter, use_graphs
from support.standins_cosyvoice import noise_cosyvoice
from support.standins_gepard import noise_gepard

from stretto.engine import memory
from stretto.models.gepard.model import CHUNK_FRAMES
from stretto.models.gpt_sovits.model import CHUNK_TOKENS
from stretto.server.commands.memory import collect_only_new_objects

REPLAY_SECONDS = 0.001
SHORTEST_CHARACTER = (1 - listeners.SPREAD) / listeners.CHARACTERS_A_SECOND
# No network runs, so the tiny sizes serve. Then come the listeners, over HTTP and on `Engine`.
FAMILIES = {
    "starter": (noise_starter, (400,), (1000,)),
    "gpt-sovits": (noise_sovits, (16, 400, 800), (16, 1000, 2000)),
    "cosyvoice": (noise_cosyvoice, (16, 400, 800), (16, 1000, 2000)),
    "gepard": (noise_gepard, (16, 400, 800), (16, 1000, 2000)),
}


class Stream(threading.local):
    """A thread's queue on the device."""

    free_at = 0.0

    def reached(self):
        return max(self.free_at, time.perf_counter())


STREAM = Stream()


def replay():
    time.sleep(0)  # A real replay gives up the GIL too.
    STREAM.free_at = STREAM.reached() + REPLAY_SECONDS


class Timer:
    def __init__(self):
        self.began = self.ended = STREAM.reached()

    def stop(self):
        self.ended = STREAM.reached()

    def wait(self):
        time.sleep(max(self.ended - time.perf_counter(), 0))
        return self.ended - self.began


class PlantedAligner:
    """No network runs, so its weights would be refused. These are searched as real ones are."""

    def __init__(self, real):
        self.real = real

    def align(self, chunks, program):
        read = self.real.align(chunks, program)
        return lambda output: self.planted(chunks.prompts, *read(output))

    def planted(self, prompts, weights, counts):
        """The phones share the time of the shortest segment that their text can have."""
        said = []
        for prompt, count in zip(prompts, counts.tolist(), strict=True):
            (start, end), of_phones = prompt.text_span, prompt.words.of_phones
            tokens = int((end - start) * SHORTEST_CHARACTER / prompt.cadence.model_seconds)
            said.append(of_phones[planted_phones(len(of_phones), tokens)[:count]])
        return np.eye(weights.shape[1], dtype=np.float32)[np.concatenate(said)], counts


@cache
def planted_phones(phones, tokens):
    return (np.arange(2 * tokens + 2) * phones // max(tokens, 1)).clip(max=phones - 1)


def dry_engine(family):
    torch.set_num_threads(1)
    for by_device in (CHUNK_TOKENS, CHUNK_FRAMES, memory.SLOTS_PER_ROW, memory.DEFAULT_ROWS):
        by_device["cpu"] = by_device["cuda"]
    engine = listeners.paced_engine(FAMILIES[family][0]())
    engine._worker.asynchronous, engine._worker.timer = True, Timer
    use_graphs(engine, lambda _: replay)
    for runner in engine._worker.runners.values():
        runner.vocoder.aligner = runner.vocoder.aligner and PlantedAligner(runner.vocoder.aligner)
    return engine


async def drive(family, counts, timestamps):
    async with dry_engine(family) as engine:
        collect_only_new_objects()
        [model] = engine.health()["models"].values()
        print(f"{family}: {model['graphs']} graphs, {model['rows']} rows, {model['slots']} slots")
        for count in counts:
            await listeners.on_engine(engine, count, timestamps)
    gc.unfreeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=list(FAMILIES), nargs="?", default="gpt-sovits")
    parser.add_argument("--port", type=int, help="serve HTTP on this port until stopped")
    parser.add_argument("--http", type=int, nargs="*", metavar="N", help="listeners over HTTP")
    parser.add_argument("--engine", type=int, nargs="*", metavar="N", help="listeners on Engine")
    parser.add_argument("--sse", action="store_true", help="over HTTP, ask for events, not PCM")
    parser.add_argument("--words", action="store_true", help="ask for word times; implies --sse")
    options = parser.parse_args()
    if options.port is not None:
        return listeners.serve(lambda: dry_engine(options.family), options.port)
    _, http, alone = FAMILIES[options.family]
    if options.http or options.engine:
        http, alone = options.http, options.engine
    timestamps = "word" if options.words else "segment"
    if alone:
        asyncio.run(drive(options.family, alone, timestamps))
    if http:
        with listeners.serving(sys.executable, __file__, options.family, "--port", "0") as (url, _):
            for count in http:
                if options.sse or options.words:
                    asyncio.run(listeners.over_sse(url, count, timestamps))
                else:
                    listeners.over_http(url, count)
    return None


if __name__ == "__main__":
    main()
