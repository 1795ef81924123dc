"""Turns the arrival times of audio into what a listener would hear. It reads no clock."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

SAME_INSTANT = 1e-6  # so that rounding in a sum of durations is never a stall


@dataclass(slots=True)
class Listener:
    """Plays one answer in real time, pausing whenever it runs dry. Times count from the request."""

    buffer: float = 0.0  # the wait between the first audio and the start of playback
    first: float | None = None
    last: float = 0.0
    audio: float = 0.0
    playback_ends: float = 0.0
    stalls: int = 0
    stalled: float = 0.0
    outcome: Literal["ok", "refused", "error"] = "ok"
    reason: str = ""

    def hear(self, at: float, seconds: float) -> None:
        """`seconds` of audio arrive."""
        if seconds <= 0:
            return
        if self.first is None:
            self.first, self.playback_ends = at, at + self.buffer
        elif (gap := at - self.playback_ends) > SAME_INSTANT:
            self.stalls += 1
            self.stalled += gap
            self.playback_ends = at
        self.playback_ends += seconds
        self.audio += seconds
        self.last = at

    def fail(self, outcome: Literal["refused", "error"], reason: str) -> None:
        self.outcome = outcome
        self.reason = "".join(c if c.isprintable() else " " for c in reason[:300]).strip()
