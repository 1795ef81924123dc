# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""The Triton side of `paged.py`. Rows read each other's pages, so writing has its own launch."""

import math

import triton
import triton.language as tl
from torch import Tensor

from stretto.kernels.target_triton import uses_tensor_cores

DIMS = (16, 32, 64)  # of a head: what a dot product takes, and the tiles have been sized for
OWN, HORIZON, KEPT, ORIGIN, SCRATCH, FIELDS = map(tl.constexpr, range(6))  # of a span


def paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    table: Tensor,
    spans: Tensor,
    place: int,
    probes: Tensor | None,
    marks: Tensor | None,
) -> Tensor:
    rows, size, heads, dim = q.shape
    width = 0 if marks is None else marks.shape[1]
    if any((x.shape, x.stride(), x.dtype) != (q.shape, q.stride(), q.dtype) for x in (k, v)):
        raise ValueError("q, k and v must have one shape, layout and dtype")
    if dim not in DIMS or width % dim or q.stride(3) != 1:
        raise ValueError(f"Heads must be contiguous, have a size in {DIMS}, and divide the marks")
    if probes is not None and marks is not None:
        probes, marks = probes.contiguous(), marks.contiguous()

    # Without tensor cores it spills, unless its tiles are small and ptxas is given a limit.
    block, registers = (64, None) if uses_tensor_cores(q.dtype) else (16, 255)
    grid, out = (triton.cdiv(size, block), heads, rows), q.new_empty(q.shape)
    layout = table.contiguous(), spans.contiguous(), place, table.shape[1], *q.stride()[:3]
    sizes = {"SIZE": size, "HEADS": heads, "DIM": dim, "BLOCK": block}
    _write_kernel[grid](k, v, *layout, **sizes, enable_fp_fusion=True)
    _read_kernel[grid](
        q, probes, marks, out, math.log2(math.e) / math.sqrt(dim), *layout,
        **sizes, WIDTH=width, num_stages=2, maxnreg=registers, enable_fp_fusion=True,
    )  # fmt: skip
    return out


@triton.jit
def _starts(spans_ptr, place):
    """How many pages are kept, where keys start in those, and where they start in the rest."""
    kept, scratch = tl.load(spans_ptr + KEPT), tl.load(spans_ptr + SCRATCH)
    origin = tl.load(spans_ptr + ORIGIN) + place
    return kept.to(tl.int32), origin.to(tl.int32), scratch.to(tl.int32)


@triton.jit
def _keys_at(
    pages_ptr, positions, inside, start, like_ptr,
    SIZE: tl.constexpr, HEADS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    """Pointers to this program's head of the keys at some positions of a sequence."""
    addresses = tl.load(pages_ptr + positions // SIZE, inside, other=0)
    pages = tl.multiple_of(addresses.to(like_ptr.dtype), 16)  # so that loads can be wide
    cells = (start // DIM + positions % SIZE * HEADS + tl.program_id(1)) * DIM
    return (pages + cells)[:, None] + tl.arange(0, DIM)[None, :]


@triton.jit(do_not_specialize=["place"])
def _write_kernel(
    k_ptr, v_ptr,
    table_ptr, spans_ptr, place, table_width, row_stride, position_stride, head_stride,
    SIZE: tl.constexpr, HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One program takes one block of one head's positions in one row."""
    row = tl.program_id(2).to(tl.int64)
    spans_ptr += FIELDS * row
    if tl.load(spans_ptr + HORIZON) == 0:
        return
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = own < SIZE
    page = tl.load(spans_ptr + OWN)
    pages_ptr = table_ptr + row * table_width + page
    kept, origin, scratch = _starts(spans_ptr, place)
    start = tl.where(page < kept, origin, scratch)
    keys_ptr = _keys_at(pages_ptr, own, inside, start, k_ptr, SIZE, HEADS, DIM)
    cells = row * row_stride + own[:, None] * position_stride + tl.program_id(1) * head_stride
    cells += tl.arange(0, DIM)[None, :]
    inside = inside[:, None]
    tl.store(keys_ptr, tl.load(k_ptr + cells, inside), inside)
    tl.store(keys_ptr + SIZE * HEADS * DIM, tl.load(v_ptr + cells, inside), inside)


@triton.jit(do_not_specialize=["place"])
def _read_kernel(
    q_ptr, probes_ptr, marks_ptr, out_ptr, scale,
    table_ptr, spans_ptr, place, table_width, row_stride, position_stride, head_stride,
    SIZE: tl.constexpr, HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
):  # fmt: skip
    """Flash attention, in base 2, for one block of one head's queries in one row."""
    head, row = tl.program_id(1), tl.program_id(2).to(tl.int64)
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    dims = tl.arange(0, DIM)[None, :]
    outputs = (row * SIZE + own) * HEADS + head
    q_ptr += row * row_stride + own * position_stride + head * head_stride
    queries = tl.load(q_ptr + dims, own < SIZE, other=0.0)
    pages_ptr = table_ptr + row * table_width
    spans_ptr += FIELDS * row
    horizon = tl.load(spans_ptr + HORIZON).to(tl.int32)
    kept, origin, scratch = _starts(spans_ptr, place)

    peak = tl.full([BLOCK], -float("inf"), tl.float32)
    mass = tl.zeros([BLOCK], tl.float32)
    weighted = tl.zeros([BLOCK, DIM], tl.float32)
    for first in range(0, horizon, BLOCK):
        positions = first + tl.arange(0, BLOCK)
        seen = positions < horizon
        start = tl.where(positions < kept * SIZE, origin, scratch)
        keys_ptr = _keys_at(pages_ptr, positions, seen, start, out_ptr, SIZE, HEADS, DIM)
        keys = tl.load(keys_ptr, seen[:, None], other=0.0)
        # "ieee" keeps float32 from being rounded to TF32. It does not affect 16-bit operands.
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee")
        if WIDTH:
            for part in range(0, WIDTH, DIM):
                probes = tl.load(probes_ptr + outputs * WIDTH + part + dims, own < SIZE, other=0.0)
                cells = positions[:, None] * WIDTH + part + dims
                marks = tl.load(marks_ptr + cells, seen[:, None], other=0.0)
                scores = tl.dot(probes, tl.trans(marks), scores, input_precision="ieee")
        scores = tl.where(seen[None, :], scores * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        decay, weights = tl.exp2(peak - new_peak), tl.exp2(scores - new_peak[:, None])
        values = tl.load(keys_ptr + SIZE * HEADS * DIM, seen[:, None], other=0.0)
        weighted = tl.dot(
            weights.to(values.dtype), values, weighted * decay[:, None], input_precision="ieee"
        )
        peak, mass = new_peak, mass * decay + tl.sum(weights, axis=1)
    # The peak itself weighs 1, so only a row that saw nothing has less mass.
    tl.store(out_ptr + outputs * DIM + dims, weighted / tl.maximum(mass, 1.0)[:, None], own < SIZE)
