"""Who is waiting for a seat, and in what order they get one."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from stretto.engine.scheduling.deadlines import COMFORT_SECONDS, Outlook
from stretto.engine.scheduling.jobs import Job, Lane, Segment

Jobs = dict[Job, None]  # an ordered set


class Claims:
    def __init__(self) -> None:
        self.new_streams: Jobs = {}
        self.new_background: Jobs = {}
        # Running jobs that want a seat: for their first segment, or else for a later one.
        self._due: Jobs = {}
        self._ahead: Jobs = {}
        self._parked: Jobs = {}  # their first segment has a seat, and another part to read
        self._lanes = Counter[Lane]()  # their jobs, started or not

    @property
    def waiting(self) -> int:
        return len(self.new_streams) + len(self.new_background)

    def add(self, job: Job) -> None:
        (self.new_streams if job.streamed else self.new_background)[job] = None
        self._lanes[job.lane] += 1

    def update(self, job: Job) -> None:
        """File a running job afresh."""
        wanted = None
        if job.segments and job.segments[0].parked and job.segments[0].part:
            wanted = self._parked
        elif job.segments and not job.segments[-1].seated and not job.held_back:
            wanted = self._ahead if job.segments[0].seated else self._due
        if wanted is not None:
            wanted[job] = None
        self._withdraw(job, keep=wanted)

    def remove(self, job: Job) -> None:
        self._withdraw(job)
        self._lanes[job.lane] -= 1
        if not self._lanes[job.lane]:
            del self._lanes[job.lane]

    def strongest_first(self, outlook: Outlook) -> Iterator[Segment]:
        """Listeners, starved background work, new streams, and then the rest of the background."""
        yield from (job.segments[0] for job in self._parked if job.streamed)
        if any(lane.has_seat(background=False) for lane in self._lanes):
            yield from self._unseated(outlook)
        if self._parked:  # Part after part would otherwise use up all of the listeners' slack.
            pressing = outlook.starting | (outlook.slack < COMFORT_SECONDS)
            if outlook.starved or not outlook.line.seated[pressing].any():
                yield from (job.segments[0] for job in self._parked if not job.streamed)

    def _unseated(self, outlook: Outlook) -> Iterator[Segment]:
        streams = (job for job in self._due if job.streamed)
        for job in sorted(streams, key=lambda job: job.dry_at or outlook.now):
            yield job.segments[0]

        background, line = self._background(), outlook.line
        if outlook.starved and not (line.seated > line.streamed).any():
            yield from islice(background, 1)

        if self.new_streams:
            places = {lane: outlook.streams_to_spare(lane) for lane in self._lanes}
            for job in self.new_streams:
                if not any(places.values()):
                    break
                if job.segments and places[job.lane]:
                    places[job.lane] -= 1
                    yield job.segments[0]

        has_seat = any(lane.has_seat(background=True) for lane in self._lanes)
        if has_seat and not line.token_rate[outlook.starting].any():
            yield from background
            for job in self._ahead:
                yield from (later for later in job.segments if not later.seated)

    def _background(self) -> Iterator[Segment]:
        turn = attrgetter("served_at")
        due = sorted((job for job in self._due if not job.streamed), key=turn)
        for job in heapq.merge(due, self.new_background, key=turn):
            if job.segments:
                yield job.segments[0]

    def _withdraw(self, job: Job, keep: Jobs | None = None) -> None:
        for jobs in (self.new_streams, self.new_background, self._due, self._ahead, self._parked):
            if jobs is not keep:
                jobs.pop(job, None)
