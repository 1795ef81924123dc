"""GPT-SoVITS v3 or v4 in the engine, on stand-in weights: audio a second, for callers at once."""

import argparse
import asyncio
import json
import time

import numpy as np
import torch
from support import SENTENCES
from support.standins import hear
from support.standins_flow import noise_flow

from stretto.engine import Engine, Request, Voice
from stretto.models.voice import Clip

TOKENS_A_CHARACTER = 25 / 14  # at 14 characters a second
TRANSCRIPT = "The morning train was late again, so we all walked home through the park."


def clip(seconds):
    return Clip(np.random.default_rng(0).normal(0, 0.1, int(32_000 * seconds)).astype("f4"), 32_000)


def sentences(callers):
    """Each caller's text and tokens. Their lengths are evenly spaced quantiles of the list's."""
    ordered = sorted(SENTENCES, key=len)
    texts = [ordered[int((index + 0.5) * len(ordered) / callers)] for index in range(callers)]
    return [(text, round(len(text) * TOKENS_A_CHARACTER)) for text in texts]


async def measure(model, callers, steps, voice):
    def request(text, tokens, steps):
        return Request(
            text=text, voice=voice, split=False, stream=False, pause=0, seed=0,
            min_new_tokens=tokens, max_new_tokens=tokens, sample_steps=steps,
        )  # fmt: skip

    async with Engine(model, max_batch=callers) as engine:
        await hear(engine, request("Hello.", 1, 1))  # encodes the voice
        began, cpu = time.perf_counter(), time.process_time()
        calls = (hear(engine, request(*sentence, steps)) for sentence in sentences(callers))
        audio = sum(map(len, await asyncio.gather(*calls))) / model.spec.sample_rate
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    return {
        "audio_seconds": round(audio, 2),
        "seconds": round(seconds, 2),
        "cpu_seconds": round(cpu, 2),
        "audio_per_second": round(audio / seconds, 4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["v4", "v3", "v4_tiny", "v3_tiny"])
    parser.add_argument("--callers", type=int, default=4)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--clip", type=float, default=5.0, help="the voice's length, in seconds")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    dtype = torch.float32 if args.device == "cpu" else torch.float16
    model, voice = noise_flow(args.model, args.device, dtype), Voice(clip(args.clip), TRANSCRIPT)
    figures = asyncio.run(measure(model, args.callers, args.steps, voice))
    print(json.dumps({**vars(args), "threads": torch.get_num_threads(), **figures}))


if __name__ == "__main__":
    main()
