"""What a model's work has lately cost, as measured on the device."""

from __future__ import annotations

from dataclasses import dataclass, field

MEMORY = 0.99  # the weight that the past keeps at each measurement


class Rate:
    """Seconds for each unit of something. Large batches count for more, as they do in the load."""

    def __init__(self) -> None:
        self._seconds = self._units = self.each = 0.0

    def record(self, seconds: float, units: float) -> None:
        self._seconds = MEMORY * self._seconds + seconds
        self._units = MEMORY * self._units + units
        self.each = self._seconds / self._units


@dataclass
class Pace:
    prefill: Rate = field(default_factory=Rate)  # for a position
    step: Rate = field(default_factory=Rate)  # for a step, at the recent batch sizes
    vocoder: Rate = field(default_factory=Rate)  # for a second of audio
    speech: Rate = field(default_factory=Rate)  # of audio, for a position of the prompt

    @property
    def costs(self) -> tuple[float, float, float]:
        return self.prefill.each, self.step.each, self.vocoder.each

    @property
    def stream_load(self) -> float:
        """The share of the device that one more real-time stream takes, steps aside."""
        return self.vocoder.each + (self.prefill.each / self.speech.each if self.speech.each else 0)
