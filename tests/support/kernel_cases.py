"""Inputs and comparisons that the twin, interpreter, compile and GPU tests share."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import Tensor

from stretto.kernels.attention import decode_attention, prefill_attention
from stretto.kernels.cache import CacheShape, KVCache
from stretto.kernels.noise import derive_key
from support import TESTS

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
RECORDED_SAMPLING = TESTS / "reference/gpt_sovits/recorded/sampling.npz"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]

# For values of order 1. A 16-bit kernel rounds twice, its softmax weights and its result, so it
# gets two units in the last place. TF32 would miss the float32 bound a hundred times over.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2 * 2**-10, torch.bfloat16: 2 * 2**-7}


def assert_close(actual: Tensor, expected: Tensor) -> None:
    tolerance = TOLERANCES[actual.dtype]
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def assert_identical(actual: Tensor, expected: Tensor) -> None:
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)


def randn(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@dataclass(frozen=True)
class Heads:
    queries: int
    kv: int
    dim: int

    def __str__(self) -> str:
        return f"{self.queries}over{self.kv}x{self.dim}"

    def projection(self, tokens: int, dtype=torch.float32, device="cpu", seed=0) -> Tensor:
        return randn(tokens, self.queries + 2 * self.kv, self.dim, seed=seed).to(device, dtype)

    def split(self, projection: Tensor) -> tuple[Tensor, ...]:
        """q, k and v as strided views, which is how models pass them."""
        return projection.split([self.queries, self.kv, self.kv], dim=1)

    def cache(self, rows: int, columns: int, dtype=torch.float32, device="cpu") -> KVCache:
        """Two layers full of NaN, so that any stray read or write shows."""
        cache = KVCache(CacheShape(2, self.kv, self.dim, columns), rows, dtype, device)
        cache.data.fill_(torch.nan)
        return cache


HEADS = [Heads(4, 4, 32), Heads(14, 2, 64), Heads(3, 1, 80), Heads(2, 2, 128), Heads(8, 2, 256)]


def decode_step(
    heads: Heads,
    lengths: list[int],
    column: int,
    columns: int,
    dtype=torch.float32,
    device="cpu",
    fillers: int = 0,
) -> tuple[Tensor, KVCache, list[Tensor]]:
    """Decode the last token of sequences of these lengths, in rows 1 and up, in reverse order.

    Returns the result, the cache, and each entry's packed q, k and v.
    """
    cache = heads.cache(len(lengths) + 1, columns, dtype, device)
    sequences = [
        heads.projection(length, dtype, device, seed)
        for seed, length in enumerate(lengths + [1] * fillers)
    ]
    rows = range(len(lengths), 0, -1)
    starts = [(column + 1 - len(sequence)) % columns for sequence in sequences]
    placed = [(*cache.whole_ring(row), start) for row, start in zip(rows, starts, strict=False)]
    for sequence, (origin, _, start) in zip(sequences, placed, strict=False):
        _, k, v = heads.split(sequence[:-1])
        cells = origin + (start + torch.arange(len(k), device=device)) % columns
        cache.layers[1][:, :, cells] = torch.stack((k, v)).transpose(1, 2)
    newest = heads.split(torch.stack([sequence[-1] for sequence in sequences]))
    placed += [(*cache.scratch_ring, 0)] * fillers
    # The column has been round the rings more often than 32 bits can count.
    indices = (torch.tensor(x, device=device) for x in (placed, [column + 2**32 * columns]))
    return decode_attention(*newest, cache.layers[1], *indices), cache, sequences


def prefill(
    heads: Heads,
    prompts: list[tuple[int, int, int]],
    columns: int,
    dtype=torch.float32,
    device="cpu",
) -> tuple[Tensor, KVCache, list[Tensor]]:
    """Prefill prompts given as (length, prefix, start). Otherwise like `decode_step`."""
    cache = heads.cache(len(prompts) + 1, columns, dtype, device)
    lengths = [length for length, _, _ in prompts]
    packed = heads.projection(sum(lengths), dtype, device)
    spans = [
        (sum(lengths[:index]), length, prefix, *cache.whole_ring(len(prompts) - index), start, 0)
        for index, (length, prefix, start) in enumerate(prompts)
    ]
    attended = prefill_attention(
        *heads.split(packed), cache.layers[1], torch.tensor(spans, device=device), max(lengths)
    )
    return attended, cache, list(packed.split(lengths))


def prefill_in_parts(heads: Heads, parts: list[int], dtype=torch.float32, device="cpu"):
    """One sequence that wraps, with an empty span beside it. Otherwise like `prefill`."""
    total = sum(parts)
    cache, sequence = (
        heads.cache(2, total + 3, dtype, device),
        heads.projection(total, dtype, device),
    )
    results = []
    for part in sequence.split(parts):
        spans = [(0, len(part), 0, *cache.whole_ring(1), 9, sum(map(len, results))), (0,) * 7]
        table = torch.tensor(spans, device=device)
        results.append(prefill_attention(*heads.split(part), cache.layers[1], table, total))
    return torch.cat(results), cache, [sequence]


@dataclass(frozen=True)
class Rows:
    """The sampler's arguments, in order."""

    logits: Tensor
    seen: Tensor
    temperature: Tensor
    top_k: Tensor
    top_p: Tensor
    penalty: Tensor
    keys: Tensor
    positions: Tensor

    @classmethod
    def of(cls, logits: Tensor, seen=None, temperature=1.0, top_k=0, top_p=1.0, penalty=1.0):
        """Each setting is one value for all rows, or one for each."""
        batch = len(logits)

        def per_row(value, dtype=torch.float32) -> Tensor:
            return torch.as_tensor(value, dtype=dtype).expand(batch).clone()

        return cls(
            logits,
            torch.zeros(logits.shape, dtype=torch.bool) if seen is None else seen,
            per_row(temperature),
            per_row(top_k, torch.int64),
            per_row(top_p),
            per_row(penalty),
            torch.tensor([derive_key(row % 7, 0) for row in range(batch)]),
            torch.arange(batch) // 7,
        )

    def arguments(self, device="cpu") -> list[Tensor]:
        return [tensor.to(device) for tensor in vars(self).values()]

    def settings(self, device="cpu") -> list[Tensor]:
        """The arguments of `probabilities`."""
        return self.arguments(device)[:6]


