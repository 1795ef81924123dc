"""What a model's work has lately cost, as measured on the device."""

from __future__ import annotations

from dataclasses import dataclass, field

MEMORY = 0.95  # the weight that the past keeps at each measurement


class Cost:
    """Seconds for each unit of some work. Large batches count for more, as they do in the load."""

    def __init__(self) -> None:
        self._seconds = self._units = self.each = 0.0

    def record(self, seconds: float, units: float) -> None:
        self._seconds = MEMORY * self._seconds + seconds
        self._units = MEMORY * self._units + units
        self.each = self._seconds / self._units


@dataclass
class Pace:
    prefill: Cost = field(default_factory=Cost)  # for a position
    step: Cost = field(default_factory=Cost)  # for a step, at the recent batch sizes
    vocoder: Cost = field(default_factory=Cost)  # for a second of audio
