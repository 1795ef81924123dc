"""The left-padded KV cache: one allocation that is only ever written in place."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class CacheShape:
    """The size of one row. Models of equal shape can share a cache."""

    layers: int
    heads: int  # key/value heads, which may be fewer than the query heads
    head_dim: int
    columns: int  # the longest sequence that a row can hold

    def row_bytes(self, dtype: torch.dtype) -> int:
        """The memory that one row's keys and values take, over all layers."""
        return self.layers * 2 * self.heads * self.columns * self.head_dim * dtype.itemsize


class KVCache:
    """Keys and values for `rows` sequences, as `[layer, k/v, row, head, column, dim]`.

    A row is a ring: its sequence begins at any column and wraps around. One more row, `scratch`,
    takes the writes of the filler entries that pad a batch to a fixed size.
    """

    def __init__(
        self, shape: CacheShape, rows: int, dtype: torch.dtype, device: torch.device | str
    ) -> None:
        self.shape = shape
        self.rows = rows
        self.scratch = rows
        # No op reads a column before writing it. Left uninitialised, a CPU's pages become
        # resident only as they are used.
        self.data = torch.empty(
            (shape.layers, 2, rows + 1, shape.heads, shape.columns, shape.head_dim),
            dtype=dtype,
            device=device,
        )
        self.layers = [self.data[layer] for layer in range(shape.layers)]

    def move(self, rows: Tensor, sources: Tensor, targets: Tensor) -> None:
        """Copy cells within their rows, for rows that have sat out while the column moved on."""
        for layer in self.layers:
            layer[:, rows, :, targets] = layer[:, rows, :, sources]
