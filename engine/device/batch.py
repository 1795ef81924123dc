"""A model's active batch: rows of the cache, right-aligned on one write column."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from stretto.engine.device.executor import Buckets, Executor, GraphExecutor, Recorder, all_buckets
from stretto.engine.plans import Admission
from stretto.kernels.attention import decode_attention, prefill_attention
from stretto.kernels.cache import KVCache, Ring
from stretto.models.contract import Draw, Model, Spans
from stretto.models.layers.packing import Packing
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, zeros
from stretto.models.threads import wait_for_device

MOST_STEP_GRAPHS = 24
SPAN_FACTS = 7  # row + 1, length, prefix, the row's placement, and the positions that it has
PLACEMENT = 3  # of a row: its ring's origin and width, and its start within the ring
ROW_INTEGERS = 5  # count, top-k, key, the lowest count at which it may stop, the highest to reach
ROW_REALS = 3  # temperature, top-p, penalty


def step_buckets(rows: int) -> list[int]:
    """Powers of two up to 16, and then multiples of 16, or of more if there are very many rows."""
    stride = 16 * -(-rows // (16 * (MOST_STEP_GRAPHS - 5)))
    return [
        size for size in sorted({1, 2, 4, 8, 16, *range(stride, rows, stride)}) if size < rows
    ] + [rows]


class ActiveBatch:
    """Joining writes only the newcomer's rows, and leaving is no longer being listed in a step.

    The column counts steps, and each row wraps it at its own width.

    Inputs give a row as its number plus one, so that padding names the cache's scratch row.
    """

    def __init__(self, model: Model, cache: KVCache) -> None:
        self.cache, self.device = cache, cache.data.device
        size, columns = cache.rows + 1, cache.shape.columns
        self.decoder = decoder = model.decoder(size)
        self.column = torch.zeros(1, dtype=torch.int64, device=self.device)
        self.column_on_host = 0  # as it will be once all that is queued has run
        self.placements = torch.tensor([[*cache.scratch_ring, 0]] * size, device=self.device)
        self.integers = torch.zeros(size, ROW_INTEGERS, dtype=torch.int64, device=self.device)
        self.reals = torch.ones(size, ROW_REALS, device=self.device)
        self._placements, self._lengths = zeros(size, PLACEMENT), zeros(size)  # on the host
        # Rows whose prefill or move has failed. Steps may already be planned for them, and their
        # old rings may be another row's by now, so they are stepped as padding.
        self._unplaced = np.zeros(size, bool)

        self.step_stage = Stage(self._step, step_buckets(cache.rows), lambda n: [zeros(n)], True)
        self.prefill_stage = Stage(self._prefill, decoder.buckets, self._blank_prefill)
        moves = sorted({min(1024, columns), min(4096, columns), columns})
        self.move_stage = Stage(
            self._move, moves, lambda _: [zeros(1), zeros(MOST_ITEMS, 2 + PLACEMENT)]
        )
        self.stages = [self.prefill_stage, self.step_stage, self.move_stage, *decoder.stages]
        self.executor = Executor(model.spec.codes + 1, torch.int64, self.device)

    def capture_graphs(self, recorder: Recorder, buckets: Buckets | None = None) -> None:
        """The batch must be empty. By default every bucket is recorded."""
        buckets, width = buckets or all_buckets(self.stages), self.executor.width
        self.executor = GraphExecutor(buckets, width, torch.int64, self.device, recorder)

    def prefill(self, admissions: Sequence[Admission], *, alone: bool) -> None:
        """Queue the writing of each prompt to the left of the column."""
        if alone:  # Rewinding keeps a lightly used cache small, and a lone request unwrapped.
            ends = (each.past + span.length for each in admissions for span in each.prompt.spans)
            self.column_on_host = max(ends)
        rows = [row for each in admissions for row in each.rows]
        self._unplaced[rows] = True
        self._place(admissions)
        program, stage = Program(), self.prefill_stage
        sizes = [sum(span.length for span in each.prompt.spans) for each in admissions]
        most = self._most_spans(stage.buckets[-1]) // max(len(each.rows) for each in admissions)
        for part in stage.cut(sizes, most):
            own = self.decoder.inputs([each.prompt for each in admissions[part]], program)
            program.add(stage, sum(sizes[part]), *self._prefill_inputs(admissions[part]), *own)
        self.executor.run(program)
        self._unplaced[rows] = False

    def launch(
        self, rows: Ints, steps: int, interrupted: Callable[[], bool] = lambda: False
    ) -> Ints:
        """Queue steps of `rows`. Returns [steps taken, rows, the codes and whether it stopped]."""
        program, listed = Program(), np.where(self._unplaced[rows], 0, rows + 1)
        for _ in range(steps):
            program.add(self.step_stage, len(rows), listed)
        drawn = self.executor.run(program, interrupted).numpy()
        drawn = drawn.reshape(-1, len(rows), self.executor.width)
        self.column_on_host += len(drawn)
        self._lengths[rows] += len(drawn)
        return drawn

    def step(self, rows: Sequence[int], steps: int = 1) -> Ints:
        """`launch`, and wait for the result."""
        drawn = self.launch(np.array(rows), steps)
        wait_for_device(self.device)
        return drawn

    def widen(self, rings: Mapping[int, Ring]) -> None:
        """Queue the move of each of these rows into a new ring, where it ends at the column."""
        rows = list(rings)
        self._unplaced[rows] = True
        pairs = zip(rings.items(), self._lengths[rows].tolist(), strict=True)
        self._move_rows([(row, n, *self._ending_at_column(ring, n)) for (row, ring), n in pairs])
        self._unplaced[rows] = False

    def _ending_at_column(self, ring: Ring, length: int) -> tuple[int, int, int]:
        if length > ring.width:
            raise ValueError(f"{length} positions do not fit a row of {ring.width} columns.")
        return *ring, (self.column_on_host - length) % ring.width

    def _place(self, admissions: Sequence[Admission]) -> None:
        """Choose each row's start column. A parked row stays until it is about to draw."""
        moves = []
        for prompt, rows, _, _, past, _, rings in admissions:
            rings = rings or tuple(map(self.cache.whole_ring, rows))
            for row, ring, span in zip(rows, rings, prompt.spans, strict=True):
                placement = self._ending_at_column(ring, past + span.length)
                self._lengths[row] = past + span.length
                if not past:
                    self._placements[row] = placement
                elif prompt.draws and placement != tuple(self._placements[row]):
                    moves.append((row, past, *placement))
        self._move_rows(moves)

    def _move_rows(self, moves: Sequence[tuple[int, ...]]) -> None:
        """Each is a row, its length, and its new placement.

        A move cannot be repeated, so it is no part of a prefill, which can.
        """
        if not moves:
            return
        program, table, column = Program(), np.array(moves), np.array([self.column_on_host])
        self._placements[table[:, 0]] = table[:, 2:]
        table[:, 0] += 1
        for part in self.move_stage.cut(table[:, 1]):
            program.add(self.move_stage, int(table[part, 1].sum()), column, table[part])
        self.executor.run(program)

    def _prefill_inputs(self, admissions: Sequence[Admission]) -> tuple[Array, ...]:
        integers, reals, columns = [], [], self.cache.shape.columns
        for prompt, rows, sampling, key, past, generated, _ in admissions:
            for row, (length, prefix) in zip(rows, prompt.spans, strict=True):
                last = min(sampling.max_new_tokens, generated + columns - past - length) - 1
                span = row + 1, length, prefix, *self._placements[row].tolist(), past
                integers.append(
                    (*span, generated, sampling.top_k, key, sampling.min_new_tokens, last)
                )
                reals.append((sampling.temperature, sampling.top_p, sampling.repetition_penalty))
        return np.array([self.column_on_host]), np.array(integers), np.array(reals, np.float32)

    def _most_spans(self, positions: int) -> int:
        """Attention's grid grows with the spans, so a small bucket has room for few."""
        return min(max(positions // 16, 2), MOST_ITEMS)

    def _blank_prefill(self, positions: int) -> list[Array]:
        spans = self._most_spans(positions)
        settings = (
            zeros(spans, SPAN_FACTS + ROW_INTEGERS),
            zeros(spans, ROW_REALS, dtype=np.float32),
        )
        return [zeros(1), *settings, *self.decoder.blank(positions, spans)]

    # What follows runs on the device, as graphs.

    def _rows(self, listed: Tensor) -> Tensor:
        return (listed - 1).remainder_(self.cache.rows + 1)

    def _prefill(
        self, size: int, column: Tensor, integers: Tensor, reals: Tensor, *inputs: Tensor
    ) -> None:
        cache, decoder = self.cache, self.decoder
        listed, lengths, *_, pasts = integers[:, :SPAN_FACTS].unbind(1)
        rows, packing = self._rows(listed), Packing.of(lengths, size)
        self.column.copy_(column)
        self._store_placements(listed, integers[:, 3 : 3 + PLACEMENT])
        self.integers.index_copy_(0, rows, integers[:, SPAN_FACTS:])
        self.reals.index_copy_(0, rows, torch.where(lengths[:, None] > 0, reals, 1))
        table = torch.cat([packing.firsts[:, None], integers[:, 1:SPAN_FACTS]], 1)
        longest = min(size, cache.shape.columns)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return prefill_attention(q, k, v, cache.layers[layer], table, longest)

        owners = torch.where(packing.inside, rows[packing.owners], cache.scratch)
        positions = (packing.places + pasts[packing.owners]) * packing.inside
        x = decoder.layers(
            decoder.embed(Spans(rows, owners, positions), *inputs), positions, attend
        )
        ends = torch.where(lengths[:, None] > 0, x[(packing.ends - 1).clamp_(min=0)], 0)
        decoder.hidden.index_copy_(0, rows, ends)

    def _step(self, size: int, listed: Tensor) -> Tensor:
        cache, column, rows = self.cache, self.column, self._rows(listed)
        counts, top_k, keys, least, last = self.integers.T.index_select(1, rows).unbind()
        temperature, top_p, penalty = self.reals.T.index_select(1, rows).unbind()
        placements = self.placements.index_select(0, rows)
        positions = (column - placements[:, 2]).remainder_(placements[:, 1])

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return decode_attention(q, k, v, cache.layers[layer], placements, column)

        draw = Draw(temperature, top_k, top_p, penalty, keys, counts, counts >= least, positions)
        tokens, stopped = self.decoder.step(rows, draw, attend)
        # A row that has ended rides on to the end of a run of steps, but keeps its count in range.
        self.integers[:, 0].index_copy_(0, rows, torch.minimum(counts + 1, last))
        column.add_(1)
        return torch.cat([tokens, stopped[:, None].to(tokens.dtype)], dim=1)

    def _move(self, size: int, column: Tensor, moves: Tensor) -> None:
        self.column.copy_(column)  # A run of steps that failed may have left it ahead.
        packing, listed = Packing.of(moves[:, 1], size), moves[:, 0]
        rows = self._rows(listed[packing.owners] * packing.inside)

        def cells() -> Tensor:
            origins, widths, starts = self.placements.index_select(0, rows).unbind(1)
            return origins + (starts + packing.places) % widths

        sources = cells()
        self._store_placements(listed, moves[:, 2:])
        self.cache.move(sources, cells())

    def _store_placements(self, listed: Tensor, placements: Tensor) -> None:
        """Padding leaves the scratch row's as it is."""
        kept = torch.where(listed[:, None] > 0, placements, self.placements[self.cache.scratch])
        self.placements.index_copy_(0, self._rows(listed), kept)
