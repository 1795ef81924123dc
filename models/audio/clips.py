"""Decodes a clip or a recording, in whatever form a recorder, a phone or a browser saved it."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote_to_bytes

import numpy as np
from numpy.typing import NDArray

from stretto.models.audio import headers
from stretto.models.errors import InputError
from stretto.models.voice import Clip

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

MAX_BYTES = 10 * 2**20
MIN_SECONDS, MAX_SECONDS = 0.5, 60
MIN_RATE, MAX_RATE = 8000, 96000
MAX_CHANNELS = 8
SILENCE = 1e-3  # a peak of -60 dBFS
MAX_PEAK = 100  # float audio may pass full scale, though not by 40 dB
PADDING_SECONDS = 0.2  # how much more than the audio a lossy file's stated length may count
MAX_MP4_PACKETS = 3_000_000  # uncompressed audio counts every sample as one

FORMATS = "wav, mp3, m4a, aac, ogg, flac or webm"
PCM = "u8 s16le s16be s24le s24be s32le s32be f32le f32be f64le f64be alaw mulaw"
CODECS = "mp3float mp3 aac alac flac vorbis libvorbis opus libopus adpcm_ima_wav adpcm_ms"
# FFmpeg picks a demuxer by content, and some (playlists, concat) open the files and URLs that the
# content names. Listing the codecs keeps it from decoding cover art and video while it probes.
RESTRICTIONS = {
    "format_whitelist": "wav,mp3,mov,aac,ogg,flac,matroska",
    "protocol_whitelist": "none",
    "codec_whitelist": ",".join([*CODECS.split(), *(f"pcm_{kind}" for kind in PCM.split())]),
}
SIGNATURE = re.compile(rb"RIFF....WAVE|ID3|....ftyp|OggS|fLaC|\x1a\x45\xdf\xa3", re.DOTALL)

TRUNCATED = "is truncated: the file ends before its audio does"
DAMAGED = "is damaged: part of its audio cannot be decoded"


class Limits(NamedTuple):
    most_bytes: int
    least_seconds: float
    most_seconds: int

    @property
    def too_large(self) -> str:
        return f"is too large: the limit is {self.most_bytes // 2**20} MiB"

    @property
    def too_long(self) -> str:
        return f"is too long: the limit is {self.most_seconds:,} seconds"


CLIP = Limits(MAX_BYTES, MIN_SECONDS, MAX_SECONDS)
RECORDING = Limits(25 * 2**20, 0.1, 3600)


class ClipLengthError(InputError):
    """The clip is shorter or longer than any that is decoded."""

    def __init__(self, message: str, param: str, *, is_short: bool) -> None:
        super().__init__(message, param)
        self.is_short = is_short


class _UnusableError(Exception):
    """Its message completes the sentence "The clip ..."."""


class _TooShortError(_UnusableError):
    pass


class _TooLongError(_UnusableError):
    pass


def decode_clip(data: bytes, param: str = "ref_audio") -> Clip:
    """The mean of a file's channels, at the file's own rate."""
    if not isinstance(data, bytes | bytearray):
        raise TypeError("decode_clip takes an audio file's bytes, as from Path.read_bytes().")
    try:
        clip = _decode(data, CLIP)
        if np.ptp(clip.samples) / 2 < SILENCE:  # A constant offset is silence too.
            raise _UnusableError("is silent")
    except (_TooShortError, _TooLongError) as problem:
        is_short = isinstance(problem, _TooShortError)
        raise ClipLengthError(f"The clip {problem}.", param, is_short=is_short) from None
    except _UnusableError as problem:
        raise InputError(f"The clip {problem}.", param) from None
    return clip


def decode_recording(data: bytes, rate: int, checkpoint: Callable[[], None]) -> Clip:
    """A file to transcribe, resampled as it is read. `checkpoint` may raise, to end that early."""
    try:
        return _decode(data, RECORDING, rate, checkpoint)
    except _UnusableError as problem:
        raise InputError(f"The recording {problem}.", "file") from None


def clip_from_data_uri(uri: str, param: str = "ref_audio") -> Clip:
    """Decode `data:[TYPE][;base64],DATA`. The type is ignored, as an extension would be."""
    header, comma, payload = uri.strip().partition(",")
    if not comma or not header.lower().startswith("data:"):
        raise InputError(
            f"{param} must be a data: URI, such as data:audio/wav;base64,UklGR..., "
            "never a URL or a path.",
            param,
        )
    try:
        data = unquote_to_bytes(payload)
        if header.lower().endswith(";base64"):
            # Encoders differ: some wrap lines, drop the padding or use the URL-safe alphabet.
            digits = b"".join(data.split()).rstrip(b"=")
            data = base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        raise InputError(f"The data in {param} is not valid base64.", param) from None
    return decode_clip(data, param)


def _decode(
    data: bytes, limits: Limits, rate: int = 0, checkpoint: Callable[[], None] = lambda: None
) -> Clip:
    import av

    if not data:
        raise _UnusableError("is an empty file")
    if len(data) > limits.most_bytes:
        raise _UnusableError(limits.too_large)
    if headers.wav_is_cut(data) or headers.ogg_is_cut(data):
        raise _UnusableError(TRUNCATED)
    if headers.mp4_lists_more_than(MAX_MP4_PACKETS, data):
        raise _UnusableError(f"{limits.too_long}, and in an mp4 {MAX_MP4_PACKETS:,} packets")
    try:
        file = av.open(io.BytesIO(data), "r", options=RESTRICTIONS, metadata_errors="ignore")
    except (av.FFmpegError, ValueError, OSError):
        if SIGNATURE.match(data):
            raise _UnusableError("is damaged or truncated: its header cannot be read") from None
        raise _UnusableError(f"is not audio in a supported format: {FORMATS}") from None
    with file:
        stream = _audio_stream(file)
        try:
            clip, seconds = _join(_frames(file, stream, checkpoint), limits, rate)
        except (av.FFmpegError, ValueError, OSError):
            raise _UnusableError(DAMAGED) from None
        stated = headers.stated_seconds(file, stream, data)
        if seconds < stated - (1e-6 if file.format.name == "flac" else PADDING_SECONDS):
            raise _UnusableError(
                f"is truncated or damaged: only {seconds:.2f} of its {stated:.2f} seconds "
                "can be decoded"
            )
    _check_samples(clip, limits)
    return clip


def _audio_stream(file: InputContainer) -> AudioStream:
    if not file.streams.audio:
        raise _UnusableError("has no audio track")
    stream = file.streams.audio[0]
    decoder = stream.codec_context
    if decoder is None or decoder.name not in RESTRICTIONS["codec_whitelist"].split(","):
        raise _UnusableError("uses a codec that is not supported: save it as PCM wav, flac or mp3")
    if decoder.name == "flac":  # Its frames have checksums, which FFmpeg ignores unless asked.
        decoder.options = {"err_detect": "crccheck+explode"}
    return stream


def _frames(
    file: InputContainer, stream: AudioStream, checkpoint: Callable[[], None]
) -> Iterator[AudioFrame]:
    """Only the last packet may fail to decode, because that is where taggers append things."""
    import av

    failed = False
    for packet in file.demux(stream):
        checkpoint()
        if failed and packet.size:
            raise _UnusableError(DAMAGED)
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            failed = True


def _join(frames: Iterator[AudioFrame], limits: Limits, new_rate: int) -> tuple[Clip, float]:
    """The audio, at `new_rate` unless that is 0, and its exact length before resampling.

    Checks the length frame by frame: a few kilobytes can decode to hours.
    """
    import soxr

    joined, length, rate, resampler = bytearray(), 0, 0, None
    for frame in frames:
        if rate and frame.sample_rate != rate:
            raise _UnusableError("is damaged: its sample rate changes partway")
        rate = frame.sample_rate
        if not MIN_RATE <= rate <= MAX_RATE:
            raise _UnusableError(f"has a sample rate of {rate} Hz: use {MIN_RATE} to {MAX_RATE}")
        length += frame.samples
        if length > limits.most_seconds * rate:
            raise _TooLongError(limits.too_long)
        samples = _mono(frame)
        if new_rate not in (0, rate):
            resampler = resampler or soxr.ResampleStream(rate, new_rate, 1)
            samples = resampler.resample_chunk(samples)
        joined += samples.data
    if not length:
        raise _UnusableError("is empty or truncated: it has a header and no audio")
    if resampler:
        joined += resampler.resample_chunk(np.zeros(0, np.float32), last=True).data
    return Clip(np.frombuffer(joined, np.float32), new_rate or rate), length / rate


def _mono(frame: AudioFrame) -> NDArray[np.float32]:
    channels = frame.layout.nb_channels
    if channels > MAX_CHANNELS:
        raise _UnusableError(f"has {channels} channels: the limit is {MAX_CHANNELS}")
    raw = frame.to_ndarray()
    if not frame.format.is_planar:
        raw = raw.reshape(-1, channels).T
    with np.errstate(invalid="ignore", over="ignore"):  # Such samples are refused afterwards.
        samples = raw.mean(axis=0, dtype=np.float64)
        if raw.dtype.kind != "f":  # 24-bit samples arrive in the high bits of 32.
            samples /= 2 ** (8 * raw.itemsize - 1)
        if raw.dtype.kind == "u":
            samples -= 1
        return samples.astype(np.float32)


def _check_samples(clip: Clip, limits: Limits) -> None:
    if clip.seconds < (least := limits.least_seconds):
        milliseconds = int(clip.seconds * 1000)
        raise _TooShortError(f"is too short: {milliseconds} ms, under {least} seconds")
    peak = np.maximum(clip.samples.max(), -clip.samples.min())
    if not np.isfinite(peak):
        raise _UnusableError("has samples that are not finite (NaN or infinity)")
    if peak > MAX_PEAK:
        raise _UnusableError("has float samples far out of range: scale them to between -1 and 1")
