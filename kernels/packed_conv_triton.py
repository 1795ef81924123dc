# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""The Triton side of `packed_conv.py`: a matrix product that gathers its rows, tap by tap.

Widths, taps and options are arguments, so a kernel is compiled only for each dtype and `Tiling`.
Strides are passed in vectors of 8 elements, which tells the compiler that loads can be that wide.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from stretto.kernels import backend
from stretto.kernels.target_triton import uses_tensor_cores

INTERPRETED = triton.knobs.runtime.interpret
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
VECTOR = tl.constexpr(8)
FIRST, END, PLACE, LENGTH, READ, WRITE, FIELDS = map(tl.constexpr, range(7))  # of a chunk
LOW_RATE = 8  # with fewer positions to a frame, only small tiles give every processor some work


class Tiling(NamedTuple):
    positions: int
    outputs: int
    inputs: int
    warps: int = 4
    stages: int = 3


def choose_tiling(x: Tensor, outputs: int, rate: int) -> Tiling:
    """On a GPU it follows from the layer alone, so every bucket sums in the same order."""
    columns = triton.next_power_of_2(outputs)
    if INTERPRETED:  # which pays for each operation, whatever its size
        columns, depth = min(columns, 512), min(triton.next_power_of_2(x.shape[1]), 512)
        rows = min(max(triton.next_power_of_2(len(x)), 16), 2**18 // max(columns, depth))
        return Tiling(rows, columns, depth)
    if x.dtype == torch.float32 and backend.allows_tf32():
        rows, warps = (64, 4) if rate < LOW_RATE else (128, 8)
        return Tiling(rows, min(columns, 64), 32, warps)
    if not uses_tensor_cores(x.dtype):
        return Tiling(64, min(columns, 64), 16, stages=2)
    if rate < LOW_RATE:
        return Tiling(64, 64, 64, stages=4)
    if columns >= 128:
        return Tiling(128, 128, 64, warps=8)
    return Tiling(128, columns, columns, warps=8 if columns == 64 else 4)


def packed_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    owners: Tensor,
    chunks: Tensor,
    tails: Tensor | None,
    residual: Tensor | None,
    residual_tails: Tensor | None,
    snake: Tensor | None,
    dilation: int,
    left: int,
    up: int,
    lag: int,
    slope: float,
    raw: bool,
) -> list[Tensor]:
    (outputs, taps, inputs), positions = weight.shape, len(x)
    pools = [pool for pool in (tails, residual_tails) if pool is not None]
    if x.dtype not in DTYPES or inputs % 16 or outputs % 16 or not all(map(_is_aligned, pools)):
        return backend.twins["stretto::packed_conv"](
            x, weight, bias, owners, chunks, tails, residual, residual_tails, snake,
            dilation, left, up, lag, slope, raw,
        )  # fmt: skip
    kept = 0 if tails is None else left
    delay = 0 if residual is None or residual_tails is None else residual_tails.shape[1] // outputs
    _check(x, (positions, inputs), weight.dtype)
    _check(bias, (outputs,) if bias.ndim == 1 else (len(chunks), outputs), x.dtype)
    _check(chunks, (len(chunks), 6), torch.int64)
    if tails is not None:
        _check(tails, (len(tails), left * inputs), x.dtype)
    if residual is not None:
        _check(residual, (positions, outputs), x.dtype)
    if residual_tails is not None:
        _check(residual_tails, residual_tails.shape, x.dtype)

    x, rate = _aligned(x), positions // len(owners)
    results = [x.new_empty(positions * up, outputs // up) for _ in range(1 + raw)]
    tiling = choose_tiling(x, outputs, rate)
    savers = len(chunks) if kept or delay else 0
    tiles = savers + triton.cdiv(positions, tiling.positions)
    # `x` stands in for whatever is absent, as a None would have a kernel compiled for it.
    _conv_kernel[(tiles * triton.cdiv(outputs, tiling.outputs),)](
        *_rows(x, x), *_rows(tails, x), kept,
        *_rows(residual, x), *_rows(residual_tails, x), delay, int(residual is not None),
        _aligned(weight.contiguous().flatten(1)), *_rows(bias.expand(len(chunks), -1), x),
        owners.contiguous(), chunks.contiguous(), results[0], results[-1], int(raw),
        *_alphas(snake, x), float(slope),
        positions, rate, inputs, outputs, taps, dilation, left, up, lag, savers,
        ROWS=tiling.positions, COLUMNS=tiling.outputs, DEPTH=tiling.inputs,
        BLOCK=2048 if INTERPRETED else 128 * tiling.warps,
        PRECISION="tf32" if x.dtype == torch.float32 and backend.allows_tf32() else "ieee",
        num_warps=tiling.warps, num_stages=tiling.stages, enable_fp_fusion=True,
    )  # fmt: skip
    return results


def activate(x: Tensor, snake: Tensor | None, slope: float) -> Tensor:
    if x.dtype not in DTYPES or x.shape[1] % VECTOR.value:
        return backend.twins["stretto::activate"](x, snake, slope)
    out, block = x.new_empty(x.shape), 2**14 if INTERPRETED else 256
    _activate_kernel[(triton.cdiv(x.numel(), block * VECTOR.value),)](
        *_rows(x, x), out, *_alphas(snake, x), float(slope), len(x), x.shape[1] // VECTOR.value,
        BLOCK=block, enable_fp_fusion=True,
    )  # fmt: skip
    return out


def _check(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """A kernel given the wrong layout would not fail; it would read another stream's values."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"Expected {dtype} {list(shape)}, not {tensor.dtype} {list(tensor.shape)}")


def _is_aligned(rows: Tensor) -> bool:
    return rows.stride(1) == 1 and rows.stride(0) % VECTOR.value == rows.data_ptr() % 16 == 0


def _aligned(rows: Tensor) -> Tensor:
    return rows if _is_aligned(rows) else rows.new_empty(rows.shape).copy_(rows)


def _rows(rows: Tensor | None, otherwise: Tensor) -> tuple[Tensor, int]:
    """A matrix, and its row stride in vectors."""
    if rows is None:
        return otherwise, 0
    rows = _aligned(rows)
    return rows, rows.stride(0) // VECTOR.value


def _alphas(snake: Tensor | None, otherwise: Tensor) -> tuple[Tensor, int]:
    return (otherwise, 0) if snake is None else (snake.contiguous(), len(snake))


@triton.jit
def _sine_squared(x):
    """As in c/convolution.c. `tl.sin` has a path for huge angles that needs a stack."""
    turns = (x * 0.318309886 + 12582912.0) - 12582912.0
    x = x - turns * 3.140625 - turns * 9.67502593994140625e-4 - turns * 1.509957990978376e-7
    square = x * x
    series = (square * (1 / 6227020800) - 1 / 39916800) * square + 1 / 362880
    series = ((series * square - 1 / 5040) * square + 1 / 120) * square - 1 / 6
    sine = series * square * x + x
    return tl.minimum(sine * sine, 1.0)


@triton.jit
def _activated(y, channels, snake_ptr, snaked, slope):
    if snaked > 0:
        alpha = tl.load(snake_ptr + channels, channels < snaked, other=1.0).to(tl.float32)
        wave = _sine_squared(y * alpha) * (1.0 / (alpha + 1e-9))
        y = tl.where(channels < snaked, y + wave, tl.where(y > 0, y, y * slope))
    else:
        y = tl.where(y > 0, y, y * slope)
    return y


@triton.jit(
    do_not_specialize=["x_stride", "snaked", "positions", "vectors"],
    do_not_specialize_on_alignment=["snake_ptr"],
)
def _activate_kernel(
    x_ptr, x_stride, out_ptr, snake_ptr, snaked, slope, positions, vectors, BLOCK: tl.constexpr
):
    """One program takes a block of vectors, of which each position has `vectors`."""
    first = tl.program_id(0).to(tl.int64) * BLOCK
    own = (first % vectors).to(tl.int32) + tl.arange(0, BLOCK)[:, None]
    rows, columns = first // vectors + own // vectors, own % vectors * VECTOR + tl.arange(0, VECTOR)
    x = tl.load(x_ptr + rows * x_stride * VECTOR + columns, rows < positions).to(tl.float32)
    y = _activated(x, columns, snake_ptr, snaked, slope)
    tl.store(out_ptr + rows * vectors * VECTOR + columns, y, rows < positions)


@triton.jit
def _pointers(rows, places, x_ptr, x_stride, tails_ptr, tails_stride, tails_row, kept, width):
    """To `rows` of x. Those at negative `places` in their chunks lie in the tails instead."""
    inside = x_ptr + rows.to(tl.int64) * (x_stride * VECTOR)
    before = tails_ptr + tails_row.to(tl.int64) * (tails_stride * VECTOR) + (kept + places) * width
    # Without the hint, loads are one element wide and are not pipelined.
    return tl.multiple_of(tl.where(places >= 0, inside, before), (16, 16))


@triton.jit
def _save_tail(
    entry_ptr, rate, x_ptr, x_stride, tails_ptr, tails_stride, kept, width, part, parts,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Copy one of `parts` parts of a chunk's last `kept` positions, a block of vectors at once."""
    first, end = _field(entry_ptr, FIRST) * rate, _field(entry_ptr, END) * rate
    new_ptr = tails_ptr + tl.load(entry_ptr + WRITE) * tails_stride * VECTOR
    source = x_ptr, x_stride, tails_ptr, tails_stride, _field(entry_ptr, READ), kept, width
    vectors, lanes = width // VECTOR, tl.arange(0, VECTOR)[None, :]
    for start in range(part * BLOCK, kept * vectors, parts * BLOCK):
        own = start + tl.arange(0, BLOCK)[:, None]
        rows = end - kept + own // vectors
        rows_ptr = _pointers(rows, rows - first, *source)
        values = tl.load(rows_ptr + own % vectors * VECTOR + lanes, own < kept * vectors)
        tl.store(new_ptr + own * VECTOR + lanes, values, own < kept * vectors)


@triton.jit
def _field(entries_ptr, FIELD: tl.constexpr):
    return tl.load(entries_ptr + FIELD).to(tl.int32)


@triton.jit
def _wanted(rows, entries_ptr, rate, up, lag):
    """Of each row's `up` positions, the first that lies within its signal, and the end of those."""
    places = rows - _field(entries_ptr, FIRST) * rate + tl.load(entries_ptr + PLACE) * rate
    low = lag - places * up
    high = low + tl.load(entries_ptr + LENGTH) * rate * up
    high = tl.where(rows < _field(entries_ptr, END) * rate, high, 0)
    low, high = tl.minimum(tl.maximum(low, 0), up), tl.minimum(tl.maximum(high, 0), up)
    return low.to(tl.int32), high.to(tl.int32)


@triton.jit(
    do_not_specialize=[
        "x_stride", "tails_stride", "kept", "residual_stride", "residual_tails_stride", "delay",
        "has_residual", "bias_stride", "has_raw", "snaked",
        "positions", "rate", "taps", "dilation", "left", "up", "lag", "savers",
    ],
    do_not_specialize_on_alignment=["owners_ptr", "chunks_ptr", "snake_ptr"],
)  # fmt: skip
def _conv_kernel(
    x_ptr, x_stride, tails_ptr, tails_stride, kept,
    residual_ptr, residual_stride, residual_tails_ptr, residual_tails_stride, delay, has_residual,
    weight_ptr, bias_ptr, bias_stride, owners_ptr, chunks_ptr, out_ptr, raw_ptr, has_raw,
    snake_ptr, snaked, slope,
    positions, rate, inputs, outputs, taps, dilation, left, up, lag, savers,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """The first programs save the chunks' tails, and each of the rest makes one tile of outputs.

    Neighbouring programs share their positions, which the L2 cache then holds for them.
    """
    parts = tl.cdiv(outputs, COLUMNS)
    tile, part = tl.program_id(0) // parts, tl.program_id(0) % parts
    if tile < savers:
        entry = chunks_ptr + tile * FIELDS
        if tl.load(entry + READ) != tl.load(entry + WRITE):  # padding stays on the row of zeros
            _save_tail(
                entry, rate, x_ptr, x_stride, tails_ptr, tails_stride,
                kept, inputs, part, parts, BLOCK,
            )  # fmt: skip
            _save_tail(
                entry, rate, residual_ptr, residual_stride, residual_tails_ptr,
                residual_tails_stride, delay, outputs, part, parts, BLOCK,
            )  # fmt: skip
        return

    rows = (tile - savers) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = part * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    own = tl.minimum(rows, positions - 1)
    entries = chunks_ptr + tl.load(owners_ptr + own // rate) * FIELDS
    low, high = _wanted(rows, entries, rate, up, lag)
    live = tl.max(high - low) > 0

    firsts, ends = _field(entries, FIRST) * rate, _field(entries, END) * rate
    source = x_ptr, x_stride, tails_ptr, tails_stride, _field(entries, READ), kept, inputs
    weight_ptr += tl.minimum(columns, outputs - 1) * taps * inputs
    blocks = tl.cdiv(inputs, DEPTH)
    y = tl.zeros([ROWS, COLUMNS], tl.float32)
    # Taps and blocks of channels share one loop, so that the pipeline of loads never drains.
    for step in range(tl.where(live, taps * blocks, 0)):
        tap, channels = step // blocks, step % blocks * DEPTH + tl.arange(0, DEPTH)
        at = rows - left + tap * dilation
        known = (at - firsts >= -kept) & (at < ends) & (channels < inputs)[None, :]
        x = tl.load(_pointers(at, at - firsts, *source) + channels[None, :], known, other=0.0)
        weight = tl.load(
            weight_ptr + tap * inputs + channels[:, None], (channels < inputs)[:, None], other=0.0
        )
        y = tl.dot(x, weight, y, input_precision=PRECISION)

    # The table is read again, as keeping its values through the loop would take many registers.
    owners = tl.load(owners_ptr + own // rate, eviction_policy="evict_last")
    entries, width = chunks_ptr + owners * FIELDS, outputs // up
    if bias_stride == 0:
        y += tl.load(bias_ptr + columns, columns < outputs).to(tl.float32)
    else:
        biases_ptr = bias_ptr + owners * bias_stride * VECTOR
        y += tl.load(biases_ptr + columns, columns < outputs).to(tl.float32)
    if live & (has_residual != 0):
        earlier = own - delay
        earlier_ptr = _pointers(
            earlier, earlier - _field(entries, FIRST) * rate, residual_ptr, residual_stride,
            residual_tails_ptr, residual_tails_stride, _field(entries, READ), delay, outputs,
        )  # fmt: skip
        y += tl.load(earlier_ptr + columns, columns < outputs).to(tl.float32)
    low, high = _wanted(rows, entries, rate, up, lag)
    y = tl.where((columns >= low * width) & (columns < high * width), y, 0.0)

    cells, stored = rows.to(tl.int64) * outputs + columns, (rows < positions) & (columns < outputs)
    if has_raw:
        tl.store(raw_ptr + cells, y, stored)
    if up > 1:
        columns %= width
    tl.store(out_ptr + cells, _activated(y, columns, snake_ptr, snaked, slope), stored)
