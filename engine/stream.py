"""The caller's end of a request."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Self

from stretto.engine.errors import SynthesisError
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import RequestState, Timestamp
from stretto.engine.word_times import Word
from stretto.models.contract import Audio


@dataclass(frozen=True, eq=False)
class Speech:
    """A whole utterance: mono float32 samples in [-1, 1]."""

    samples: Audio
    sample_rate: int
    timestamps: tuple[Timestamp, ...] = ()
    words: tuple[Word, ...] = ()


class AudioStream:
    """Chunks of mono float32 samples, in order. A failure is raised after the audio before it.

    Close it, or use it in a `with` block, to cancel a request that is not read to its end.
    """

    def __init__(self, request: RequestState, scheduler: Scheduler) -> None:
        self.model, self.sample_rate = request.model.name, request.model.spec.sample_rate
        self.timestamps: list[Timestamp] = []  # of the segments that have been read to their end
        self.words: list[Word] = []  # that end in the audio read so far, if the request asks
        self.first_audio_seconds: float | None = None  # from joining the queue
        self._request, self._scheduler = request, scheduler
        self._began, self._samples_read = scheduler.clock(), 0

    @property
    def audio_seconds(self) -> float:
        """How much has been made so far."""
        return self._request.samples / self.sample_rate

    @property
    def segments(self) -> int:
        """How many timestamps there will be for the text that the engine has taken so far."""
        unread = sum(timestamp is not None for _, timestamp in self._request.output)
        return len(self.timestamps) + unread + len(self._request.segments)

    @property
    def queued_seconds(self) -> float | None:
        """How long the request waited for the device, or None if it has not started."""
        return self._request.queued_seconds

    @property
    def events(self) -> Mapping[str, int]:
        """Counts of "stall", and of the guard's findings, such as "loop_retried"."""
        return self._request.events

    async def __aiter__(self) -> AsyncIterator[Audio]:
        request = self._request
        with self:
            while request.output or not request.ended:
                if not request.output:
                    request.output_changed.clear()
                    await request.output_changed.wait()
                    continue
                audio, timestamp = self._scheduler.read(request)
                if self.first_audio_seconds is None:
                    self.first_audio_seconds = self._scheduler.clock() - self._began
                if timestamp:
                    self.timestamps.append(timestamp)
                self._samples_read += len(audio)
                seconds = self._samples_read / self.sample_rate
                while request.words and request.words[0].end <= seconds:
                    self.words.append(request.words.popleft())
                yield audio
        if request.error:
            raise request.error

    def close(self) -> None:
        """Cancel the request unless it has ended. Its rows are free for the next step."""
        if not self._request.ended:
            self._scheduler.abort(self._request, SynthesisError("The stream was closed."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
