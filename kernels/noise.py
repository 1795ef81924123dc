"""Counter-based noise: each value is a function of (key, stream, position, index) alone.

With no state to advance, a request's noise cannot depend on its batch or on how it is chunked.
The generator is SplitMix64 seeded with the key, read at the place that the other three spell.
"""

import hashlib
import math
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Integers = TypeVar("Integers", Tensor, NDArray[np.int64])

# SplitMix64's constants, as the int64 values with the same bits: torch has no uint64 arithmetic.
INCREMENT = 0x9E3779B97F4A7C15 - 2**64
FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64

# A position owns this many places. The sampler's start at its first, and the vocoder's halfway.
PLACES_PER_POSITION = 2**24
_VOCODER_STREAM = PLACES_PER_POSITION // 2

# With 23 bits, the middle of every interval is a float32 strictly between 0 and 1.
UNIFORM_BITS = 23


def derive_key(seed: int, segment: int) -> int:
    """The key of one segment of a request, a non-negative int64. The seed may be any integer."""
    digest = hashlib.blake2b(f"{seed:x}/{segment:x}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def normal(keys: Tensor, positions: Tensor, channels: int) -> Tensor:
    """Standard normal float32 `[batch, time, channels]`, for positions `[batch, time]`."""
    pairs = torch.arange(_VOCODER_STREAM, _VOCODER_STREAM + (channels + 1) // 2, device=keys.device)
    bits = random_bits(keys[:, None, None], positions[:, :, None], pairs)
    halves = bits.contiguous().view(torch.int32)[..., :channels]
    # Devices disagree in the last bits of erfinv. From float64, rounding takes those away.
    centred = halves.double().add_(0.5).mul_(2.0**-31)
    return centred.erfinv_().mul_(math.sqrt(2)).float()


def gumbel(
    keys: NDArray[np.int64], positions: NDArray[np.int64], tokens: NDArray[np.int64]
) -> NDArray[np.float32]:
    """The sampler's standard Gumbel noise for each (key, position, token)."""
    bits = random_bits(keys, positions, tokens) & (2**UNIFORM_BITS - 1)
    uniform = (bits.astype(np.float32) + 0.5) * 2.0**-UNIFORM_BITS
    return -np.log(-np.log(uniform))


def random_bits(keys: Integers, positions: Integers, indices: Integers) -> Integers:
    """64 random bits for each broadcast element of three int64 arrays. Products wrap around."""
    bits = keys + (positions * PLACES_PER_POSITION + indices) * INCREMENT
    bits ^= _shift_right(bits, 30)
    bits *= FIRST_MULTIPLIER
    bits ^= _shift_right(bits, 27)
    bits *= SECOND_MULTIPLIER
    bits ^= _shift_right(bits, 31)
    return bits


def _shift_right(bits: Integers, places: int) -> Integers:
    """Shift in zeros, where `>>` on a signed integer copies the sign."""
    return (bits >> places) & ((1 << (64 - places)) - 1)
