"""Settings that keep the memory of a serving process level."""

from __future__ import annotations

import ctypes
import gc
import os
import platform

M_ARENA_MAX = -8  # glibc's mallopt


def share_one_heap() -> None:
    """Glibc gives each thread a heap that keeps its own peak, so memory would creep upwards."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def collect_only_new_objects() -> None:
    """Make full collections short and frequent. Call it once the model is loaded.

    Walking all of torch's objects would stop every stream for 0.2 s. Yet only a full collection
    frees the cycles of a long stream: PyAV's filter graph and uvicorn's connection, with buffers
    that are large and that the collector does not count.
    """
    gc.collect()
    gc.freeze()
    # The next one waits for a quarter more objects than the last one left, so count them again.
    gc.collect()
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 0)
