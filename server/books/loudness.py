"""Brings audio to a loudness (ITU-R BS.1770) with FFmpeg's filters: one gain, then a limiter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import chain
from typing import cast

import av
import av.filter
import numpy as np

from stretto.models.contract import Audio

TOLERANCE = 0.2  # LU
_MOST_PASSES = 4  # the limiter takes back some of each gain
_SILENCE = -70.0  # LUFS; the meter hears nothing quieter
_OVERSAMPLING = 4  # so that the limiter sees the peaks between samples
_FRAME_SECONDS = 2


def gain(
    source: Callable[[], Iterable[Audio]], rate: int, target: float, ceiling: float
) -> tuple[float, float]:
    """The decibels to give `limited`, and the loudness that they reach."""
    reached = measure(source(), rate)
    if reached <= _SILENCE:
        return 0.0, reached
    decibels, slope = 0.0, 1.0  # the slope is the loudness that a decibel more brings
    for _ in range(_MOST_PASSES):
        step = (target - reached) / slope
        decibels, before = decibels + step, reached
        reached = measure(limited(source(), rate, decibels, ceiling), rate)
        if abs(reached - target) <= TOLERANCE:
            break
        slope = min(max((reached - before) / step, 0.25), 1.0) if step else 1.0
    return decibels, reached


def measure(chunks: Iterable[Audio], rate: int) -> float:
    """Integrated loudness, in LUFS. Silence is added, as the meter needs 0.4 s."""
    padded = chain(chunks, [np.zeros(rate // 2, np.float32)])
    loudness = str(_SILENCE)
    for frame in _filtered(padded, rate, ("ebur128", "metadata=1")):
        loudness = frame.metadata.get("lavfi.r128.I", loudness)
    return float(loudness)


def limited(chunks: Iterable[Audio], rate: int, decibels: float, ceiling: float) -> Iterator[Audio]:
    """As long as it was, and no later."""
    frames = _filtered(
        chunks,
        rate,
        ("volume", f"{decibels}dB"),
        ("aresample", str(_OVERSAMPLING * rate)),
        ("alimiter", f"limit={10 ** (ceiling / 20)}:level=false:latency=true"),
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
