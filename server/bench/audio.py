"""Counts the seconds of audio in a body as its pieces arrive, leaving out any WAV header."""

from __future__ import annotations

import struct

MOST_HEADER_BYTES = 2**16
UNKNOWN_SIZE = 0x7FFF0000  # streaming writers put 0 or some value near 2**31 or 2**32
UNCOMPRESSED = (1, 3, 6, 7, 0xFFFE)  # integer, float, A-law, mu-law, extensible


class BadAudioError(ValueError):
    """A successful status came with something other than the audio asked for."""


class PcmMeter:
    """Mono, 16 bits."""

    def __init__(self, rate: int) -> None:
        self.rate = rate

    def seconds(self, data: bytes) -> float:
        return len(data) / (2 * self.rate)

    def finish(self) -> None:
        """Bare samples can end anywhere."""


class WavMeter:
    """Only in a `whole` body is the header's size believed: a stream's is a placeholder."""

    def __init__(self, *, whole: bool) -> None:
        self.rate = 0
        self._whole = whole
        self._header: bytes | None = b""
        self._frame_bytes = 0
        self._left: int | None = None

    def seconds(self, data: bytes) -> float:
        if self._header is not None:
            self._header += data
            if (start := self._samples_start(self._header)) is None:
                return 0.0
            data, self._header = self._header[start:], None
        size = len(data)
        if self._left is not None:  # tags may follow the samples
            size = min(size, self._left)
            self._left -= size
        return size / (self._frame_bytes * self.rate)

    def finish(self) -> None:
        if self._left:
            raise BadAudioError("The WAV file is shorter than its header says.")

    def _samples_start(self, header: bytes) -> int | None:
        if len(header) >= 12 and (header[:4], header[8:12]) != (b"RIFF", b"WAVE"):
            raise BadAudioError("The answer is not WAV. If it is bare PCM, pass --format pcm.")
        at = 12
        while at + 8 <= len(header):
            name, size = struct.unpack_from("<4sI", header, at)
            at += 8
            if name == b"data":
                if not self.rate * self._frame_bytes:
                    raise BadAudioError("The WAV header gives no sample rate or sample size.")
                self._left = size if self._whole and 0 < size < UNKNOWN_SIZE else None
                return at
            if name == b"fmt " and at + 14 <= len(header):
                coding, _, self.rate, _, self._frame_bytes = struct.unpack_from(
                    "<HHIIH", header, at
                )
                if coding not in UNCOMPRESSED:
                    raise BadAudioError("The WAV file holds compressed audio.")
            at += size + size % 2
            if at > MOST_HEADER_BYTES:
                raise BadAudioError(f"The WAV header is over {MOST_HEADER_BYTES} bytes long.")
        return None
