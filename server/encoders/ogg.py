"""The two formats that come in Ogg pages: Opus and Vorbis."""

from __future__ import annotations

import struct
import zlib
from functools import cached_property

import soundfile

from stretto.server.encoders.codecs import Compressed
from stretto.server.encoders.pcm import Encoder, Pcm

FIRST_PAGE, LAST_PAGE = 2, 4
SERIAL = 0x53747274  # any number; a fixed one keeps seeded files identical
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

# Opus counts time at 48 kHz, whatever the rate of its input.
OPUS_CLOCK = 48_000
PRE_SKIP = 312  # libopus looks 6.5 ms ahead
PACKET_TICKS = 960  # 20 ms
PAGE_PACKETS = 40  # a page has 255 lacing values, and a packet takes 6 at most


class Opus(Compressed):
    """Every chunk ends a page, so no packet waits for later ones."""

    name = "Opus"
    media_type = "audio/opus"
    rates = (8000, 12000, 16000, 24000, 48000)
    codec_name = "libopus"

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        self._pages = 2  # the header's
        self._granule = 0

    def header(self, *, final: bool = False) -> bytes:
        head = struct.pack("<8sBBHIhB", b"OpusHead", 1, 1, PRE_SKIP, self.rate, 0, 0)
        tags = struct.pack("<8sI7sI", b"OpusTags", 7, b"Stretto", 0)
        return _page([head], 0, 0, FIRST_PAGE) + _page([tags], 1, 0, 0)

    def _options(self) -> dict[str, int | str]:
        return {"b": min(2 * self.rate, 64_000), "frame_duration": 20}

    def _wrap(self, packets: list[bytes], *, last: bool) -> bytes:
        pages = []
        for start in range(0, len(packets), PAGE_PACKETS):
            batch = packets[start : start + PAGE_PACKETS]
            self._granule += PACKET_TICKS * len(batch)
            flags = 0
            if last and start + PAGE_PACKETS >= len(packets):
                # The last page's position tells the decoder how much padding to drop.
                self._granule, flags = PRE_SKIP + self.samples * OPUS_CLOCK // self.rate, LAST_PAGE
            pages.append(_page(batch, self._pages, self._granule, flags))
            self._pages += 1
        return b"".join(pages)


def _page(packets: list[bytes], number: int, granule: int, flags: int) -> bytes:
    lacing = b"".join(b"\xff" * (len(p) // 255) + bytes([len(p) % 255]) for p in packets)
    head = struct.pack("<4sxBqII", b"OggS", flags, granule, SERIAL, number)
    body = b"".join([bytes([len(lacing)]), lacing, *packets])
    # Ogg's checksum is zlib's with every bit in the opposite order, and without its inversions.
    crc = zlib.crc32((head + bytes(4) + body).translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return head + crc.to_bytes(4, "big").translate(REVERSED_BITS) + body


class Ogg(Encoder):
    """Vorbis, from libsndfile, since PyAV's wheels have no libvorbis.

    libsndfile ends a page only when it holds 4 kB, so a high quality also means a short delay.
    """

    name = "Vorbis"
    media_type = "audio/ogg"
    default_rate = None
    cheap = False
    block = 2**14  # libvorbis copies a write to the stack, which a long one would overflow

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        self._pipe = _Pipe()

    @cached_property
    def _file(self) -> soundfile.SoundFile:
        return soundfile.SoundFile(
            self._pipe, "w", self.rate, 1, "VORBIS", format="OGG", compression_level=0
        )

    def _pack(self, pcm: Pcm, *, last: bool) -> bytes:
        for start in range(0, len(pcm), self.block):
            self._file.write(pcm[start : start + self.block])
        if last:
            self._file.close()
        return self._pipe.drain()


class _Pipe:
    """As much of a file as libsndfile needs to write Ogg. It keeps only what has not been sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def write(self, data: bytes) -> int:
        self._pieces.append(bytes(data))
        self._size += len(data)
        return len(data)

    def tell(self) -> int:
        return self._size

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._size

    def drain(self) -> bytes:
        data, self._pieces = b"".join(self._pieces), []
        return data
