"""The cache and the attention twins, against attention written out in full."""

import os
from pathlib import Path

import pytest
import torch
from support.kernel_cases import (
    DTYPES,
    HEADS,
    Heads,
    assert_close,
    assert_identical,
    decode_step,
    prefill,
    prefill_in_parts,
)
from torch import Tensor

from stretto.kernels import backend
from stretto.kernels.attention import decode_attention, prefill_attention
from stretto.kernels.cache import CacheShape, KVCache

each_layout = pytest.mark.parametrize("heads", HEADS, ids=str)
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.fixture(autouse=True)
def twins():
    with backend.using("torch"):
        yield


def dense_attention(heads: Heads, sequence: Tensor, prefix: int = 0) -> Tensor:
    q, k, v = heads.split(sequence.double())
    k, v = (x.repeat_interleave(heads.queries // heads.kv, dim=1) for x in (k, v))
    visible = torch.ones(len(q), len(q), dtype=torch.bool).tril()
    visible[:, :prefix] = True
    scores = torch.einsum("ihd,jhd->hij", q, k) / heads.dim**0.5
    weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return torch.einsum("hij,jhd->ihd", weights, v).to(sequence.dtype)


def assert_holds_only(cache: KVCache, heads: Heads, sequences: list[Tensor], starts: list[int]):
    """The rows hold these sequences, where `kernel_cases` puts them, and nothing else changed."""
    expected = torch.full_like(cache.data, torch.nan)
    for index, (sequence, start) in enumerate(zip(sequences, starts, strict=True)):
        _, k, v = heads.split(sequence)
        for position, pair in enumerate(torch.stack((k, v), dim=1)):
            column = (start + position) % cache.shape.columns
            expected[1, :, :, cache.whole_ring(len(sequences) - index).origin + column] = pair
    assert_identical(cache.data[:, :, :, : cache.cells], expected[:, :, :, : cache.cells])


def test_cache_is_one_allocation_with_a_spare_cell():
    shape = CacheShape(layers=3, heads=2, head_dim=32, columns=10)
    cache = KVCache(shape, 4, torch.float16, "cpu")
    assert (cache.rows, cache.scratch) == (4, 4)
    assert cache.data.nbytes == 4 * shape.row_bytes(torch.float16) + shape.column_bytes(
        torch.float16
    )
    assert [layer.shape for layer in cache.layers] == [(2, 2, 41, 32)] * 3
    assert [layer.data_ptr() for layer in cache.layers] == [x.data_ptr() for x in cache.data]


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")
def test_unused_rows_take_no_memory():
    def resident_bytes() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_bytes()
    cache = KVCache(CacheShape(24, 16, 32, 1024), 4, torch.float32, "cpu")
    assert resident_bytes() - before < cache.data.nbytes / 20


@each_layout
@each_dtype
def test_decode_matches_dense_attention(heads, dtype):
    lengths, column, columns = [1, 2, 11, 12, 40], 10, 40
    attended, cache, sequences = decode_step(heads, lengths, column, columns, dtype, fillers=2)
    assert_close(attended, torch.stack([dense_attention(heads, x)[-1] for x in sequences]))
    assert_holds_only(cache, heads, sequences[:5], [column + 1 - n for n in lengths])


def test_decode_is_the_same_wherever_the_column_stands():
    results = [decode_step(Heads(4, 2, 32), [9], column, 12)[0] for column in range(12)]
    for result in results:
        assert_close(result, results[-1])


@each_layout
@each_dtype
def test_prefill_matches_dense_attention(heads, dtype):
    prompts = [(17, 6, 12), (1, 0, 19), (20, 0, 3), (4, 1, 0), (5, 5, 15)]
    attended, cache, sequences = prefill(heads, prompts, 20, dtype)
    _, prefixes, starts = zip(*prompts, strict=True)
    expected = [dense_attention(heads, *pair) for pair in zip(sequences, prefixes, strict=True)]
    assert_close(attended, torch.cat(expected))
    assert_holds_only(cache, heads, sequences, starts)


@each_layout
def test_a_prompt_read_in_parts_equals_one_read_whole_and_can_be_moved(heads):
    attended, cache, sequences = prefill_in_parts(heads, [7, 1, 20])
    assert_close(attended, dense_attention(heads, sequences[0]))
    assert_holds_only(cache, heads, sequences, [9])
    origin, width = cache.whole_ring(1)
    sources, targets = (origin + torch.arange(start, start + 28) % width for start in (9, 12))
    before = cache.data[1, :, :, sources]
    cache.move(sources, targets)
    assert_identical(cache.data[1, :, :, targets], before)


def test_a_reused_row_decodes_like_a_fresh_one():
    heads, columns = Heads(4, 2, 32), 16

    def generate(cache: KVCache, sequence: Tensor, start: int) -> Tensor:
        layer, spans = cache.layers[0], torch.tensor([[0, 5, 3, 0, columns, start, 0]])
        results = [prefill_attention(*heads.split(sequence[:5]), layer, spans, 5)]
        for position in range(5, len(sequence)):
            indices = torch.tensor([[0, columns, start]]), torch.tensor([start + position])
            results.append(
                decode_attention(*heads.split(sequence[None, position]), layer, *indices)
            )
        return torch.cat(results)

    used, sequence = heads.cache(1, columns), heads.projection(12)
    generate(used, heads.projection(columns, seed=1), start=2)
    fresh = generate(heads.cache(1, columns), sequence, start=9)
    assert_identical(generate(used, sequence, start=9), fresh)
    assert_close(fresh, dense_attention(heads, sequence, prefix=3))


def test_a_step_does_not_copy_the_cache():
    heads, columns = Heads(4, 4, 64), 500
    layer = heads.cache(2, columns).layers[0].zero_()
    indices = torch.tensor([[0, 500, 0], [500, 500, 260]]), torch.tensor([250])  # one row wraps
    newest = heads.split(heads.projection(2))
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        decode_attention(*newest, layer, *indices)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < layer[0, :, :columns].nbytes / 10


@pytest.mark.gpu
@each_dtype
def test_twins_on_a_gpu_match_dense_attention(dtype):
    heads = Heads(14, 2, 64)
    with backend.using("torch"):
        decoded, _, sequences = decode_step(heads, [1, 9, 30], 10, 40, dtype, "cuda")
        prefilled, _, (prompt,) = prefill(heads, [(17, 6, 12)], 20, dtype, "cuda")
    assert_close(
        decoded.cpu(), torch.stack([dense_attention(heads, x.cpu())[-1] for x in sequences])
    )
    assert_close(prefilled.cpu(), dense_attention(heads, prompt.cpu(), prefix=6))
