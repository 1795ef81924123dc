"""Plans the calls that speak many streams through one `Hift`.

Until its last piece a stream is `OVERLAP_FRAMES` behind its mel, as upstream's is. CosyVoice 3
carries on from its state. CosyVoice 2 makes those frames again, and fades from the old to the new.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stretto.models.cosyvoice.hift.network import LAG, MOST_FRAMES, Hift
from stretto.models.cosyvoice.hift.runs import Runs
from stretto.models.cosyvoice.hift.state import OVERLAP_FRAMES
from stretto.models.program import Array, Ints, Program, Stage, buckets, zeros

FEWEST_FRAMES = 32  # of a bucket
RUN_FRAMES = 48  # a bucket has room for one run, and for another with each this many frames

SIZE, START, READ, WRITE, ADVANCE = map(
    Runs._fields.index, ("sizes", "starts", "reads", "writes", "advances")
)


class HiftPieces(NamedTuple):
    """How far the mel of some streams has come, as arrays with an element for each slot."""

    slots: Ints
    firsts: NDArray[np.bool_]  # the piece starts its slot afresh
    lasts: NDArray[np.bool_]
    known: Ints  # frames in the pool, once the calls already in the program have run
    totals: Ints  # frames at the requested speed that later mel cannot change
    steps: NDArray[np.float64]  # frames of the pool that each of those takes
    keys: Ints  # for the noise generator
    noise_scales: NDArray[np.float32]


class HiftStreams:
    """Every slot's stream. Slot `s` reads row `s + 1` of `mels`, [1 + slots, frames, bands].

    A stream's frames must stay in that pool until its last piece has been spoken.
    """

    def __init__(self, hift: Hift, slots: int, mels: Tensor) -> None:
        self.hift, self.mels, self.state = hift, mels, hift.new_state(slots)
        self._taken = np.zeros(slots, np.int64)  # each slot's `totals` when it last ran
        sizes = buckets(FEWEST_FRAMES, MOST_FRAMES)
        self._packed = self._window = Stage(
            partial(self._speak, 0), sizes, lambda size: _blank(_most_runs(size)), outputs=True
        )
        self.stages: Sequence[Stage] = [self._packed]
        if hift.margin:  # A window is over half the largest bucket.
            speak = partial(self._speak, hift.margin)
            self._window = Stage(speak, sizes[-2:], lambda _: _blank(1), outputs=True)
            self.stages = [self._packed, self._window]

    def plan(self, pieces: HiftPieces, program: Program) -> tuple[Ints, Ints]:
        """The samples of the program's output at which each piece's audio begins and ends."""
        taken = np.where(pieces.firsts, 0, self._taken[pieces.slots])
        # A piece waits if it would not cover the look-ahead, or keep two fades apart.
        due = np.where(pieces.lasts, pieces.totals > 0, pieces.totals - taken >= OVERLAP_FRAMES)
        program.commits.append(
            partial(self._taken.put, pieces.slots, np.where(due, pieces.totals, taken))
        )
        begins, ends = np.zeros((2, len(due)), np.int64)
        if due.any():
            ready = HiftPieces._make(field[due] for field in pieces)
            begins[due], ends[due] = self._plan_ready(ready, taken[due], program)
        return begins * self.hift.hop, ends * self.hift.hop

    def _plan_ready(self, pieces: HiftPieces, taken: Ints, program: Program) -> tuple[Ints, Ints]:
        """The rows of the output at which each piece's audio begins and ends."""
        slots, _, lasts, known, totals, steps, keys, scales = pieces
        opening = taken == 0
        first = np.maximum(taken - OVERLAP_FRAMES, 0)  # of the frames to give out
        end = np.where(lasts, totals, totals - OVERLAP_FRAMES)
        if self.hift.causal:
            origins, starts = np.zeros_like(first), np.where(opening, 0, first + LAG)
            sizes = end + LAG - starts
        else:
            origins, starts = first, np.zeros_like(first)
            sizes = totals + LAG - first
        reads, writes = self.state.tails.rows(slots, opening, program)
        columns = sizes, starts, totals - origins, reads, writes, sizes, origins, slots + 1, known
        table = np.stack([*columns, keys], 1, dtype=np.int64)
        inputs: list[Array] = [table, steps.astype(np.float64), scales.astype(np.float32)]

        rows, most = np.empty_like(sizes), self._packed.buckets[-1]
        short = np.flatnonzero(sizes <= most)
        for call in self._packed.cut(sizes[short], _most_runs(most)):
            members = short[call]
            edges = sizes[members].cumsum()
            row = program.add(self._packed, int(edges[-1]), *(x[members] for x in inputs))
            rows[members] = row + edges - sizes[members]
        for index in np.flatnonzero(sizes > most):
            rows[index] = program.output_rows
            self._add_windows(program, *(x[index : index + 1] for x in inputs))
        begins = rows + LAG * (starts == 0)
        return begins, begins + end - first

    def _add_windows(self, program: Program, run: Ints, *rest: Array) -> None:
        """Cut a run that no bucket holds into consecutive calls of about one size."""
        size, margin = int(run[0, SIZE]), self.hift.margin
        count = -(-size // self._window.buckets[-1])
        edges = [size * index // count for index in range(count + 1)]
        relays = [self.state.relays[index % 2] for index in range(count - 1)]
        rows = [run[0, READ], *relays, run[0, WRITE]]
        for (first, end), (read, write) in zip(pairwise(edges), pairwise(rows), strict=True):
            window = run.copy()
            window[0, START] += first - margin
            window[0, [SIZE, ADVANCE, READ, WRITE]] = (
                end - first + 2 * margin,
                end - first,
                read,
                write,
            )
            program.add(self._window, end - first, window, *rest)

    def _speak(
        self, margin: int, size: int, table: Tensor, steps: Tensor, scales: Tensor
    ) -> Tensor:
        runs = Runs(*table.unbind(1))
        audio: Tensor = self.hift(size + 2 * margin, runs, self.mels, steps, scales, self.state)
        return audio[margin : margin + size]


def _most_runs(size: int) -> int:
    return 1 + size // RUN_FRAMES


def _blank(runs: int) -> list[Array]:
    table = zeros(runs, len(Runs._fields))
    return [table, zeros(runs, dtype=np.float64), zeros(runs, dtype=np.float32)]
