"""MP3 at a constant bit rate, with the tag from which a decoder gets a file's exact length."""

from __future__ import annotations

import struct
from functools import cache

from stretto.server.encoders.codecs import Compressed

# Each rate's MPEG version, and its number within that version, as a frame header codes them.
RATE_CODES = {
    8000: (0, 2), 11025: (0, 0), 12000: (0, 1),
    16000: (2, 2), 22050: (2, 0), 24000: (2, 1),
    32000: (3, 2), 44100: (3, 0), 48000: (3, 1),
}  # fmt: skip
LAME_DELAY = 576  # samples of silence that the encoder puts first


class Mp3(Compressed):
    name = "MP3"
    media_type = "audio/mpeg"
    rates = tuple(RATE_CODES)
    codec_name = "libmp3lame"
    sample_format = "s16p"
    bit_rate: int | None = None  # LAME takes the nearest that the sample rate allows

    @staticmethod
    @cache
    def at(bit_rate: int) -> type[Mp3]:
        return type(f"Mp3At{bit_rate}", (Mp3,), {"bit_rate": bit_rate})

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        self._mpeg1 = self.rate >= 32_000
        self._kbps, self._frame_samples = (128, 1152) if self._mpeg1 else (64, 576)
        self._frame_bytes = self._frame_samples * self._kbps * 125 // self.rate
        self._frames = self._bytes = 0

    def header(self, *, final: bool = False) -> bytes:
        """An empty ID3 tag keeps the Info frame's place: a stream has no counts to put in one."""
        if final:
            return self._info_frame().ljust(self._frame_bytes, b"\0")
        padding = self._frame_bytes - 10
        return b"ID3\3" + bytes(4) + bytes(divmod(padding, 128)) + bytes(padding)

    def _options(self) -> dict[str, int | str]:
        """With a reservoir, frames would wait for later ones."""
        return {"b": self.bit_rate or 1000 * self._kbps, "reservoir": 0}

    def _wrap(self, packets: list[bytes], *, last: bool) -> bytes:
        data = b"".join(packets)
        self._frames += len(packets)
        self._bytes += len(data)
        return data

    def _info_frame(self) -> bytes:
        """A frame with no audio, holding Xing's counts and seek table and LAME's padding."""
        version, rate_code = RATE_CODES[self.rate]
        kbps_code, side_info = (9, 17) if self._mpeg1 else (8, 9)
        size = min(self._frame_bytes + self._bytes, 2**32 - 1)
        padding = max(self._frames * self._frame_samples - LAME_DELAY - self.samples, 0)
        kbps = self.bit_rate // 1000 if self.bit_rate else self._kbps
        seek_table = bytes(256 * percent // 100 for percent in range(100))
        gaps = (LAME_DELAY << 12 | padding).to_bytes(3, "big")
        frame = b"".join([
            bytes([0xFF, 0xE3 | version << 3, kbps_code << 4 | rate_code << 2, 0xC0]),
            bytes(side_info),
            struct.pack(">4sIII100s4x", b"Info", 0b1111, self._frames, size, seek_table),
            struct.pack(">9sB10xB3s4xI2x", b"LAME3.100", 1, kbps, gaps, size),
        ])  # fmt: skip
        return frame + _crc16(frame).to_bytes(2, "big")


def _crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return crc
