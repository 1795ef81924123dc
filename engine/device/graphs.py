"""CUDA graphs: of the step, for each bucket of batch sizes, and of whatever else has few shapes."""

from __future__ import annotations

import logging
import threading
from bisect import bisect_left
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from stretto.models.contract import Graphs, Result

log = logging.getLogger(__name__)

# Takes a function over fixed buffers, and gives one that replays it.
Recorder = Callable[[Callable[[], Any]], Callable[[], Any]]

MOST_GRAPHS, MOST_BUFFER_BYTES = 256, 2**29  # of one `ShapeGraphs`; further shapes run eagerly
TOLERANCE = 2e-2  # between a replay and the eager run, which may choose other algorithms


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


class ShapeGraphs(Graphs):
    """Records each function at each shape as it is first met, once it has been given a recorder.

    A graph is kept only if it repeats the eager result. After one that does not, all are dropped.
    """

    def __init__(self) -> None:
        self.use(None)

    def use(self, recorder: Recorder | None) -> None:
        self.recorder, self._bytes = recorder, 0
        self._graphs: dict[Hashable, tuple[tuple[Any, ...], Callable[[], Any]]] = {}

    def bucket(self, size: int, least: int = 1) -> int:
        """Powers of two and the numbers halfway between them."""
        if self.recorder is None:
            return size
        size = max(size, least)
        power = 1 << (size - 1).bit_length()
        return 3 * power // 4 if size <= 3 * power // 4 else power

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        if (recorder := self.recorder) is None:
            return function(*args)
        key = (function, *((a.shape, a.dtype) if isinstance(a, Tensor) else a for a in args))
        if (graph := self._graphs.get(key)) is None:
            result = function(*args)
            if len(self._graphs) < MOST_GRAPHS and self._bytes < MOST_BUFFER_BYTES:
                self._record(recorder, key, function, args, result)
            return result
        buffers, replay = graph
        for buffer, value in zip(buffers, args, strict=True):
            if isinstance(value, Tensor):
                buffer.copy_(value)
        return tree_map_only(Tensor, Tensor.clone, replay())

    def _record(
        self,
        recorder: Recorder,
        key: Hashable,
        function: Callable[..., Result],
        args: tuple[Any, ...],
        expected: Result,
    ) -> None:
        try:
            buffers = tree_map_only(Tensor, Tensor.clone, args)
            replay = recorder(partial(function, *buffers))
            torch.testing.assert_close(
                replay(), expected, atol=TOLERANCE, rtol=TOLERANCE, equal_nan=True
            )
        except Exception:  # a library that cannot be captured, no memory, or a wrong result
            log.exception("Recording %s failed. It will run without graphs.", function.__qualname__)
            return self.use(None)
        self._graphs[key] = buffers, replay
        self._bytes += sum(x.nbytes for x in tree_leaves((args, expected)) if isinstance(x, Tensor))
        return None


class CudaRecorder:
    """Records graphs that share one memory pool, and so must be replayed from one thread."""

    _capturing = threading.Lock()

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        # From another set of streams than those of the device's threads, so never one of them.
        self._stream = torch.cuda.Stream(priority=-1)

    def __call__(self, function: Callable[[], Result]) -> Callable[[], Result]:
        graph, caller = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        # `torch.cuda.graph` would wait for the whole device, and other threads are using it.
        with self._capturing, torch.cuda.stream(self._stream):
            self._stream.wait_stream(caller)
            function()  # Kernels compile and libraries allocate, which a capture cannot contain.
            self._stream.synchronize()
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = function()
            finally:
                graph.capture_end()

        def replay() -> Result:
            graph.replay()
            return result

        return replay
