"""Recording CUDA graphs, and timing work that has only been queued."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import torch

# Torch has 32 streams of each priority, and hands them out in turn. Threads use priority 0.
CAPTURE_PRIORITIES, STREAMS_PER_PRIORITY = (-1, -2, -3), 32

_capturing = threading.Lock()
_recorders: WeakValueDictionary[int, CudaRecorder] = WeakValueDictionary()  # by stream


class CudaRecorder:
    """Records graphs that share a memory pool, and so must be replayed one after another.

    They share a capture stream too, whose cuBLAS workspace goes with the first of them to be
    dropped. So they live and die together, and no other live recorder has that stream.
    """

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []
        with _capturing:
            self._stream = self._unused_stream()
            _recorders[self._stream.cuda_stream] = self

    def __call__(self, function: Callable[[], None]) -> Callable[[], None]:
        graph, caller = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        # `torch.cuda.graph` would wait for the whole device, and other threads are using it.
        with _capturing, torch.cuda.stream(self._stream):
            self._stream.wait_stream(caller)
            function()  # Kernels compile and libraries allocate, which a capture cannot contain.
            self._stream.synchronize()
            if _short_of_memory():
                # A capture cannot do this. It waits for the whole device, so live streams pause.
                torch.cuda.empty_cache()
            with _no_collection():
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    function()
                finally:
                    graph.capture_end()
            graph.replay()  # The first replay uploads the graph.
            self._stream.synchronize()
        self._graphs.append(graph)
        index = len(self._graphs) - 1
        return lambda: self._graphs[index].replay()

    @property
    def pool_bytes(self) -> int:
        segments = torch.cuda.memory_snapshot()
        return sum(s["total_size"] for s in segments if tuple(s["segment_pool_id"]) == self._pool)

    def _unused_stream(self) -> torch.cuda.Stream:
        for priority in CAPTURE_PRIORITIES:
            for _ in range(STREAMS_PER_PRIORITY):
                stream = torch.cuda.Stream(priority=priority)
                if stream.cuda_stream not in _recorders:
                    return stream
        raise RuntimeError("Every capture stream is held by a loaded model.")


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting an old graph or event in the middle of a capture would break the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _short_of_memory() -> bool:
    """Whether torch's unused blocks, which hold the pass just made, exceed what is free."""
    return (
        torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > torch.cuda.mem_get_info()[0]
    )


class Timer:
    """Times a thread's work, from now until `stop`."""

    def __init__(self) -> None:
        self._began, self._seconds = time.perf_counter(), 0.0

    def stop(self) -> None:
        self._seconds = time.perf_counter() - self._began

    def wait(self) -> float:
        """The seconds that the work took, once it is done."""
        return self._seconds


class CudaTimer(Timer):
    """Times what is queued on this thread's stream, on the device's clock."""

    def __init__(self) -> None:
        # A blocking event sleeps, where the default would spin on a core.
        self._start, self._end = (
            torch.cuda.Event(enable_timing=True, blocking=True) for _ in range(2)
        )
        self._start.record()

    def stop(self) -> None:
        self._end.record()

    def wait(self) -> float:
        self._end.synchronize()
        return self._start.elapsed_time(self._end) / 1000
