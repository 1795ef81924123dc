"""The caller's end of a request."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Self

from stretto.engine.errors import SynthesisError
from stretto.engine.scheduling.jobs import Job, Timestamp
from stretto.engine.scheduling.ledger import Ledger
from stretto.models.contract import Audio


@dataclass(frozen=True, eq=False)
class Speech:
    """A whole utterance: mono float32 samples in [-1, 1]."""

    samples: Audio
    sample_rate: int
    timestamps: tuple[Timestamp, ...] = ()


class AudioStream:
    """Chunks of mono float32 samples, in order. A failure is raised after the audio before it.

    Close it, or use it in a `with` block, to cancel a request that is not read to its end.
    """

    def __init__(self, job: Job, ledger: Ledger, wake: Callable[[], None]) -> None:
        self.model, self.sample_rate = job.lane.name, job.lane.spec.sample_rate
        self.timestamps: list[Timestamp] = []  # of the segments that have been read to their end
        self.first_audio_seconds: float | None = None  # from joining the queue
        self._job, self._ledger, self._wake = job, ledger, wake
        self._began = ledger.clock()

    @property
    def audio_seconds(self) -> float:
        """How much has been made so far."""
        return self._job.made_samples / self.sample_rate

    @property
    def queued_seconds(self) -> float | None:
        """How long the request waited for the device, or None if it has not started."""
        return self._job.queued_seconds

    @property
    def events(self) -> Mapping[str, int]:
        """Counts of "stall", and of the guard's findings, such as "loop_retried"."""
        return self._job.events

    async def __aiter__(self) -> AsyncIterator[Audio]:
        job = self._job
        with self:
            while job.unread or not job.ended:
                if not job.unread:
                    job.has_news.clear()
                    await job.has_news.wait()
                    continue
                if job.held_back:
                    self._wake()
                audio, timestamp = self._ledger.read(job)
                if self.first_audio_seconds is None:
                    self.first_audio_seconds = self._ledger.clock() - self._began
                if timestamp:
                    self.timestamps.append(timestamp)
                yield audio
        if job.error:
            raise job.error

    def close(self) -> None:
        """Cancel the request unless it has ended. Its rows are free for the next step."""
        if not self._job.ended:
            self._ledger.end(self._job, SynthesisError("The stream was closed."))
            self._wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
