"""Which dtype each network runs in: the one that the user asked for, or what is safe on the card.

A family says only what each of its networks needs. docs/operations.md has the resulting table.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

import torch

from stretto.models.errors import LoadError

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
# The GTX 16 series and the other cards with its chips, on which float16 gives NaN or silence.
_TURING_WITHOUT_TENSOR_CORES = re.compile(r"\b(GTX 16\d\d|MX ?[45]\d0|T\d{3,4})\b")


class Need(Enum):
    HALF = auto()  # float16 is enough: the network's authors run it that way
    RANGE = auto()  # its values can pass float16's largest, and bfloat16 has digits enough
    WAVEFORM = auto()  # float16 may overflow or be noisy, and bfloat16 has too few digits


class Card(NamedTuple):
    """What a device computes both quickly and rightly, besides float32."""

    float16: bool = False
    bfloat16: bool = False  # every card that has it has TF32 too


def card_of(device: torch.device) -> Card:
    if device.type != "cuda":
        return Card()
    capability, name = torch.cuda.get_device_capability(device), torch.cuda.get_device_name(device)
    faulty = capability == (7, 5) and _TURING_WITHOUT_TENSOR_CORES.search(name)
    return Card(float16=capability >= (7, 0) and not faulty, bfloat16=capability >= (8, 0))


def read_dtype(name: str, device: torch.device) -> torch.dtype | None:
    """The value of `--dtype`. None is `auto`."""
    if name != "auto" and name not in DTYPES:
        raise LoadError(f"Unknown dtype {name!r}. Choose auto, {', '.join(DTYPES)}.")
    if name == "bfloat16" and device.type == "cuda" and not card_of(device).bfloat16:
        raise LoadError(
            f"The {torch.cuda.get_device_name(device)} has no bfloat16, which needs compute "
            "capability 8.0. Choose auto, float16 or float32."
        )
    return DTYPES.get(name)


def choose_dtype(need: Need, device: torch.device, asked: torch.dtype | None) -> torch.dtype:
    if asked is not None:
        return torch.float16 if need is Need.WAVEFORM and asked == torch.bfloat16 else asked
    card = card_of(device)
    if need is Need.HALF and card.float16:
        return torch.float16
    return torch.bfloat16 if need is Need.RANGE and card.bfloat16 else torch.float32


def allows_tf32(device: torch.device, asked: torch.dtype | None) -> bool:
    """For a `WAVEFORM` network's convolutions. A user who asks for float32 gets all its digits."""
    return asked is None and card_of(device).bfloat16


def dtype_names(**networks: torch.dtype) -> dict[str, str]:
    """For `Spec.precision`."""
    return {name: str(dtype).removeprefix("torch.") for name, dtype in networks.items()}
