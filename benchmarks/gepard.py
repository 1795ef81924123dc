"""Gepard on a CPU, on stand-in weights: the talker beside a plain transformers loop, and the
streamed codec beside one whole pass."""

import argparse
import asyncio
import json
import statistics
import time
from itertools import chain, repeat

import numpy as np
import torch
from reference.fill import fill
from support.graphing import decode
from support.standins import CodesAsAudio, hear
from support.standins_gepard import REFERENCE, embedded, noise_gepard
from transformers import Qwen3_5TextConfig, Qwen3_5TextModel

from stretto.engine import Engine, Request
from stretto.engine.device.host import prepare_device_thread
from stretto.models.checkpoints.weights import rename, under
from stretto.models.contract import Chunk

TEXT = "If you keep walking down this street you will see the shop."
CALLERS, ROUNDS = 8, 5


def seconds(function, *args):
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


def transformers_backbone(name):
    config = json.loads((REFERENCE / name / "gepard_config.json").read_text())["backbone_config"]
    backbone = Qwen3_5TextModel(Qwen3_5TextConfig(**config | {"vocab_size": 1})).float().eval()
    weights = rename(
        under(fill(REFERENCE / name / "talker.manifest.json"), "model."), {"model.": ""}
    )
    backbone.load_state_dict(weights | {"embed_tokens.weight": backbone.embed_tokens.weight})
    return backbone


@torch.inference_mode()
def plain_loop(backbone, model, frames, temperature=0.3):
    """One caller, with a growing cache. It borrows our heads and frame embedding, to its gain."""
    x, cache, drawn = embedded(model, next(model.prompts(Request(text=TEXT)))), None, []
    for _ in range(frames):
        output = backbone(inputs_embeds=x[None].to(backbone.dtype), cache=cache)
        hidden, cache = output.last_hidden_state[:, -1].float(), output.cache
        logits = model.frames.logits(hidden)[0].masked_fill(model.frames.unused, -torch.inf)
        drawn.append(torch.multinomial((logits / temperature).softmax(1), 1).T)
        model.frames.stop_probability(hidden).item()
        x = model.frames.embed(drawn[-1])
    return torch.cat(drawn)


async def talker(model, backbone, frames):
    model.vocoder = lambda *_: CodesAsAudio()
    length = {"min_new_tokens": frames, "max_new_tokens": frames}
    print(f"\nTalker alone, {frames} frames each with the prompt; frames a second")
    async with Engine(model, max_batch=2 * CALLERS) as engine:
        greedy = await hear(engine, Request(text=TEXT, temperature=0, stop_threshold=1, **length))
        same = plain_loop(backbone, model, 4, temperature=1e-6).flatten().numpy()
        assert np.array_equal(greedy[: len(same)], same), "the two sides are not the same model"

        async def rate(callers):
            # Unstreamed, or those that a CPU cannot serve in real time would wait their turn.
            requests = [Request(text=TEXT, stream=False, **length)] * callers
            began = time.perf_counter()
            heard = await asyncio.gather(*(hear(engine, request) for request in requests))
            return sum(map(len, heard)) / model.spec.codes / (time.perf_counter() - began)

        async def plain_rate():
            return frames / await asyncio.to_thread(seconds, plain_loop, backbone, model, frames)

        rounds = [(await plain_rate(), await rate(1), await rate(CALLERS)) for _ in range(ROUNDS)]
        plain, one, crowd = map(statistics.median, zip(*rounds, strict=True))
        backbone.bfloat16()
        narrow = statistics.median([await plain_rate() for _ in range(ROUNDS)])
    print(f"  transformers, a caller at a time: {plain:.1f} in float32, {narrow:.1f} in bfloat16")
    print(f"  Stretto: {one:.1f} for 1 caller, {crowd:.1f} for {CALLERS}")
    gain = crowd / max(plain, narrow)
    print(f"  {CALLERS} callers over the faster loop: {gain:.2f} (target: 3 or more)")


@torch.inference_mode()
def codec(model, frames):
    prompt, vocoder = next(model.prompts(Request(text=TEXT))), model.vocoder(1)
    codes = np.random.default_rng(0).integers(6, size=(frames, model.spec.codes))

    def stream(sizes):
        start = 0
        while start < frames:
            stop = min(start + next(sizes), frames)
            decode(vocoder, [Chunk(0, prompt, codes, start, stop, stop == frames, 0, 0)])
            start = stop

    def both():
        served = chain(prompt.cadence.sizes, repeat(prompt.cadence.sizes[-1]))
        return seconds(stream, served), seconds(stream, repeat(frames))

    _, *rounds = (both() for _ in range(1 + ROUNDS))  # interleaved, after one to warm up
    streamed, whole = map(statistics.median, zip(*rounds, strict=True))
    print(f"\nCodec, {frames} frames ({frames * prompt.cadence.model_seconds:.1f} s of audio)")
    print(f"  in the served chunks {streamed:.2f} s, in one pass {whole:.2f} s")
    print(f"  streamed over whole: {streamed / whole:.2f} (target: 1.15 or less)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", choices=["full", "tiny"], default="full")
    parser.add_argument("--frames", type=int, default=108, help="for each caller (default: 5 s)")
    options = parser.parse_args()
    print(f"Gepard {options.size}, {torch.get_num_threads()} threads; medians of {ROUNDS}")
    model = noise_gepard(options.size)
    prepare_device_thread(torch.device("cpu"))
    codec(model, options.frames)
    asyncio.run(talker(model, transformers_backbone(options.size), options.frames))


if __name__ == "__main__":
    main()
