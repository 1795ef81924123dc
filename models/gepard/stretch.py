"""Changes the speed of a stream and keeps its pitch, with the `atempo` filter in PyAV."""

from __future__ import annotations

from contextlib import suppress
from fractions import Fraction

import numpy as np

from stretto.models.contract import Audio

SLOWEST_PASS = 0.5  # the filter's limit
BLOCK = 512  # samples; the filter keeps back the whole of the last block that it was given
FLUSH_SECONDS = 0.25  # more than the filter holds back, at any speed


class Stretch:
    """The contract's `Filter`. Its pieces join without a seam, and last `1 / speed` as long."""

    def __init__(self, sample_rate: int, speed: float) -> None:
        from av.filter import Graph

        self.sample_rate, self.speed = sample_rate, speed
        self.taken = self.given = 0  # samples
        self.graph = graph = Graph()
        graph.threads = 1  # or every stream would start a thread for each core
        source = graph.add_abuffer(
            sample_rate=sample_rate, format="flt", layout="mono", time_base=Fraction(1, sample_rate)
        )
        tempos = [speed] if speed >= SLOWEST_PASS else [SLOWEST_PASS, speed / SLOWEST_PASS]
        passes = (graph.add("atempo", str(tempo)) for tempo in tempos)
        graph.link_nodes(source, *passes, graph.add("abuffersink")).configure()

    def __call__(self, audio: Audio, last: bool) -> Audio:
        from av import AudioFrame

        self.taken += len(audio)
        if last:  # Left to itself, the filter ends early or late by a part of its window.
            audio = np.pad(audio, (0, round(FLUSH_SECONDS * self.sample_rate * max(1, self.speed))))
        for start in range(0, len(audio), BLOCK):
            frame = AudioFrame.from_ndarray(audio[None, start : start + BLOCK], "flt", "mono")
            frame.sample_rate = self.sample_rate
            self.graph.push(frame)
        pieces = [audio[:0]]
        with suppress(BlockingIOError):  # it wants more input
            while True:
                pieces.append(np.asarray(self.graph.pull().to_ndarray()[0], np.float32))
        stretched = np.concatenate(pieces)
        if last:
            stretched = stretched[: round(self.taken / self.speed) - self.given]
        self.given += len(stretched)
        return stretched