def mixed_rows(batch: int, vocabulary: int, dtype=torch.float32) -> Rows:
    """Rows with all kinds of settings. Some are masked, and every other one is full of ties."""
    random = np.random.default_rng(vocabulary)
    logits = 3 * randn(batch, vocabulary)
    logits[::2] = logits[::2].round()
    logits[::3, ::4] = -torch.inf
    rows = Rows.of(
        logits.to(dtype),
        seen=torch.from_numpy(random.random((batch, vocabulary)) < 0.2),
        temperature=random.choice([0, 0.3, 1, 1, 2], batch),
        top_k=random.choice([0, 1, 5, 50, vocabulary - 1, vocabulary, 2**40], batch),
        top_p=random.choice([0, 0.5, 0.9, 1, 1], batch),
        penalty=random.choice([0.8, 1, 1.35], batch),
    )
    return replace(rows, positions=torch.from_numpy(random.integers(2**33, size=batch)))


def broken_rows() -> tuple[Rows, list[int]]:
    """Logits with NaN and infinities under each kind of setting, and the only token each allows."""
    nan, inf = torch.nan, torch.inf
    logits = torch.tensor(
        [
            [nan] * 9,
            [-inf] * 9,
            [nan, -inf, nan, -5, nan, nan, -inf, nan, nan],
            [0, 1, 2, 3, nan, inf, -inf, 4, 5],
        ]
    ).repeat_interleave(4, dim=0)
    rows = Rows.of(
        logits, temperature=[1, 1, 1, 0] * 4, top_k=[0, 3, 0, 0] * 4, top_p=[1, 1, 0.5, 1] * 4
    )
    return rows, [token for token in (0, 0, 3, 5) for _ in range(4)]


def recorded_rows() -> tuple[Rows, Tensor]:
    """GPT-SoVITS's two rows of logits under each of nine settings, and its probabilities."""
    with np.load(RECORDED_SAMPLING) as archive:
        recorded = {name: torch.from_numpy(array) for name, array in archive.items()}
    logits, expected = recorded["logits"], recorded["probs"]
    seen = torch.zeros(logits.shape, dtype=torch.bool)
    seen.scatter_(1, recorded["previous_tokens"].long(), True)
    settings = (
        recorded[name].repeat_interleave(len(logits))
        for name in ("temperature", "top_k", "top_p", "repetition_penalty")
    )
    rows = Rows.of(logits.repeat(len(expected), 1), seen.repeat(len(expected), 1), *settings)
    return rows, expected.flatten(0, 1)


def repeated_row(draws: int) -> Rows:
    """One distribution over 5 of 8 tokens, under many keys and positions."""
    logits = torch.tensor([0.0, 1.5, -0.5, 0.5, -4, 1, -torch.inf, -1])
    return Rows.of(logits.repeat(draws, 1), temperature=0.8, top_k=5)


def assert_frequencies(drawn: Tensor, expected: Tensor) -> None:
    """Each token's count is within four standard deviations, which is 0 for a dropped token."""
    counts = torch.bincount(drawn.cpu(), minlength=len(expected))
    deviation = (len(drawn) * expected * (1 - expected)).sqrt()
    assert ((counts - len(drawn) * expected).abs() <= 4 * deviation).all(), counts


def assert_passes_in_the_interpreter(*arguments):
    """Run pytest in a process of its own, since Triton reads the variable as it is imported."""
    pytest.importorskip("triton")
    command = [sys.executable, "-P", "-m", "pytest", "-q", "--noconftest", *arguments]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
