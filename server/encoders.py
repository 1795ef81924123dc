"""Audio formats. One encoder lasts a whole response, so its pieces join into one valid file."""

from __future__ import annotations

import io
import struct

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from stretto.models.contract import Audio
from stretto.models.errors import InputError

UNKNOWN_SIZE = 0xFFFFFFFF
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)


class Encoder:
    """Mono signed 16-bit little-endian samples with no header. The other formats build on it."""

    media_type = "audio/pcm"
    default_rate: int | None = 24_000  # OpenAI's clients assume it
    streams_by_default = True
    cheap = True

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        self.rate = rate or self.default_rate or source_rate
        self.samples = 0  # written so far, at `rate`
        self._resampler = None
        if self.rate != source_rate:
            self._resampler = soxr.ResampleStream(source_rate, self.rate, 1)

    def header(self, *, final: bool = False) -> bytes:
        """The file's first bytes. The `final` ones are as long, and have the true sizes."""
        return b""

    def encode(self, audio: Audio) -> bytes:
        return self._write(audio, last=False)

    def finish(self) -> bytes:
        """Whatever the resampler and the codec have been holding."""
        return self._write(np.zeros(0, dtype=np.float32), last=True)

    def _write(self, audio: Audio, *, last: bool) -> bytes:
        if self._resampler:
            audio = self._resampler.resample_chunk(audio, last=last)
        self.samples += len(audio)
        return self._pack(np.rint(audio * 32767).clip(-32768, 32767).astype("<i2"), last=last)

    def _pack(self, pcm: NDArray[np.int16], *, last: bool) -> bytes:
        return pcm.tobytes()


class Wav(Encoder):
    media_type = "audio/wav"
    default_rate = None
    streams_by_default = False
    unknown_size = UNKNOWN_SIZE

    def header(self, *, final: bool = False) -> bytes:
        size = 2 * self.samples if final else self.unknown_size
        return b"".join([
            struct.pack("<4sI4s", b"RIFF", min(size + 36, UNKNOWN_SIZE), b"WAVE"),
            struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, self.rate, 2 * self.rate, 2, 16),
            struct.pack("<4sI", b"data", min(size, UNKNOWN_SIZE)),
        ])  # fmt: skip


class Mp3(Encoder):
    """Bare frames at a constant bit rate, so a player can tell the length from the size."""

    media_type = "audio/mpeg"
    cheap = False
    default_rate = None

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        if self.rate not in MP3_RATES:
            rates = ", ".join(map(str, MP3_RATES))
            raise InputError(f"MP3 has no rate {self.rate}. Choose from {rates}.", "sample_rate")
        self._codec = av.AudioCodecContext.create("libmp3lame", "w")
        self._codec.sample_rate = self.rate
        self._codec.layout = "mono"
        self._codec.format = "s16p"
        self._codec.bit_rate = 128_000 if self.rate >= 32_000 else 64_000
        self._codec.options = {"reservoir": "0"}  # with it, frames wait for later ones

    def _pack(self, pcm: NDArray[np.int16], *, last: bool) -> bytes:
        packets = []
        if len(pcm):
            frame = av.AudioFrame.from_ndarray(pcm[None], format="s16p", layout="mono")
            frame.sample_rate = self.rate
            packets += self._codec.encode(frame)
        if last:
            packets += self._codec.encode(None)
        return b"".join(map(bytes, packets))


class Aac(Encoder):
    media_type = "audio/aac"
    default_rate = None
    cheap = False

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        self._file = io.BytesIO()
        self._container = av.open(self._file, "w", "adts")
        self._stream = self._container.add_stream("aac", self.rate, layout="mono")

    def _pack(self, pcm: NDArray[np.int16], *, last: bool) -> bytes:
        start = self._file.tell()
        if len(pcm):
            frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
            frame.sample_rate = self.rate
            self._container.mux(self._stream.encode(frame))
        if last:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        return self._file.getvalue()[start:]


class Ogg(Encoder):
    media_type = "audio/ogg"
    default_rate = None
    cheap = False

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        super().__init__(source_rate, rate)
        self._file, self._sent = io.BytesIO(), 0
        self._sound = soundfile.SoundFile(self._file, "w", self.rate, 1, format="OGG")

    def _pack(self, pcm: NDArray[np.int16], *, last: bool) -> bytes:
        self._sound.write(pcm)
        if last:
            self._sound.close()
        data = self._file.getvalue()[self._sent :]
        self._sent += len(data)
        return data


ENCODERS: dict[str, type[Encoder]] = {"mp3": Mp3, "wav": Wav, "pcm": Encoder}
