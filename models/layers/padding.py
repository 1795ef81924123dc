"""Sequences of different lengths as one batch, in a shape that has a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from stretto.models.contract import Graphs

Item = TypeVar("Item")
SHORTEST_BUCKET = 64


def filled(items: Sequence[Item], graphs: Graphs) -> list[Item]:
    """The items, then the last again until they fill a bucket."""
    return [*items, *[items[-1]] * (graphs.bucket(len(items)) - len(items))]


def stacked(sequences: Sequence[Tensor], length: int) -> Tensor:
    """[batch, length, ...], filled with zeros."""
    batch = sequences[0].new_zeros(len(sequences), length, *sequences[0].shape[1:])
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    return batch


def padded(
    sequences: Sequence[Tensor], device: torch.device, graphs: Graphs
) -> tuple[Tensor, Tensor]:
    """The sequences stacked, and which of the positions are real."""
    lengths = [len(sequence) for sequence in sequences]
    length = graphs.bucket(max(lengths), SHORTEST_BUCKET)
    inside = torch.arange(length) < torch.tensor(lengths)[:, None]
    return stacked(sequences, length).to(device), inside.to(device)
