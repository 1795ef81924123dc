"""How many requests are sent, and when."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

from stretto.models.errors import InputError

MOST_STREAMS = 20_000
MOST_RATE = 5_000
MOST_REQUESTS = 10_000_000
MOST_SECONDS = 86_400


@dataclass(frozen=True)
class Load:
    """Either `streams` listeners, or Poisson arrivals at `rate` a second."""

    streams: int | None = None
    rate: float | None = None
    duration: float = 10.0  # of sending, after the ramp
    requests: int | None = None  # a count to send, instead of `duration`
    ramp: float = 0.0  # the listeners' first requests are spread evenly over this time
    limit: float = 1.0  # first audio is on time within this
    buffer: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.streams is None) == (self.rate is None):
            raise InputError("Give either streams or a rate.", "streams")
        ranges = {
            "streams": (1, MOST_STREAMS),
            "rate": (0.001, MOST_RATE),
            "requests": (self.streams or 1, MOST_REQUESTS),
            "duration": (0.001, MOST_SECONDS),
            "limit": (0.001, MOST_SECONDS),
            "ramp": (0, MOST_SECONDS),
            "buffer": (0, MOST_SECONDS),
        }
        for name, (least, most) in ranges.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{value} is not between {least} and {most}.", name)

    @property
    def level(self) -> float:
        return self.streams or self.rate or 0

    @property
    def sending_ends(self) -> float:
        if self.requests is not None:
            return math.inf
        return self.duration + (self.ramp if self.streams else 0)

    def arrivals(self) -> Iterator[float]:
        """When each listener first asks. The first does so at once, so no run is empty."""
        if self.streams is not None:
            return (self.ramp * n / self.streams for n in range(self.streams))
        gaps = map(random.Random(self.seed).expovariate, itertools.repeat(self.level))
        times = itertools.islice(itertools.accumulate(gaps, initial=0.0), self.requests)
        return itertools.takewhile(lambda at: at < self.sending_ends, times)

    def turns(self, listener: int) -> int:
        """The most requests that this listener sends."""
        if self.streams is None:
            return 1
        return len(range(listener, self.requests or MOST_REQUESTS, self.streams))
