"""The left-padded KV cache: one allocation that is only ever written in place."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class CacheShape:
    """The size of a whole row. Models of equal shape can share a cache."""

    layers: int
    heads: int  # key/value heads, which may be fewer than the query heads
    head_dim: int
    columns: int  # the longest sequence that a row can hold

    def column_bytes(self, dtype: torch.dtype) -> int:
        """The memory that one position's keys and values take, over all layers."""
        return self.layers * 2 * self.heads * self.head_dim * dtype.itemsize

    def row_bytes(self, dtype: torch.dtype) -> int:
        return self.columns * self.column_bytes(dtype)


class Ring(NamedTuple):
    """A row's cells in the cache. The batch's column `c` is cell `origin + c % width`."""

    origin: int
    width: int


class KVCache:
    """Keys and values for `rows` sequences, as `[layer, k/v, head, cell, dim]`.

    The rows lie end to end along the cells. Each is a ring: its sequence begins at any column and
    wraps around. By default there are cells for every row to be whole; with fewer, rows are only as
    wide as their sequences need. One more row, `scratch`, has a single cell, which takes the writes
    of the filler entries that pad a batch to a fixed size.
    """

    def __init__(
        self,
        shape: CacheShape,
        rows: int,
        dtype: torch.dtype,
        device: torch.device | str,
        cells: int | None = None,
    ) -> None:
        self.shape = shape
        self.rows = rows
        self.cells = cells or rows * shape.columns
        self.scratch, self.scratch_ring = rows, Ring(self.cells, 1)
        # No op reads a cell before writing it. Left uninitialised, a CPU's pages become
        # resident only as they are used.
        self.data = torch.empty(
            (shape.layers, 2, shape.heads, self.cells + 1, shape.head_dim),
            dtype=dtype,
            device=device,
        )
        self.layers = [self.data[layer] for layer in range(shape.layers)]

    def whole_ring(self, row: int) -> Ring:
        """Where a row is in a cache of whole rows."""
        return Ring(row * self.shape.columns, self.shape.columns)

    def move(self, sources: Tensor, targets: Tensor) -> None:
        """Copy cells, for rows that have sat out while the column moved on, or have grown."""
        for layer in self.layers:
            layer[:, :, targets] = layer[:, :, sources]
