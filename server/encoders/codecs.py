"""FFmpeg's codecs, and the two formats that are little more than their packets: AAC and FLAC.

The containers are written here. FFmpeg's muxers buffer, and seek back to finish a header.
"""

from __future__ import annotations

import hashlib
import struct
from abc import ABC, abstractmethod
from functools import cached_property
from typing import cast

import av

from stretto.server.encoders.pcm import Encoder, Pcm

# In the order in which ADTS numbers them.
ADTS_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000)


class Compressed(Encoder, ABC):
    codec_name: str
    sample_format = "s16"
    default_rate = None
    cheap = False

    @abstractmethod
    def _options(self) -> dict[str, int | str]:
        """The codec's settings, under the names that FFmpeg's command line gives them."""

    def _wrap(self, packets: list[bytes], *, last: bool) -> bytes:
        return b"".join(packets)

    @cached_property
    def _codec(self) -> av.AudioCodecContext:
        """Opened by the first chunk, since that is encoded off the event loop."""
        codec = cast("av.AudioCodecContext", av.CodecContext.create(self.codec_name, "w"))
        codec.sample_rate, codec.layout, codec.format = self.rate, "mono", self.sample_format
        codec.thread_count = 1
        codec.options = {name: str(value) for name, value in self._options().items()}
        codec.open()
        return codec

    def _pack(self, pcm: Pcm, *, last: bool) -> bytes:
        packets = []
        if len(pcm):
            frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
            frame.sample_rate = self.rate
            packets += self._codec.encode(frame)
        if last:
            packets += self._codec.encode(None)
        return self._wrap([bytes(packet) for packet in packets if packet.size], last=last)


class Aac(Compressed):
    """AAC-LC in ADTS frames, which cannot tell a decoder to drop the codec's padding."""

    name = "AAC"
    media_type = "audio/aac"
    rates = sorted(ADTS_RATES)
    codec_name = "aac"
    sample_format = "fltp"

    def _options(self) -> dict[str, int | str]:
        return {"b": min(3 * self.rate, 128_000), "aac_coder": "fast"}

    def _wrap(self, packets: list[bytes], *, last: bool) -> bytes:
        # Sync word and no checksum, the LC profile, the rate, one channel, a variable bit rate.
        fixed = 0xFFF1 << 40 | 1 << 38 | ADTS_RATES.index(self.rate) << 34 | 1 << 30 | 0x7FF << 2
        return b"".join((fixed | (7 + len(p)) << 13).to_bytes(7, "big") + p for p in packets)


class Flac(Compressed):
    name = "FLAC"
    media_type = "audio/flac"
    streams_by_default = False
    codec_name = "flac"
    block = 512  # samples; a stream holds back less than one

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        self._md5 = hashlib.md5(usedforsecurity=False)

    def header(self, *, final: bool = False) -> bytes:
        """STREAMINFO, the only metadata. Zero means unknown, for the frame sizes too."""
        samples, md5 = (self.samples, self._md5.digest()) if final else (0, b"")
        shape = self.rate << 44 | (16 - 1) << 36 | samples
        info = struct.pack(">HH6xQ16s", self.block, self.block, shape, md5)
        return b"fLaC" + struct.pack(">BxH", 0x80, len(info)) + info

    def _options(self) -> dict[str, int | str]:
        return {"frame_size": self.block}

    def _pack(self, pcm: Pcm, *, last: bool) -> bytes:
        self._md5.update(pcm.data)
        return super()._pack(pcm, last=last)
