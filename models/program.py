"""How a family asks for work on the device: as calls of a few functions, on NumPy arrays.

A family plans on the host and never touches a tensor there. The engine uploads a whole program at
once, replays a graph for each call, and reads the output back once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
Ints = NDArray[np.int64]

MOST_ITEMS = 64  # prompts or chunks in one call


@dataclass(frozen=True, eq=False)
class Stage:
    """A function of the device, which on CUDA is recorded as one graph for each of its buckets.

    It is called as `function(size, *inputs)`. It must not read a tensor on the host or make one
    from a Python value, and it keeps state only in tensors that it changes in place.

    `blank(size)` gives a bucket's inputs, all zeros. A call takes the first bucket that holds its
    size and inputs, and those are padded with zeros along their first axis. So zeros must mean
    "nothing to do". Without graphs nothing is padded, and any size may come.
    """

    function: Callable[..., Tensor | None]
    buckets: Sequence[int]  # ascending
    blank: Callable[[int], Sequence[Array]]
    outputs: bool = False  # it returns [size, width], which is added to the program's output

    def cut(self, sizes: Sequence[int] | Ints, most_items: int = MOST_ITEMS) -> Iterator[slice]:
        """Runs of items, each of which fits the largest bucket."""
        ends, start = np.cumsum(sizes), 0
        while start < len(ends):
            limit = self.buckets[-1] + (ends[start - 1] if start else 0)
            stop = min(int(ends.searchsorted(limit, "right")), start + most_items)
            if stop == start:
                raise ValueError(f"{sizes[start]} is over the largest bucket, {self.buckets[-1]}.")
            yield slice(start, stop)
            start = stop


class Call(NamedTuple):
    stage: Stage
    size: int
    inputs: Sequence[Array]


@dataclass
class Program:
    """Calls to be run in order.

    The engine plans a failed batch again, an item at a time. So state on the host moves on only in
    `commits`, which run once every call has been made, and a call never overwrites what it would
    need to be made again.
    """

    calls: list[Call] = field(default_factory=list)
    commits: list[Callable[[], object]] = field(default_factory=list)
    output_rows: int = 0

    def add(self, stage: Stage, size: int, *inputs: Array) -> int:
        """Returns the row of the program's output at which this call's begins."""
        first = self.output_rows
        self.calls.append(Call(stage, size, inputs))
        self.output_rows += size * stage.outputs
        return first


def buckets(least: int, most: int) -> list[int]:
    """The powers of two and the sizes halfway between them, which pad a call by under half."""
    sizes = {base << shift for base in (1, 3) for shift in range(most.bit_length())}
    return [*sorted(size for size in sizes if least <= size < most), most]


def zeros(*shape: int, dtype: type[np.generic] = np.int64) -> Array:
    return np.zeros(shape, dtype)
