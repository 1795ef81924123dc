"""What a model's work has lately cost, as measured on the device."""

from __future__ import annotations

from dataclasses import dataclass, field

DECAY = 0.99  # the weight that the past keeps at each measurement
OUTLIER = 4.0  # a measurement counts for at most this many times what was usual


class Rate:
    """Seconds for each unit of something. Large batches count for more, as they do in the load.

    One-off costs, such as a compilation or a paused process, stay out: the first measurement lasts
    only until the second, and a later outlier is clipped. A lasting change still gets through.
    """

    def __init__(self) -> None:
        self.each = self._seconds = self._units = self._weight = 0.0
        self._count = 0

    def record(self, seconds: float, units: float) -> None:
        if not units:
            return
        if self._count:
            seconds = min(seconds, OUTLIER * max(self.each * units, self._seconds / self._weight))
        kept = DECAY if self._count > 1 else 0
        self._seconds, self._units = kept * self._seconds + seconds, kept * self._units + units
        self._weight, self._count = kept * self._weight + 1, self._count + 1
        self.each = self._seconds / self._units


@dataclass
class CostModel:
    prefill: Rate = field(default_factory=Rate)  # for a position
    step: Rate = field(default_factory=Rate)  # for a step, at the recent batch sizes
    vocoder: Rate = field(default_factory=Rate)  # for a second of `Cadence.work`
    speech: Rate = field(default_factory=Rate)  # seconds of audio, for a position of the prompt
    overlap: Rate = field(default_factory=Rate)  # `Cadence.prompt_tokens`, for a token of a chunk

    def stream_load(self, effort: float) -> float:
        """The share of the device that one more real-time stream takes, steps aside."""
        prefill = self.prefill.each / self.speech.each if self.speech.each else 0
        return effort * (1 + self.overlap.each) * self.vocoder.each + prefill
