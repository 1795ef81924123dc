# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""The Triton side of `sampling.py`: one program holds one row's logits in registers.

Nothing is sorted. Top-k and top-p each come down to a threshold on the score, found by bisection.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stretto.kernels import noise, sampling

# A kernel can read only those globals that are marked constant.
MIN_TEMPERATURE = tl.constexpr(sampling.MIN_TEMPERATURE)
MAX_SCORE = tl.constexpr(sampling.MAX_SCORE)
INCREMENT = tl.constexpr(noise.INCREMENT % 2**64)
FIRST_MULTIPLIER = tl.constexpr(noise.FIRST_MULTIPLIER % 2**64)
SECOND_MULTIPLIER = tl.constexpr(noise.SECOND_MULTIPLIER % 2**64)
PLACES_PER_POSITION = tl.constexpr(noise.PLACES_PER_POSITION)
UNIFORM_STEPS = tl.constexpr(2**noise.UNIFORM_BITS)


def sample(logits: Tensor, seen: Tensor, *per_row: Tensor) -> tuple[Tensor, Tensor]:
    batch, vocabulary = logits.shape
    if seen.shape != logits.shape or any(setting.shape != (batch,) for setting in per_row):
        raise ValueError(f"`seen` must be [{batch}, {vocabulary}], and each setting [{batch}]")
    drawn = logits.new_empty(batch, dtype=torch.int64)
    best = torch.empty_like(drawn)
    block = triton.next_power_of_2(vocabulary)
    _sample_kernel[(batch,)](
        logits.contiguous(), seen.contiguous(), *(setting.contiguous() for setting in per_row),
        drawn, best,
        VOCABULARY=vocabulary, BLOCK=block,
        num_warps=min(max(block // 512, 1), 16), enable_fp_fusion=True,
    )  # fmt: skip
    return drawn, best


@triton.jit(
    do_not_specialize_on_alignment=[
        "logits_ptr", "seen_ptr", "temperature_ptr", "top_k_ptr", "top_p_ptr", "penalty_ptr",
        "keys_ptr", "positions_ptr",
    ]
)  # fmt: skip
def _sample_kernel(
    logits_ptr, seen_ptr, temperature_ptr, top_k_ptr, top_p_ptr, penalty_ptr,
    keys_ptr, positions_ptr, drawn_ptr, best_ptr,
    VOCABULARY: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    best, odds = log_odds(
        row, logits_ptr, seen_ptr, temperature_ptr, top_k_ptr, top_p_ptr, penalty_ptr,
        VOCABULARY, BLOCK,
    )  # fmt: skip
    odds += _gumbel(tl.load(keys_ptr + row), tl.load(positions_ptr + row), tl.arange(0, BLOCK))
    tl.store(drawn_ptr + row, tl.argmax(odds, axis=0))
    tl.store(best_ptr + row, best)


@triton.jit
def log_odds(
    row, logits_ptr, seen_ptr, temperature_ptr, top_k_ptr, top_p_ptr, penalty_ptr,
    VOCABULARY: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A row's best token, and each token's log odds against it: -inf for those out of play."""
    tokens = tl.arange(0, BLOCK)
    cells = row * VOCABULARY + tokens
    scores = tl.load(logits_ptr + cells, tokens < VOCABULARY, other=-float("inf")).to(tl.float32)
    seen = tl.load(seen_ptr + cells, tokens < VOCABULARY, other=0)
    temperature = tl.load(temperature_ptr + row).to(tl.float32)
    top_k = tl.load(top_k_ptr + row)
    top_p = tl.load(top_p_ptr + row).to(tl.float32)
    penalty = tl.load(penalty_ptr + row).to(tl.float32)

    # Plain `/` is approximate on a GPU, and could make or break a tie that the twin does not.
    penalised = tl.where(scores < 0, scores * penalty, tl.div_rn(scores, penalty))
    scores = tl.where(seen, penalised, scores)
    scores = tl.where(scores == scores, tl.minimum(scores, MAX_SCORE), -float("inf"))
    peak, best = tl.max(scores, axis=0, return_indices=True)

    in_play = tokens == best
    if temperature > 0:
        in_play = scores >= -MAX_SCORE
        levels = _levels(scores)
        if (top_k > 0) & (top_k < VOCABULARY):
            ones = tl.full([BLOCK], 1, tl.int32)
            in_play &= levels >= _boundary(levels, ones, top_k.to(tl.int32) - 1)
        if top_p < 1:
            in_play &= _nucleus(levels, tl.exp(scores - peak), top_p)

    odds = (scores - peak) / tl.maximum(temperature, MIN_TEMPERATURE)
    return best, tl.where(tokens == best, 0.0, tl.where(in_play, odds, -float("inf")))


@triton.jit
def _levels(scores):
    """Unsigned integers in the same order as the scores, with -0.0 equal to 0.0."""
    magnitudes = tl.abs(scores).to(tl.uint32, bitcast=True)
    zero = tl.full(scores.shape, 0x80000000, tl.uint32)
    return tl.where(scores < 0, zero - magnitudes, zero + magnitudes)


@triton.jit
def _boundary(levels, weights, budget):
    """The highest level at which the tokens on or above it weigh more than `budget`."""
    boundary = tl.full([], 0, tl.uint32)
    bit = tl.full([], 0x80000000, tl.uint32)
    for _ in range(32):
        trial = boundary | bit
        over = tl.sum(tl.where(levels >= trial, weights, 0), axis=0) > budget
        boundary = tl.where(over, trial, boundary)
        bit >>= 1
    return boundary


@triton.jit
def _nucleus(levels, weights, top_p):
    """The tokens above the boundary, and as many of those on it, by id, as the budget allows."""
    budget = top_p * tl.sum(weights, axis=0)
    boundary = _boundary(levels, weights, budget)
    above, tied = levels > boundary, levels == boundary
    mass = tl.sum(tl.where(above, weights, 0.0), axis=0)
    mass += tl.cumsum(tied.to(tl.int32), axis=0) * weights
    return above | (tied & (mass <= budget))


@triton.jit
def _gumbel(key, position, tokens):
    """`noise.gumbel` for one row."""
    places = (position * PLACES_PER_POSITION + tokens).to(tl.uint64)
    bits = key.to(tl.uint64) + places * INCREMENT
    bits = (bits ^ (bits >> 30)) * FIRST_MULTIPLIER
    bits = (bits ^ (bits >> 27)) * SECOND_MULTIPLIER
    bits ^= bits >> 31
    uniform = ((bits.to(tl.uint32) % UNIFORM_STEPS).to(tl.float32) + 0.5) * (1 / UNIFORM_STEPS)
    return -tl.log(-tl.log(uniform))
