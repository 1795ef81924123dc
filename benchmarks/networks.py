"""GPT-SoVITS v2's step and vocoder on a CPU, on stand-in weights, each beside its floor."""

import numpy as np
import torch
from floors import measure_machine, medians
from support.graphing import decode
from support.standins import SAMPLING, noise_sovits, published_t2s, t2s_prompt
from torch.nn import functional as F

from stretto.engine import Request
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.plans import Admission
from stretto.kernels.cache import KVCache
from stretto.models.contract import Chunk

POSITIONS, ROUNDS = 240, 40
TOKENS = 100  # 4 s
VOCODER_FLOP = 42.5e9  # for a second of audio, by direct convolution


def step(model, plain, size, bandwidth, rate):
    shape = model.spec.cache
    batch = ActiveBatch(model, KVCache(shape, size, torch.float32, "cpu"))
    prompt = t2s_prompt([1] * 60, [2] * (POSITIONS - 60 - ROUNDS // 2))
    batch.prefill([Admission(prompt, (row,), SAMPLING, row) for row in range(size)], alone=True)

    linears = [m for m in plain.modules() if isinstance(m, torch.nn.Linear)][1:]  # not BERT's
    operands = [(torch.randn(size, m.in_features), m.weight, m.bias) for m in linears]
    query = torch.randn(size, shape.heads, 1, shape.head_dim)
    dense = torch.randn(shape.layers, 2, size, shape.heads, POSITIONS, shape.head_dim)
    ours, products, attention = medians(
        lambda: batch.step(range(size)),
        lambda: [F.linear(*each) for each in operands],
        lambda: [F.scaled_dot_product_attention(query, *layer) for layer in dense],
        rounds=ROUNDS,
    )
    weights = sum(m.weight.numel() for m in linears)
    floor = max(2 * weights / bandwidth, 2 * weights * size / rate) + dense.nbytes / bandwidth
    print(
        f"step at batch {size:2}: {1000 * ours:5.1f} ms, {ours / floor:.2f} of its floor; "
        f"{ours / (products + attention):.2f} of torch's products ({1000 * products:.1f} ms) "
        f"and attention ({1000 * attention:.1f} ms)"
    )


def vocoder(model, rate):
    tokens = np.random.default_rng(0).integers(1024, size=(TOKENS, 1))
    decoder, audio = model.vocoder(1), {}

    def speak(stream):
        """In the engine's chunks."""
        request = Request(text="The train leaves from the second platform at nine.", stream=stream)
        prompt, start, parts = next(model.prompts(request)), 0, []
        sizes = prompt.cadence.sizes if stream else [max(prompt.cadence.sizes)]
        while start < TOKENS:
            stop = min(start + sizes[min(len(parts), len(sizes) - 1)], TOKENS)
            known = tokens[:stop] if stream else tokens
            chunk = Chunk(0, prompt, known, start, stop, stop == TOKENS, 0, 0.5)
            parts += decode(decoder, [chunk])
            start = stop
        audio[stream] = np.concatenate(parts)

    times = medians(lambda: speak(True), lambda: speak(False), rounds=7)
    seconds = len(audio[True]) / model.spec.sample_rate
    for name, took in zip(("streamed", "unstreamed"), times, strict=True):
        share = took / (VOCODER_FLOP * seconds / rate)
        print(f"vocoder, {name}: {took / seconds:.3f} s a second, {share:.2f} of the direct floor")
    error = np.sum((audio[True] - audio[False]) ** 2) / np.sum(audio[False] ** 2)
    print(f"streamed audio differs from whole by {10 * np.log10(error):.0f} dB")


@torch.inference_mode()
def main():
    bandwidth, rate = measure_machine()
    model, plain = noise_sovits("v2"), published_t2s("v2")
    for size in (1, 8, 32):
        step(model, plain, size, bandwidth, rate)
    vocoder(model, rate)


if __name__ == "__main__":
    main()
