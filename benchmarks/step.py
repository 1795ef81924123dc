"""The real-size T2S step on a CPU, beside its matrix products and unpadded attention."""

import statistics
import time

import torch
from standins import SAMPLING, TokenModel, published_t2s, t2s_prompt
from torch.nn import functional as F

from stretto.engine.batch import ActiveBatch
from stretto.engine.plans import Admission
from stretto.kernels.cache import KVCache

POSITIONS, ROUNDS = 240, 40


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def measure(model, size):
    shape = model.spec.cache
    batch = ActiveBatch(model, KVCache(shape, size, torch.float32, "cpu"))
    prompt = t2s_prompt([1] * 60, [2] * (POSITIONS - 60 - ROUNDS // 2))
    batch.prefill([Admission(prompt, (row,), SAMPLING, row) for row in range(size)], alone=True)

    linears = [m for m in model.t2s.modules() if isinstance(m, torch.nn.Linear)][1:]  # not BERT's
    products = [(torch.randn(size, m.in_features), m.weight, m.bias) for m in linears]
    query = torch.randn(size, shape.heads, 1, shape.head_dim)
    dense = torch.randn(shape.layers, 2, size, shape.heads, POSITIONS, shape.head_dim)
    parts = [
        lambda: batch.step(list(range(size))),
        lambda: [F.linear(*operands) for operands in products],
        lambda: [F.scaled_dot_product_attention(query, *layer) for layer in dense],
    ]
    rounds = [[seconds(part) for part in parts] for _ in range(ROUNDS)]  # interleaved, for fairness
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


@torch.inference_mode()
def main():
    model = TokenModel(published_t2s("v2", positions=2048))
    print(f"T2S v2, stand-in weights, float32, {torch.get_num_threads()} threads; medians in ms")
    print("batch   step  products  attention  ratio")
    for size in (1, 8, 32):
        step, products, attention = measure(model, size)
        ratio = step / (products + attention)
        print(f"{size:5} {step:6.1f} {products:9.1f} {attention:10.1f} {ratio:6.2f}")


if __name__ == "__main__":
    main()
