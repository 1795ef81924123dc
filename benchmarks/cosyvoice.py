"""CosyVoice in the engine, on stand-in weights, without HTTP: one stream, and tokens for eight."""

import argparse
import asyncio
import copy
import json
import time
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from support.standins import CodesAsAudio
from support.standins_cosyvoice import noise_cosyvoice

from stretto.engine import Engine, Request, Voice
from stretto.models.voice import Clip

TOKENS, CALLERS = 200, 8  # 8 s of speech
# The stand-in has a token for each word, so these are 20 and 30 tokens. The clip is 125.
TRANSCRIPT, TEXT = "Now speak.<|endofprompt|> " + "word " * 18, "word " * 30
REQUEST = Request(
    text=TEXT,
    voice=Voice(Clip(np.zeros(5 * 16_000, np.float32), 16_000), TRANSCRIPT),
    split=False,
    min_new_tokens=TOKENS,
    max_new_tokens=TOKENS,
)


async def arrivals(engine, request):
    began = time.perf_counter()
    return [time.perf_counter() - began async for _ in await engine.stream(request)]


async def stream(model, rounds):
    """Seconds for a streamed utterance, in a voice that has been used before."""
    async with Engine(model, max_batch=1) as engine:
        await arrivals(engine, replace(REQUEST, min_new_tokens=1, max_new_tokens=1))
        runs = [await arrivals(engine, REQUEST) for _ in range(rounds)]
    return {
        "seconds": round(median(times[-1] for times in runs), 2),
        "first_audio_seconds": round(median(times[0] for times in runs), 2),
    }


async def tokens(model, rounds):
    """The language model alone, prompts included."""
    model, rates = copy.copy(model), []
    model.vocoder = lambda *_: CodesAsAudio()
    async with Engine(model, max_batch=2 * CALLERS) as engine:
        for _ in range(rounds):
            began, request = time.perf_counter(), replace(REQUEST, stream=False)
            await asyncio.gather(*(arrivals(engine, request) for _ in range(CALLERS)))
            rates.append(CALLERS * TOKENS / (time.perf_counter() - began))
    return {"tokens_per_second": round(median(rates), 1)}


def main():
    measures = {"stream": stream, "tokens": tokens}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["v2", "v3", "v2-tiny", "v3-tiny"])
    parser.add_argument("--only", choices=list(measures))
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    model = noise_cosyvoice(args.model)
    for name in [args.only] if args.only else measures:
        figures = asyncio.run(measures[name](model, args.rounds))
        print(json.dumps({name: args.model, "threads": torch.get_num_threads(), **figures}))


if __name__ == "__main__":
    main()
