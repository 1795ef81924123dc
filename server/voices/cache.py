"""What was read from a file or a folder, kept until it changes."""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

CLIP_BYTES = 128 * 2**20  # of decoded samples, for each cache of clips
FOLDER_SECONDS = 10  # some mounts never move a folder's timestamps, so a listing also expires
TICK_SECONDS, COARSE_TICK_SECONDS = 0.02, 2  # the second for FAT and others without fractions


@dataclass(frozen=True)
class _Kept(Generic[T]):
    value: T
    stamp: tuple[int, ...]
    expires: float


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
        self._load, self._room, self._cost, self._seconds = load, budget, cost, seconds
        self._kept: OrderedDict[Path, _Kept[T]] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, path: Path) -> T:
        stamp, now = _stamp(path), time.monotonic()
        with self._lock:
            if (kept := self._kept.get(path)) and kept.stamp == stamp and now < kept.expires:
                self._kept.move_to_end(path)
                return kept.value
            self._drop(path)
        value = self._load(path)  # outside the lock, so that no other voice waits for it
        if stamp:
            with self._lock:
                self._drop(path)
                self._kept[path] = _Kept(value, stamp, now + self._seconds)
                self._room -= self._cost(value)
                while self._room < 0:
                    self._drop(next(iter(self._kept)))
        return value

    def _drop(self, path: Path) -> None:
        if kept := self._kept.pop(path, None):
            self._room += self._cost(kept.value)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """None if the path changed so lately that a second change could get the same timestamps."""
    try:
        status = path.stat()
    except OSError:
        return None
    tick = TICK_SECONDS if status.st_ctime_ns % 10**9 else COARSE_TICK_SECONDS
    if any(abs(time.time() - changed) < tick for changed in (status.st_ctime, status.st_mtime)):
        return None
    # ctime moves even when a copy keeps the size and restores mtime.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
