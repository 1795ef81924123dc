"""Brings audio to a loudness (ITU-R BS.1770) with FFmpeg's filters: one gain, then a limiter."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import chain
from typing import IO, NamedTuple, cast

import av
import av.filter
import numpy as np

from stretto.models.contract import Audio

TOLERANCE = 0.2  # LU
_MOST_PASSES = 6  # the limiter takes back some of each gain
_HEADROOM = 0.5  # dB; peaks rise a little when limited audio goes back to its own rate
_SILENCE = -70.0  # LUFS; the meter hears nothing quieter
_OVERSAMPLING = 4  # so that the limiter sees the peaks between samples
_FRAME_SECONDS = 2


class Level(NamedTuple):
    loudness: float  # LUFS
    true_peak: float  # dBTP


def levelled(
    source: Callable[[], Iterable[Audio]], rate: int, target: Level
) -> tuple[Iterable[Audio], Level]:
    """The audio, and the level that it reaches. `source` is read once for each pass."""
    reached = _measure(source(), rate)
    if reached.loudness <= _SILENCE:
        return source(), reached
    gain, limit = 0.0, target.true_peak - _HEADROOM
    slope = 1.0  # the loudness that a decibel more brings
    for _ in range(_MOST_PASSES):
        step, before = (target.loudness - reached.loudness) / slope, reached
        gain += step
        reached = _measure(_limited(source(), rate, gain, limit), rate)
        if (excess := reached.true_peak - target.true_peak) > 0:
            limit -= excess + _HEADROOM
        elif abs(reached.loudness - target.loudness) <= TOLERANCE:
            break
        if abs(step) > TOLERANCE:
            slope = min(max((reached.loudness - before.loudness) / step, 0.2), 1.0)
    return _limited(source(), rate, gain, limit), reached


def measure_file(file: IO[bytes]) -> Level:
    """Of a mono file whose codec gives floats, as the lossy ones do."""
    file.seek(0)
    with av.open(file, "r") as container:
        chunks = (frame.to_ndarray()[0] for frame in container.decode(audio=0))
        return _measure(cast("Iterator[Audio]", chunks), container.streams.audio[0].rate)


def _measure(chunks: Iterable[Audio], rate: int) -> Level:
    """Silence is added, as the meter needs 0.4 s."""
    padded = chain(chunks, [np.zeros(rate // 2, np.float32)])
    readings: dict[str, str] = {}
    for frame in _filtered(padded, rate, ("ebur128", "metadata=1:peak=true")):
        readings = frame.metadata or readings
    peak = max(float(readings["lavfi.r128.true_peak"]), 1e-6)
    return Level(float(readings["lavfi.r128.I"]), 20 * math.log10(peak))


def _limited(chunks: Iterable[Audio], rate: int, gain: float, limit: float) -> Iterator[Audio]:
    """Both are in decibels. The audio is neither delayed nor lengthened."""
    gc.collect()  # PyAV's graphs are cycles, and each earlier one of these holds 15 MB
    frames = _filtered(
        chunks,
        rate,
        ("volume", f"{gain}dB"),
        ("aresample", str(_OVERSAMPLING * rate)),
        ("alimiter", f"limit={10 ** (limit / 20)}:level=false:latency=true"),
        ("aresample", str(rate)),
        ("aformat", "sample_fmts=flt"),
    )
    return (frame.to_ndarray()[0].astype(np.float32, copy=False) for frame in frames)


def frames(chunks: Iterable[Audio], rate: int) -> Iterator[av.AudioFrame]:
    position, size = 0, _FRAME_SECONDS * rate
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            samples = chunk[None, start : start + size]
            frame = av.AudioFrame.from_ndarray(samples, format="flt", layout="mono")
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), position
            position += frame.samples
            yield frame


def _filtered(
    chunks: Iterable[Audio], rate: int, *filters: tuple[str, str]
) -> Iterator[av.AudioFrame]:
    graph = av.filter.Graph()
    source = graph.add_abuffer(
        sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
    )
    nodes = [graph.add(name, options) for name, options in filters]
    graph.link_nodes(source, *nodes, graph.add("abuffersink")).configure()
    for frame in chain(frames(chunks, rate), [None]):
        graph.push(frame)
        while True:
            try:
                yield cast("av.AudioFrame", graph.pull())
            except (av.BlockingIOError, av.EOFError):
                break
