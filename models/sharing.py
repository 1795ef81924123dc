"""Doing a thing once: networks that several models share, and features of recent voices."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import torch

from stretto.models.catalog import Stamp, stamp
from stretto.models.threads import DeviceThreads, thread_device

Value = TypeVar("Value")

_loaded: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_loading = threading.Lock()


def shared(load: Callable[..., Value], path: Path, *options: Hashable) -> Value:
    """`load(path, *options)`, or the object in use that was loaded from the same bytes."""
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    key = (load, options, *(_digest(file, stamp(str(file))) for file in files if file.is_file()))
    with _loading:
        if (value := _loaded.get(key)) is None:
            value = _loaded[key] = load(path, *options)
        return value


@cache
def _encoder(device: torch.device) -> DeviceThreads:
    return DeviceThreads("voices", device, background=True)


@lru_cache(256)
def _digest(path: Path, _: Stamp) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


class Recent(Generic[Value]):
    """The values of the keys used last. Callers that miss take turns, and never delay a hit."""

    def __init__(self, size: int) -> None:
        # A key's list gets its value once that is made.
        self._cell: Callable[[Hashable], list[Value]] = lru_cache(size)(lambda _: [])
        self._making = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if not (cell := self._cell(key)):
            with self._making:
                if not cell:
                    cell.append(_encoder(thread_device()).submit(make).result())
        return cell[0]
