"""The arithmetic of not stalling: time to spare now, and streams to spare in the long run.

A *listener* is a streamed job that has had audio. Its slack is the audio that it has yet to hear.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from math import inf

import numpy as np
from numpy.typing import NDArray

from stretto.engine.scheduling.board import Board, Line
from stretto.engine.scheduling.jobs import Job, Lane

SAFETY = 1.5  # costs are averages, and any one piece of work may take this much longer
MARGIN_SECONDS = 0.1  # for the encoder's delay and the way to the listener
MOST_LOAD = 0.85  # the share of the device that may be promised to listeners
COMFORT_SECONDS = 2.0  # a stream with this much slack takes turns with background work
PATIENCE_SECONDS = 0.25  # background work gets a turn this often, however many streams arrive
BATCH_SECONDS = 0.05  # a prefill or vocoder batch stops growing at this cost
START_CHUNKS = 3  # a new stream needs this many in quick succession, so it waits for time for all
RANK = 1e9  # seconds between ranks of urgency, so that a rank outweighs any wait


class Outlook:
    """Every running job at one moment. Each array has an element for each of `jobs`."""

    def __init__(self, boards: Mapping[Lane, Board], now: float, background_at: float) -> None:
        self.now, self.lanes = now, list(boards)
        self.starved = now - background_at > PATIENCE_SECONDS  # said of background work
        self.jobs = list(chain.from_iterable(board.jobs for board in boards.values()))
        tables = [board.table for board in boards.values()]
        self.line = line = Line(*np.concatenate(tables or [Board().table], axis=1))
        rates = [(index, lane.roster.steps, *lane.pace.costs) for index, lane in enumerate(boards)]
        sizes = [table.shape[1] for table in tables]
        self.lane_index, steps, prefill, step, vocoder = (
            np.reshape(rates, (-1, 5)).repeat(sizes, 0).T
        )

        self.slack = line.dry_at - now
        self.steps_left = np.maximum(line.tokens_needed - np.maximum(steps - line.joined, 0), 0)
        self.chunk_cost = line.chunk_seconds * vocoder
        self._own_cost = self.chunk_cost + line.positions * prefill
        self._step_cost = step

    @cached_property
    def _listeners(self) -> NDArray[np.intp]:
        """Those with work to do, the first to run dry first."""
        line = self.line
        busy = (line.token_rate > 0) & (line.seated >= line.held_back) & (self.slack < inf)
        found = np.flatnonzero(busy)
        return found[self.slack[found].argsort()]

    @property
    def most_urgent(self) -> Job | None:
        return self.jobs[self._listeners[0]] if len(self._listeners) else None

    @cached_property
    def spare_seconds(self) -> float:
        """How long other work may take, if every listener's next chunk is still to be on time.

        Each listener waits for the chunks of those before it. Steps serve a whole batch at once,
        so only each model's longest wait for tokens counts.
        """
        order = self._listeners
        work, waits = self._own_cost[order].cumsum(), (self.steps_left * self._step_cost)[order]
        for index in range(len(self.lanes)):
            work += np.maximum.accumulate(waits * (self.lane_index[order] == index))
        return float((self.slack[order] - SAFETY * work).min(initial=inf)) - MARGIN_SECONDS

    @cached_property
    def starting(self) -> NDArray[np.bool_]:
        """Which are streams that have had no audio yet."""
        return (self.line.streamed > 0) & (self.slack == inf)

    def urgency(self) -> NDArray[np.float64]:
        """The lowest goes first, and infinity not at all.

        The ranks are: listeners, if serving another would make one late; background work, if it is
        starved; first chunks; listeners short of comfort; and the rest, in turn.
        """
        at_ease = self._ranked(pressed=False)
        first = at_ease.argmin()
        cost = self.chunk_cost[first] * (START_CHUNKS if self.starting[first] else 1)
        return self._ranked(pressed=True) if cost > self.spare_seconds else at_ease

    def _ranked(self, *, pressed: bool) -> NDArray[np.float64]:
        line, slack = self.line, self.slack
        ranks = np.where(line.streamed, 4 - 2 * self.starting, 1 if self.starved else 4)
        by_turn = RANK * ranks + (line.served_at - self.now)
        by_deadline = slack if pressed else slack + 3 * RANK
        scores = np.where(slack < (inf if pressed else COMFORT_SECONDS), by_deadline, by_turn)
        return np.where(line.seated, scores, inf)

    def streams_to_spare(self, lane: Lane) -> int:
        """How many more streams of a model the device can keep up with. An idle one takes one.

        Slack alone cannot tell: it grows while there is capacity, and hides an overload until late.
        """
        line = self.line
        live = (line.streamed > 0) & ((line.held_back == 0) | (self.slack >= 0))
        if not live.any():
            return 1
        load, streams = 0.0, {}
        for index, other in enumerate(self.lanes):
            own = live & (self.lane_index == index)
            streams[other] = np.count_nonzero(own)
            load += streams[other] * other.pace.stream_load
            load += other.pace.step.each * line.token_rate.max(where=own, initial=0)
        if not lane.pace.vocoder.each:  # a model's first stream goes alone, to show what one costs
            return int(not streams.get(lane))
        return max(0, min(int((MOST_LOAD - load) / lane.pace.stream_load), lane.slots.size))
