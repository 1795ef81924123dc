# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""The Triton side of `packed_attention.py`: flash attention, in base 2.

Blocks are counted from each sequence's start, so its result does not depend on its neighbours.
Each program finds its sequence in the table, so the grid follows from shapes and is nearly full.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from stretto.kernels.target_triton import uses_tensor_cores

MIN_DOT_SIZE = 16
MOST_DIM = 128  # what the tiles have been sized for
FEWEST_SPANS = 64  # that a kernel is compiled for, so that one serves every batch


def packed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Tensor,
    relative_keys: Tensor | None,
    relative_values: Tensor | None,
) -> Tensor:
    total, heads, dim = q.shape
    if k.shape[1:] != (heads, dim) or (k.shape, k.stride()) != (v.shape, v.stride()):
        raise ValueError(f"q {q.shape}, k {k.shape} and v {v.shape} do not fit each other")
    if dim > MOST_DIM or any((x.stride(2), x.dtype) != (1, q.dtype) for x in (q, k, v)):
        raise ValueError(f"Heads must be contiguous, of one dtype, and at most {MOST_DIM} wide")
    band = 0
    if relative_keys is not None and relative_values is not None:
        relative_keys, relative_values = relative_keys.contiguous(), relative_values.contiguous()
        band = len(relative_keys)

    # Without tensor cores it spills unless ptxas is given a limit.
    tiles = (64, 32, 4, None) if uses_tensor_cores(q.dtype) else (16, 16, 8, 255)
    block_queries, block_keys, warps, registers = tiles
    out = q.new_empty(q.shape)
    # Each sequence may end in a partial block.
    _attention_kernel[triton.cdiv(total, block_queries) + len(spans), heads](
        q, k, v, relative_keys, relative_values, spans.contiguous(), out,
        *q.stride()[:2], *k.stride()[:2], total, len(spans), math.log2(math.e) / math.sqrt(dim),
        DIM=dim, BAND=band, BLOCK_QUERIES=block_queries, BLOCK_KEYS=block_keys,
        BLOCK_DIM=_block(dim, MIN_DOT_SIZE), BLOCK_BAND=_block(band, MIN_DOT_SIZE),
        BLOCK_SPANS=_block(len(spans), FEWEST_SPANS),
        num_warps=warps, maxnreg=registers, num_stages=2, enable_fp_fusion=True,
    )  # fmt: skip
    return out


def _block(size: int, least: int) -> int:
    return triton.next_power_of_2(max(size, least))


@triton.jit
def _find_block(spans_ptr, spans, total, BLOCK: tl.constexpr, BLOCK_SPANS: tl.constexpr):
    """This program's sequence, as its first query and its row of the table, and its place there.

    The padding is one more sequence, which has no keys.
    """
    each = tl.arange(0, BLOCK_SPANS)
    sizes = tl.load(spans_ptr + 3 * each, each < spans, other=0).to(tl.int32)
    blocks = tl.cdiv(sizes, BLOCK)
    earlier = tl.cumsum(blocks, 0) <= tl.program_id(0)
    span, offset = tl.sum(earlier.to(tl.int32), 0), tl.sum(tl.where(earlier, sizes, 0), 0)
    place = (tl.program_id(0) - tl.sum(tl.where(earlier, blocks, 0), 0)) * BLOCK
    real = span < spans
    size = tl.where(real, tl.load(spans_ptr + 3 * span, real, other=0).to(tl.int32), total - offset)
    first_key = tl.load(spans_ptr + 3 * span + 1, real, other=0)
    count = tl.load(spans_ptr + 3 * span + 2, real, other=0).to(tl.int32)
    return offset.to(tl.int64), size, first_key, count, place


@triton.jit
def _join_band(scores, band, rows, BAND: tl.constexpr, BLOCK_BAND: tl.constexpr):
    """Add each query's products with the relative keys to its scores, and keep the sums in `band`.

    `rows` has the row of the relative keys for each score. A query meets each in only one block.
    """
    entries = tl.arange(0, BLOCK_BAND)[None, :]
    for row in range(BAND):
        score = tl.sum(tl.where(rows == row, scores, 0.0), axis=1)
        score += tl.sum(tl.where(entries == row, band, 0.0), axis=1)
        scores = tl.where(rows == row, score[:, None], scores)
        band = tl.where(entries == row, score[:, None], band)
    return scores, band


