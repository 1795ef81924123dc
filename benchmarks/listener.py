"""Times a stream as someone would hear it who plays each byte as soon as it comes."""

import time
from collections.abc import AsyncIterable
from typing import NamedTuple


class Heard(NamedTuple):
    first: float  # seconds to the first audio
    total: float  # to the last
    audio: float
    stalled: float


async def listen(began: float, durations: AsyncIterable[float]) -> Heard:
    first, audio, stalled = None, 0.0, 0.0
    async for seconds in durations:
        now = time.perf_counter() - began
        first = now if first is None else first
        stalled = max(stalled, now - first - audio)
        audio += seconds
    return Heard(first, now, audio, stalled)


def summary(streams: list[Heard]) -> str:
    firsts = sorted(1000 * stream.first for stream in streams)
    speed = sum(stream.audio for stream in streams) / max(stream.total for stream in streams)
    return (
        f"{len(streams):3} streams: first audio {firsts[len(firsts) // 2]:.0f} ms median, "
        f"{firsts[-1]:.0f} ms worst; {sum(stream.stalled > 0 for stream in streams)} stalled; "
        f"{speed:.1f} s of audio a second"
    )
