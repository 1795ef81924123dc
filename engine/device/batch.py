"""A model's active batch: rows of the cache, right-aligned on one write column."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from stretto.engine.device.graphs import Recorder, ShapeGraphs, StepGraphs
from stretto.engine.device.readback import Readback
from stretto.engine.scheduling.plans import Admission
from stretto.kernels.attention import decode_attention, prefill_attention
from stretto.kernels.cache import KVCache
from stretto.models.contract import Draw, Model


class ActiveBatch:
    """Joining writes only the newcomer's rows, and leaving is no longer being listed in a step."""

    def __init__(self, model: Model, cache: KVCache) -> None:
        self.cache = cache
        self.device = device = cache.data.device
        size = cache.rows + 1
        self.decoder = model.decoder(size)
        self.column = torch.zeros(1, dtype=torch.int64, device=device)
        self.column_on_host = 0
        # For each cache row: temperature, top-p, penalty; and start, count, top-k, key, and the
        # lowest count at which it may stop and the highest that it may reach.
        self.reals = torch.ones(3, size, device=device)
        self.integers = torch.zeros(6, size, dtype=torch.int64, device=device)
        self.index = torch.full((cache.rows,), cache.scratch, device=device)  # the active rows
        self._listed = np.full(cache.rows, cache.scratch)
        self._starts: dict[int, int] = {}  # by row
        self.step_graphs: StepGraphs | None = None
        self.prefill_graphs = ShapeGraphs()

    def use_graphs(self, recorder: Recorder | None) -> None:
        """To record them, the batch must be empty."""
        self.step_graphs = None
        self.prefill_graphs.use(recorder)
        if recorder:
            self.list_rows([])
            self.step_graphs = StepGraphs(self.advance, self.cache.rows, recorder)

    def prefill(self, admissions: Sequence[Admission], *, alone: bool) -> None:
        """Write each prompt to the left of the column."""
        entries = [
            (row, span, admission)
            for admission in admissions
            for row, span in zip(admission.rows, admission.prompt.spans, strict=True)
        ]
        columns = self.cache.shape.columns
        if alone:  # Rewinding keeps a lightly used cache small, and a lone request unwrapped.
            self.column_on_host = max(a.past + span.length for _, span, a in entries) % columns
            self.column.fill_(self.column_on_host)

        spans, reals, integers, positions, offset = [], [], [], [], 0
        for row, (length, prefix), admission in entries:
            _, _, sampling, key, past, drawn = admission
            start = self._place(row, length, admission)
            last = min(sampling.max_new_tokens, drawn + columns - past - length) - 1
            spans.append((offset, length, prefix, row, start, past))
            reals.append((sampling.temperature, sampling.top_p, sampling.repetition_penalty))
            integers.append((start, drawn, sampling.top_k, key, sampling.min_new_tokens, last))
            positions.append(torch.arange(past, past + length))
            offset += length
        bucket = self.prefill_graphs.bucket
        spans += [(0, 0, 0, self.cache.scratch, 0, 0)] * (bucket(len(spans), 8) - len(spans))
        table = torch.tensor(spans, device=self.device)
        rows = table[: len(entries), 3]
        self.reals[:, rows] = torch.tensor(reals, dtype=torch.float32, device=self.device).T
        self.integers[:, rows] = torch.tensor(integers, device=self.device).T

        fillers = bucket(offset, 64) - offset
        ends = self.prefill_graphs.run(
            self._read,
            F.pad(self.decoder.embed([a.prompt for a in admissions], rows), (0, 0, 0, fillers)),
            F.pad(torch.cat(positions), (0, fillers)).to(self.device),
            table,
        )
        self.decoder.hidden[rows] = ends[: len(rows)]

    def step(
        self,
        rows: Sequence[int] | NDArray[np.int64],
        steps: int = 1,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> NDArray[np.int64]:
        """Advance `rows`. Returns [steps taken, rows, the codes and then whether it stopped]."""
        self.list_rows(rows)
        run, readback = self.step_graphs or self.advance, Readback(self.device)
        for _ in range(steps):
            readback.add(run(len(rows))[: len(rows)])
            self.column_on_host = (self.column_on_host + 1) % self.cache.shape.columns
            if interrupted():
                break
        return readback.result()

    def advance(self, size: int) -> Tensor:
        """The step itself, for the first `size` listed rows: fixed buffers and no host sync."""
        cache, column, rows = self.cache, self.column, self.index[:size]
        starts, counts, top_k, keys, least, last = self.integers.index_select(1, rows).unbind()
        temperature, top_p, penalty = self.reals.index_select(1, rows).unbind()
        starts = torch.where(rows == cache.scratch, column, starts)
        positions = (column - starts).remainder_(cache.shape.columns)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return decode_attention(q, k, v, cache.layers[layer], rows, starts, column)

        draw = Draw(temperature, top_k, top_p, penalty, keys, counts, counts >= least, positions)
        tokens, stopped = self.decoder.step(rows, draw, attend)
        # A row that has ended rides on to the end of a run of steps, but keeps its count in range.
        self.integers[1].index_copy_(0, rows, torch.minimum(counts + 1, last))
        column.add_(1).remainder_(cache.shape.columns)
        return torch.cat([tokens, stopped[:, None].to(tokens.dtype)], dim=1)

    def list_rows(self, rows: Sequence[int] | NDArray[np.int64]) -> None:
        """Entries past `rows` name the scratch row, where a graph's fillers do no harm."""
        listed = np.full(self.cache.rows, self.cache.scratch)
        listed[: len(rows)] = rows
        if not np.array_equal(listed, self._listed):
            self.index.copy_(torch.from_numpy(listed))
            self._listed = listed

    def _place(self, row: int, length: int, admission: Admission) -> int:
        """A row's start column. A parked row stays where it is until it is about to draw."""
        past = admission.past
        if admission.prompt.draws or not past:
            start = (self.column_on_host - past - length) % self.cache.shape.columns
            if past and start != self._starts[row]:
                self.cache.move(row, past, self._starts[row], start)
            self._starts[row] = start
        return self._starts[row]

    def _read(self, x: Tensor, positions: Tensor, spans: Tensor) -> Tensor:
        """The layers' output at the end of each span."""
        longest = min(len(x), self.cache.shape.columns)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return prefill_attention(q, k, v, self.cache.layers[layer], spans, longest)

        ends = (spans[:, 0] + spans[:, 1] - 1).clamp(min=0)
        return self.decoder.layers(x, positions, attend)[ends]