@triton.jit(do_not_specialize=["total", "spans"], do_not_specialize_on_alignment=["spans_ptr"])
def _attention_kernel(
    q_ptr, k_ptr, v_ptr, relative_keys_ptr, relative_values_ptr, spans_ptr, out_ptr,
    q_stride, q_head_stride, k_stride, k_head_stride, total, spans, scale,
    DIM: tl.constexpr, BAND: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
    BLOCK_DIM: tl.constexpr, BLOCK_BAND: tl.constexpr, BLOCK_SPANS: tl.constexpr,
):  # fmt: skip
    """One program takes one block of one head's queries in one sequence."""
    offset, size, first_key, count, place = _find_block(
        spans_ptr, spans, total, BLOCK_QUERIES, BLOCK_SPANS
    )
    if place >= size:
        return
    head, heads = tl.program_id(1), tl.num_programs(1)
    q_ptr += offset * q_stride + head * q_head_stride
    k_ptr += first_key * k_stride + head * k_head_stride
    v_ptr += first_key * k_stride + head * k_head_stride
    out_ptr += (offset * heads + head) * DIM
    own, dims = place + tl.arange(0, BLOCK_QUERIES)[:, None], tl.arange(0, BLOCK_DIM)[None, :]
    in_own = (own < size) & (dims < DIM)
    queries = tl.load(q_ptr + own * q_stride + dims, in_own, other=0.0)
    if BAND:
        entries = tl.arange(0, BLOCK_BAND)
        in_band = (entries[:, None] < BAND) & (dims < DIM)
        relative = tl.load(relative_keys_ptr + entries[:, None] * DIM + dims, in_band, other=0.0)
        # "ieee" keeps float32 from being rounded to TF32. It does not affect 16-bit operands.
        band = tl.dot(queries, tl.trans(relative), input_precision="ieee")

    peak = tl.full([BLOCK_QUERIES], -float("inf"), tl.float32)
    mass = tl.zeros([BLOCK_QUERIES], tl.float32)
    weighted = tl.zeros([BLOCK_QUERIES, BLOCK_DIM], tl.float32)
    for first in range(0, count, BLOCK_KEYS):
        positions = first + tl.arange(0, BLOCK_KEYS)
        cells = positions[:, None] * k_stride + dims
        in_block = (positions[:, None] < count) & (dims < DIM)
        keys = tl.load(k_ptr + cells, in_block, other=0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee")
        if BAND:
            gap = tl.maximum(first - place - BLOCK_QUERIES, place - first - BLOCK_KEYS)
            if gap < BAND // 2:
                rows = positions[None, :] - own + BAND // 2
                scores, band = _join_band(scores, band, rows, BAND, BLOCK_BAND)
        scores = tl.where(positions[None, :] < count, scores * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        decay, weights = tl.exp2(peak - new_peak), tl.exp2(scores - new_peak[:, None])
        values = tl.load(v_ptr + cells, in_block, other=0.0)
        weighted = tl.dot(
            weights.to(values.dtype), values, weighted * decay[:, None], input_precision="ieee"
        )
        peak, mass = new_peak, mass * decay + tl.sum(weights, axis=1)

    if BAND:
        near = own + entries[None, :] - BAND // 2
        exists = (near >= 0) & (near < count) & (entries[None, :] < BAND)
        shares = tl.where(exists, tl.exp2(band * scale - peak[:, None]), 0.0)
        relative = tl.load(relative_values_ptr + entries[:, None] * DIM + dims, in_band, other=0.0)
        weighted = tl.dot(shares.to(relative.dtype), relative, weighted, input_precision="ieee")
    # The peak itself weighs 1, so only a query that saw nothing has less mass.
    tl.store(out_ptr + own * heads * DIM + dims, weighted / tl.maximum(mass, 1.0)[:, None], in_own)
