"""The encoder that every format builds on, and the formats that need no codec."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stretto.models.contract import Audio
from stretto.models.errors import InputError
from stretto.server.encoders.resampler import Resampler

Pcm = NDArray[np.int16]

UNKNOWN_SIZE = 0xFFFFFFFF


class Encoder:
    """Mono signed 16-bit little-endian samples with no header."""

    name = "PCM"
    media_type = "audio/pcm"
    rates: Sequence[int] = range(8_000, 96_001)  # ascending
    default_rate: int | None = 24_000  # OpenAI's clients assume it; None is the model's
    streams_by_default = True
    wav_format, sample_bytes = 1, 2  # as a WAV header gives them
    cheap = True  # a short chunk takes microseconds, less than a hop to a thread

    def __init__(self, source_rate: int, rate: int | None = None) -> None:
        if rate is None:
            rate = self.default_rate or source_rate
            if rate not in self.rates:  # the next one up loses nothing
                rate = next((r for r in self.rates if r > rate), self.rates[-1])
        elif rate not in self.rates:
            if isinstance(self.rates, range):
                valid = f"{self.rates[0]} to {self.rates[-1]}"
            else:
                valid = ", ".join(map(str, self.rates))
            raise InputError(f"{self.name} has no rate {rate}. Choose from {valid}.", "sample_rate")
        self.rate = rate
        self.samples = 0  # written so far, at `rate`
        self._resampler = Resampler(source_rate, rate) if rate != source_rate else None

    def header(self, *, final: bool = False) -> bytes:
        """The file's first bytes. The `final` ones are as long, and have the true sizes."""
        return b""

    def encode(self, audio: Audio) -> bytes:
        return self._write(self._resampler.push(audio) if self._resampler else audio, last=False)

    def finish(self) -> bytes:
        """Whatever the resampler and the codec have been holding."""
        rest = self._resampler.finish() if self._resampler else np.zeros(0, np.float32)
        return self._write(rest, last=True)

    def _write(self, audio: Audio, *, last: bool) -> bytes:
        self.samples += len(audio)
        scaled = audio * 32767
        scaled.clip(-32768, 32767, out=scaled)
        return self._pack(np.rint(scaled, out=scaled).astype("<i2"), last=last)

    def _pack(self, pcm: Pcm, *, last: bool) -> bytes:
        return pcm.tobytes()


class Float(Encoder):
    """Little-endian float32 samples with no header."""

    media_type = "application/octet-stream"
    wav_format, sample_bytes = 3, 4

    def _write(self, audio: Audio, *, last: bool) -> bytes:
        self.samples += len(audio)
        return audio.clip(-1, 1).astype("<f4").tobytes()


class Wav(Encoder):
    name = "WAV"
    media_type = "audio/wav"
    default_rate = None
    streams_by_default = False

    @staticmethod
    def of(samples: type[Encoder]) -> type[Encoder]:
        """A WAV file of another headerless format's samples."""
        return Wav if samples is Encoder else type(f"Wav{samples.__name__}", (Wav, samples), {})

    def header(self, *, final: bool = False) -> bytes:
        width = self.sample_bytes
        size = width * self.samples if final else UNKNOWN_SIZE
        shape = self.wav_format, 1, self.rate, width * self.rate, width, 8 * width
        return b"".join([
            struct.pack("<4sI4s", b"RIFF", min(size + 36, UNKNOWN_SIZE), b"WAVE"),
            struct.pack("<4sIHHIIHH", b"fmt ", 16, *shape),
            struct.pack("<4sI", b"data", min(size, UNKNOWN_SIZE)),
        ])  # fmt: skip


def _g711_tables() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Every sample's mu-law and A-law byte: a sign, a 3-bit exponent and a 4-bit mantissa."""
    samples = np.arange(2**16).astype(np.int16).astype(np.int32)  # in the order of their bits
    sign = (samples >= 0) << 7
    magnitude = np.where(samples < 0, ~samples, samples)

    biased = np.minimum(magnitude + 132, 32767)
    exponent = np.frexp(biased)[1] - 8
    mulaw = (sign | exponent << 4 | biased >> (exponent + 3) & 15) ^ 0x7F

    exponent = np.maximum(np.frexp(magnitude)[1] - 8, 0)
    alaw = (sign | exponent << 4 | magnitude >> (np.maximum(exponent, 1) + 3) & 15) ^ 0x55
    return mulaw.astype(np.uint8), alaw.astype(np.uint8)


MULAW, ALAW = _g711_tables()


class Mulaw(Encoder):
    """G.711 with no header, as telephone networks carry it."""

    name = "G.711"
    media_type = "audio/pcmu"
    default_rate = 8_000
    wav_format, sample_bytes = 7, 1
    _table = MULAW

    def _pack(self, pcm: Pcm, *, last: bool) -> bytes:
        return self._table.take(pcm.view("<u2")).tobytes()


class Alaw(Mulaw):
    media_type = "audio/pcma"
    wav_format = 6
    _table = ALAW
