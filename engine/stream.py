"""The caller's end of a request."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Self

from stretto.engine.errors import SynthesisError
from stretto.engine.jobs import Job
from stretto.engine.scheduler import Scheduler
from stretto.models.contract import Audio


@dataclass(frozen=True, eq=False)
class Speech:
    """A whole utterance: mono float32 samples in [-1, 1]."""

    samples: Audio
    sample_rate: int


class AudioStream:
    """Chunks of mono float32 samples, in order. A failure is raised after the audio before it.

    Close it, or use it in a `with` block, to cancel a request that is not read to its end.
    """

    def __init__(self, job: Job, scheduler: Scheduler, wake: Callable[[], None]) -> None:
        self.sample_rate = job.lane.spec.sample_rate
        self._job, self._scheduler, self._wake = job, scheduler, wake

    async def __aiter__(self) -> AsyncIterator[Audio]:
        job = self._job
        with self:
            while job.unread or not job.ended:
                if job.unread:
                    if job.held_back:
                        self._wake()
                    yield job.read(self._scheduler.clock())
                else:
                    job.has_news.clear()
                    await job.has_news.wait()
        if job.error:
            raise job.error

    def close(self) -> None:
        """Cancel the request unless it has ended. Its rows are free for the next step."""
        if not self._job.ended:
            self._scheduler.end(self._job, SynthesisError("The stream was closed."))
            self._wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
