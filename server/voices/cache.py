"""What was read from a file or a folder, kept until it changes."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, time
from typing import Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")

CLIP_BYTES = 128 * 2**20  # of decoded samples, for each cache of clips
FOLDER_SECONDS = 10  # some mounts never move a folder's timestamps, so a listing also expires
TICK_SECONDS, COARSE_TICK_SECONDS = 0.02, 2  # the second for FAT and others without fractions


@dataclass(frozen=True)
class _Kept(Generic[T]):
    value: T
    stamp: tuple[int, ...]


class FileCache(Generic[T]):
    """Calls `load` unless one `stat` shows the path to be as it was. Thread-safe.

    The least recently used values are dropped once their costs pass `budget`.
    """

    def __init__(
        self,
        load: Callable[[Path], T],
        budget: int,
        cost: Callable[[T], int] = lambda _: 1,
        seconds: float = math.inf,
    ) -> None:
        self._load, self._lock = load, threading.Lock()
        self._kept: TTLCache[Path, _Kept[T]] = TTLCache(
            budget, seconds, lambda: monotonic(), getsizeof=lambda kept: cost(kept.value)
        )

    def __call__(self, path: Path) -> T:
        stamp = _stamp(path)
        with self._lock:
            if (kept := self._kept.get(path)) and kept.stamp == stamp:
                return kept.value
            self._kept.pop(path, None)
        value = self._load(path)  # outside the lock, so that no other voice waits for it
        if stamp:
            with self._lock, suppress(ValueError):  # it alone is over the budget
                self._kept[path] = _Kept(value, stamp)
        return value


def _stamp(path: Path) -> tuple[int, ...] | None:
    """None if the path changed so lately that a second change could get the same timestamps."""
    try:
        status = path.stat()
    except OSError:
        return None
    tick = TICK_SECONDS if status.st_ctime_ns % 10**9 else COARSE_TICK_SECONDS
    if any(abs(time() - changed) < tick for changed in (status.st_ctime, status.st_mtime)):
        return None
    # ctime moves even when a copy keeps the size and restores mtime.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
