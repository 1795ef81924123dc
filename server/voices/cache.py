"""Decoded clips, kept under a hash of the file's bytes."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict

from stretto.models.clips import decode_clip
from stretto.models.voice import Clip


class ClipCache:
    """Drops the least recently used clips once their samples pass `max_bytes`.

    Callers read the file every time. That costs far less than decoding it, and a size and a
    timestamp cannot tell that a file was replaced.
    """

    def __init__(self, max_bytes: int = 128 * 2**20) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._clips: OrderedDict[bytes, Clip] = OrderedDict()
        self._lock = threading.Lock()

    def decode(self, data: bytes, param: str) -> Clip:
        key = hashlib.sha256(data).digest()
        with self._lock:
            if key in self._clips:
                self._clips.move_to_end(key)
                return self._clips[key]
        clip = decode_clip(data, param)  # outside the lock, so that no other voice waits for it
        with self._lock:
            if key not in self._clips:
                self._clips[key] = clip
                self._bytes += clip.samples.nbytes
            while self._bytes > self._max_bytes:
                self._bytes -= self._clips.popitem(last=False)[1].samples.nbytes
        return clip
