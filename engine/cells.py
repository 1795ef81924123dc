"""The cells of a cache that is too small for every row to be whole."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable

from stretto.kernels.cache import CacheShape, Ring

MOST_SPANS = 2  # of a prompt


def headroom(columns: int) -> int:
    """Room for any one segment at its longest."""
    return MOST_SPANS * columns


class Cells:
    """Gives out runs of cells, the lowest that fit.

    Admissions stay below `ordinary`. What lies above holds only rows that have been widened to
    their limit. Those always end, so a row that needs widening never waits for ever.
    """

    def __init__(self, size: int, columns: int) -> None:
        self.size, self.ordinary = size, size - headroom(columns)
        self.free = [(0, size)]  # (start, end), in order, and none touching another

    @classmethod
    def of(cls, shape: CacheShape, rows: int, size: int) -> Cells | None:
        """None if every row can be whole."""
        return cls(size, shape.columns) if size < rows * shape.columns else None

    def find(self, widths: Iterable[int], below: int) -> list[Ring] | None:
        """Rings of these widths, or None unless all fit. They are not yet taken."""
        free, rings = self.free.copy(), []
        for width in widths:
            index = next((i for i, (start, end) in enumerate(free) if end - start >= width), None)
            if index is None or (start := free[index][0]) + width > below:
                return None
            free[index] = start + width, free[index][1]
            rings.append(Ring(start, width))
        return rings

    def take(self, rings: Iterable[Ring]) -> None:
        """Those that `find` has just given."""
        for origin, width in rings:
            index = bisect(self.free, (origin, 0))
            end = self.free[index][1]
            self.free[index : index + 1] = [(origin + width, end)] if origin + width < end else []

    def give_back(self, rings: Iterable[Ring]) -> None:
        free = self.free
        for start, width in rings:
            end, index = start + width, bisect(free, (start, 0))
            if index < len(free) and free[index][0] == end:
                end = free.pop(index)[1]
            if index and free[index - 1][1] == start:
                start = free.pop(index := index - 1)[0]
            free.insert(index, (start, end))
