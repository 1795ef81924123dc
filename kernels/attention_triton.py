# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""The Triton side of `attention.py`: flash attention, with the cache write fused in.

No program reads a cache column that the same launch writes: new keys and values are always taken
from the inputs. Offsets into the cache are int64, because they derive from int64 origins.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from stretto.kernels.target_triton import uses_tensor_cores

# Decoding splits sequences until there are about this many programs, two for each SM of an H100.
TARGET_PROGRAMS = 256
MAX_SPLITS = 8
MIN_DOT_SIZE = 16


def decode_attention(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, rows: Tensor, column: Tensor
) -> Tensor:
    _check_layout(q, k, v, cache_layer)
    batch, heads, dim = q.shape
    _, kv_heads, cells, _ = cache_layer.shape
    block_dim = _dot_size(dim)
    block_keys = _keys_per_block(block_dim, q.dtype)
    # Lengths stay on the device, so the grid follows from shapes and one graph serves every step.
    splits = max(min(TARGET_PROGRAMS // (batch * kv_heads), MAX_SPLITS), 1)

    out = q.new_empty(q.shape)
    parts = states = None
    if splits > 1:
        parts = q.new_empty((batch, heads, splits, dim), dtype=torch.float32)
        states = q.new_empty((batch, heads, splits, 2), dtype=torch.float32)
    _decode_kernel[batch, kv_heads, splits](
        q, k, v, cache_layer[0], cache_layer[1],
        rows.contiguous(), column,
        out, parts, states,
        *q.stride()[:2], *k.stride()[:2], *v.stride()[:2],
        cells, _score_scale(dim),
        GROUP=heads // kv_heads, DIM=dim,
        BLOCK_GROUP=_dot_size(heads // kv_heads), BLOCK_KEYS=block_keys, BLOCK_DIM=block_dim,
        IN_FLOAT32=not uses_tensor_cores(q.dtype),
        num_warps=_warps(block_dim, q.dtype), maxnreg=_registers(q.dtype),
        num_stages=2, enable_fp_fusion=True,
    )  # fmt: skip
    if splits > 1:
        _merge_kernel[(batch * heads,)](
            parts, states, out, splits,
            DIM=dim, BLOCK_SPLITS=MAX_SPLITS, BLOCK_DIM=block_dim,
            num_warps=1, enable_fp_fusion=True,
        )  # fmt: skip
    return out


def prefill_attention(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, spans: Tensor, longest: int
) -> Tensor:
    _check_layout(q, k, v, cache_layer)
    _, heads, dim = q.shape
    _, kv_heads, cells, _ = cache_layer.shape
    block_dim = _dot_size(dim)
    block_keys = _keys_per_block(block_dim, q.dtype)
    if block_dim >= 128:  # or sm_80 spills registers
        block_keys = min(block_keys, 32)
    block_queries = 64 if uses_tensor_cores(q.dtype) else block_keys

    out = q.new_empty(q.shape)
    _prefill_kernel[triton.cdiv(longest, block_queries), heads, len(spans)](
        q, k, v, cache_layer[0], cache_layer[1], spans.contiguous(), out,
        *q.stride()[:2], *k.stride()[:2], *v.stride()[:2],
        cells, _score_scale(dim),
        GROUP=heads // kv_heads, DIM=dim,
        BLOCK_QUERIES=block_queries, BLOCK_KEYS=block_keys, BLOCK_DIM=block_dim,
        num_warps=_warps(block_dim, q.dtype), maxnreg=_registers(q.dtype),
        num_stages=2, enable_fp_fusion=True,
    )  # fmt: skip
    return out


def _check_layout(q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor) -> None:
    """A kernel given the wrong layout would not fail; it would write into another row."""
    tokens, heads, dim = q.shape
    _, kv_heads, _, cache_dim = cache_layer.shape
    if not k.shape == v.shape == (tokens, kv_heads, dim) or dim != cache_dim or heads % kv_heads:
        raise ValueError(f"q {q.shape}, k {k.shape} and v {v.shape} do not fit {cache_layer.shape}")
    if any(x.dtype != cache_layer.dtype for x in (q, k, v)):
        raise ValueError(f"q, k and v must have the cache's dtype, {cache_layer.dtype}")
    if any(x.stride(2) != 1 for x in (q, k, v)) or not cache_layer.is_contiguous():
        raise ValueError("The cache layer and the last dimension of q, k and v must be contiguous")


def _dot_size(size: int) -> int:
    return max(triton.next_power_of_2(size), MIN_DOT_SIZE)


def _keys_per_block(block_dim: int, dtype: torch.dtype) -> int:
    """Tiles shrink as heads widen, to fit registers."""
    elements = 8192 if uses_tensor_cores(dtype) else 1024
    return max(min(elements // block_dim, 64), MIN_DOT_SIZE)


def _warps(block_dim: int, dtype: torch.dtype) -> int:
    return 8 if block_dim >= (256 if uses_tensor_cores(dtype) else 128) else 4


def _registers(dtype: torch.dtype) -> int | None:
    """Without tensor cores, ptxas spills unless it is told how many it may use."""
    return None if uses_tensor_cores(dtype) else 255


def _score_scale(dim: int) -> float:
    """Scores are kept in base 2, which is the exponential that the hardware has."""
    return math.log2(math.e) / math.sqrt(dim)


@triton.jit
def _products(queries, keys):
    """Of each query with each key. "ieee" keeps float32 from being rounded to TF32."""
    if queries.dtype == tl.float32 and queries.shape[1] > 128:
        # In Triton 3.6 and 3.7 a thread holds both vectors whole, so wide ones go in halves.
        q_even, q_odd = tl.split(tl.reshape(queries, queries.shape[0], queries.shape[1] // 2, 2))
        k_even, k_odd = tl.split(tl.reshape(keys, keys.shape[0], keys.shape[1] // 2, 2))
        products = tl.dot(q_even, tl.trans(k_even), input_precision="ieee")
        products = tl.dot(q_odd, tl.trans(k_odd), products, input_precision="ieee")
    else:
        products = tl.dot(queries, tl.trans(keys), input_precision="ieee")
    return products


@triton.jit
def _attend(queries, keys, values, visible, scale, peak, mass, weighted):
    """Fold one block of keys into a running softmax, whose terms are relative to `peak`."""
    keys, values = keys.to(queries.dtype), values.to(queries.dtype)
    scores = tl.where(visible, _products(queries, keys) * scale, -float("inf"))
    new_peak = tl.maximum(peak, tl.max(scores, axis=1))
    decay = tl.exp2(peak - new_peak)
    weights = tl.exp2(scores - new_peak[:, None])
    weighted = tl.dot(
        weights.to(values.dtype), values, weighted * decay[:, None], input_precision="ieee"
    )
    return new_peak, mass * decay + tl.sum(weights, axis=1), weighted


@triton.jit(
    do_not_specialize=["head_cells"], do_not_specialize_on_alignment=["rows_ptr", "column_ptr"]
)
def _decode_kernel(
    q_ptr, k_ptr, v_ptr, key_cache_ptr, value_cache_ptr,
    rows_ptr, column_ptr,
    out_ptr, parts_ptr, states_ptr,
    q_token_stride, q_head_stride, k_token_stride, k_head_stride, v_token_stride, v_head_stride,
    head_cells, scale,
    GROUP: tl.constexpr, DIM: tl.constexpr,
    BLOCK_GROUP: tl.constexpr, BLOCK_KEYS: tl.constexpr, BLOCK_DIM: tl.constexpr,
    IN_FLOAT32: tl.constexpr,
):  # fmt: skip
    """One program takes the queries that share a KV head over one split of one row's history."""
    entry = tl.program_id(0).to(tl.int64)
    kv_head, kv_heads = tl.program_id(1), tl.num_programs(1)
    split, splits = tl.program_id(2), tl.num_programs(2)

    dims = tl.arange(0, BLOCK_DIM)
    in_dim = dims < DIM
    members = tl.arange(0, BLOCK_GROUP)
    heads = kv_head * GROUP + members
    in_group = members < GROUP
    in_queries = in_group[:, None] & in_dim[None, :]
    q_ptr += entry * q_token_stride + heads[:, None] * q_head_stride
    queries = tl.load(q_ptr + dims[None, :], in_queries, other=0.0)
    if IN_FLOAT32:  # which without tensor cores takes fewer registers than 16 bits
        queries = queries.to(tl.float32)
    key = tl.load(
        k_ptr + entry * k_token_stride + kv_head * k_head_stride + dims, in_dim, other=0.0
    )
    value = tl.load(
        v_ptr + entry * v_token_stride + kv_head * v_head_stride + dims, in_dim, other=0.0
    )

    rows_ptr += entry * 3
    columns, start = tl.load(rows_ptr + 1).to(tl.int32), tl.load(rows_ptr + 2).to(tl.int32)
    column = (tl.load(column_ptr) % columns).to(tl.int32)
    ring = (kv_head.to(tl.int64) * head_cells + tl.load(rows_ptr)) * DIM
    key_cache_ptr += ring
    value_cache_ptr += ring
    if split == 0:
        tl.store(key_cache_ptr + column * DIM + dims, key, in_dim)
        tl.store(value_cache_ptr + column * DIM + dims, value, in_dim)

    # The new token's score is every split's first peak, so an empty split needs no special case.
    # Only the first split counts the token itself.
    peak = tl.sum(queries.to(tl.float32) * key.to(tl.float32)[None, :], axis=1) * scale
    mass = tl.zeros([BLOCK_GROUP], tl.float32) + tl.where(split == 0, 1.0, 0.0)
    weighted = mass[:, None] * value.to(tl.float32)[None, :]

    # Blocks are counted from `start`, so the sums are the same wherever the column stands.
    history = (column - start + columns) % columns
    share = tl.cdiv(history, splits * BLOCK_KEYS) * BLOCK_KEYS
    end = tl.minimum((split + 1) * share, history)
    for first in range(split * share, end, BLOCK_KEYS):
        positions = first + tl.arange(0, BLOCK_KEYS)
        in_split = positions < end
        cells = _wrap(start + positions, columns)[:, None] * DIM + dims[None, :]
        in_block = in_split[:, None] & in_dim[None, :]
        keys = tl.load(key_cache_ptr + cells, in_block, other=0.0)
        values = tl.load(value_cache_ptr + cells, in_block, other=0.0)
        peak, mass, weighted = _attend(
            queries, keys, values, in_split[None, :], scale, peak, mass, weighted
        )

    outputs = entry * kv_heads * GROUP + heads
    if parts_ptr is None:
        attended = weighted / mass[:, None]
        tl.store(out_ptr + outputs[:, None] * DIM + dims[None, :], attended, in_queries)
    else:
        parts = outputs * splits + split
        tl.store(parts_ptr + parts[:, None] * DIM + dims[None, :], weighted, in_queries)
        tl.store(states_ptr + parts * 2, peak, in_group)
        tl.store(states_ptr + parts * 2 + 1, mass, in_group)


@triton.jit(do_not_specialize=["splits"])
def _merge_kernel(
    parts_ptr, states_ptr, out_ptr, splits,
    DIM: tl.constexpr, BLOCK_SPLITS: tl.constexpr, BLOCK_DIM: tl.constexpr,
):  # fmt: skip
    """One program joins the running softmaxes of one query's splits."""
    output = tl.program_id(0)
    dims = tl.arange(0, BLOCK_DIM)
    in_dim = dims < DIM
    in_splits = tl.arange(0, BLOCK_SPLITS) < splits
    parts = output * splits + tl.arange(0, BLOCK_SPLITS)

    peaks = tl.load(states_ptr + parts * 2, in_splits, other=-float("inf"))
    masses = tl.load(states_ptr + parts * 2 + 1, in_splits, other=0.0)
    in_parts = in_splits[:, None] & in_dim[None, :]
    weighted = tl.load(parts_ptr + parts[:, None] * DIM + dims[None, :], in_parts, other=0.0)

    decay = tl.exp2(peaks - tl.max(peaks, axis=0))
    attended = tl.sum(weighted * decay[:, None], axis=0) / tl.sum(masses * decay, axis=0)
    tl.store(out_ptr + output * DIM + dims, attended, in_dim)


@triton.jit(do_not_specialize=["head_cells"], do_not_specialize_on_alignment=["spans_ptr"])
def _prefill_kernel(
    q_ptr, k_ptr, v_ptr, key_cache_ptr, value_cache_ptr, spans_ptr, out_ptr,
    q_token_stride, q_head_stride, k_token_stride, k_head_stride, v_token_stride, v_head_stride,
    head_cells, scale,
    GROUP: tl.constexpr, DIM: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr, BLOCK_DIM: tl.constexpr,
):  # fmt: skip
    """One program takes one block of one head's queries in one span."""
    first_query = tl.program_id(0) * BLOCK_QUERIES
    head, heads = tl.program_id(1), tl.num_programs(1)
    kv_head = head // GROUP
    span_ptr = spans_ptr + tl.program_id(2) * 7
    length = tl.load(span_ptr + 1).to(tl.int32)
    if first_query >= length:
        return
    offset = tl.load(span_ptr)
    prefix = tl.load(span_ptr + 2).to(tl.int32)

    q_ptr += offset * q_token_stride + head * q_head_stride
    k_ptr += offset * k_token_stride + kv_head * k_head_stride
    v_ptr += offset * v_token_stride + kv_head * v_head_stride
    out_ptr += (offset * heads + head) * DIM
    dims = tl.arange(0, BLOCK_DIM)[None, :]
    own = first_query + tl.arange(0, BLOCK_QUERIES)[:, None]
    in_own = (own < length) & (dims < DIM)

    ring = (kv_head.to(tl.int64) * head_cells + tl.load(span_ptr + 3)) * DIM
    columns = tl.load(span_ptr + 4).to(tl.int32)
    start, past = tl.load(span_ptr + 5).to(tl.int32), tl.load(span_ptr + 6).to(tl.int32)
    if head % GROUP == 0:
        cells = _wrap(start + past + own, columns) * DIM + dims
        own_keys = tl.load(k_ptr + own * k_token_stride + dims, in_own)
        tl.store(key_cache_ptr + ring + cells, own_keys, in_own)
        own_values = tl.load(v_ptr + own * v_token_stride + dims, in_own)
        tl.store(value_cache_ptr + ring + cells, own_values, in_own)

    queries = tl.load(q_ptr + own * q_token_stride + dims, in_own, other=0.0)
    # Every query sees position 0, so the peaks are finite from the first block on.
    peak = tl.full([BLOCK_QUERIES], -float("inf"), tl.float32)
    mass = tl.zeros([BLOCK_QUERIES], tl.float32)
    weighted = tl.zeros([BLOCK_QUERIES, BLOCK_DIM], tl.float32)
    for first in range(0, past, BLOCK_KEYS):
        positions = first + tl.arange(0, BLOCK_KEYS)
        in_block = (positions[:, None] < past) & (dims < DIM)
        old = _wrap(start + positions, columns)[:, None] * DIM + dims
        keys = tl.load(key_cache_ptr + ring + old, in_block, other=0.0)
        values = tl.load(value_cache_ptr + ring + old, in_block, other=0.0)
        peak, mass, weighted = _attend(
            queries, keys, values, positions[None, :] < past, scale, peak, mass, weighted
        )
    horizons = tl.minimum(tl.maximum(own + 1, prefix), length)
    end = tl.minimum(tl.maximum(first_query + BLOCK_QUERIES, prefix), length)
    for first in range(0, end, BLOCK_KEYS):
        positions = first + tl.arange(0, BLOCK_KEYS)
        in_block = (positions[:, None] < end) & (dims < DIM)
        keys = tl.load(k_ptr + positions[:, None] * k_token_stride + dims, in_block, other=0.0)
        values = tl.load(v_ptr + positions[:, None] * v_token_stride + dims, in_block, other=0.0)
        peak, mass, weighted = _attend(
            queries, keys, values, positions[None, :] < horizons, scale, peak, mass, weighted
        )
    tl.store(out_ptr + own * heads * DIM + dims, weighted / mass[:, None], in_own)


@triton.jit
def _wrap(column, columns):
    """`column % columns` for anything short of a second lap, without a division."""
    return tl.where(column < columns, column, column - columns)
