"""CUDA graphs of the step, one for each bucket of batch sizes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

# Takes a function over fixed buffers, and gives one that replays it.
Recorder = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


def buckets(rows: int) -> list[int]:
    """Powers of two up to 16, then multiples of 16: a step never carries over 15 fillers."""
    return [size for size in (1, 2, 4, 8, *range(16, rows, 16)) if size < rows] + [rows]


class StepGraphs:
    def __init__(self, step: Callable[[int], Tensor], rows: int, recorder: Recorder) -> None:
        self._sizes = buckets(rows)
        # Largest first, so that the others fit in the memory that it has claimed.
        self._replays = {size: recorder(partial(step, size)) for size in reversed(self._sizes)}

    def __call__(self, size: int) -> Tensor:
        """Replay the smallest graph that fits. The result is valid until the next replay."""
        return self._replays[self._sizes[bisect_left(self._sizes, size)]]()


class CudaRecorder:
    """Records graphs that share one memory pool."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # Kernels compile and libraries allocate on a first run, which a capture cannot contain.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            function()
        torch.cuda.current_stream().wait_stream(self._stream)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = function()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay
