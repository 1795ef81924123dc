"""A model's active batch: rows of the cache, right-aligned on one write column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from stretto.engine.graphs import Recorder, StepGraphs
from stretto.engine.plans import Admission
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
        # For each cache row: temperature, top-p, penalty; and start, count, top-k, key, minimum.
        self.reals = torch.ones(3, size, device=device)
        self.integers = torch.zeros(5, size, dtype=torch.int64, device=device)
        self.index = torch.full((cache.rows,), cache.scratch, device=device)  # the active rows
        self._listed: list[int] = []
        self._graphs: StepGraphs | None = None

    def record_graphs(self, recorder: Recorder) -> None:
        """From now on replay the step. The batch must be empty."""
        self._list([])
        self._graphs = StepGraphs(self.advance, self.cache.rows, recorder)

    def prefill(self, admissions: Sequence[Admission], *, alone: bool) -> None:
        """Write each prompt to the left of the column."""
        entries = [
            (row, span, admission)
            for admission in admissions
            for row, span in zip(admission.rows, admission.prompt.spans, strict=True)
        ]
        lengths = [span.length for _, span, _ in entries]
        if alone:  # Rewinding keeps a lightly used cache small, and a lone request unwrapped.
            self.column_on_host = max(lengths)
            self.column.fill_(self.column_on_host)

        spans, reals, integers = [], [], []
        offsets = accumulate(lengths, initial=0)
        for (row, span, (_, _, sampling, key)), offset in zip(entries, offsets, strict=False):
            start = (self.column_on_host - span.length) % self.cache.shape.columns
            spans.append((offset, span.length, span.prefix, row, start))
            reals.append((sampling.temperature, sampling.top_p, sampling.repetition_penalty))
            integers.append((start, 0, sampling.top_k, key, sampling.min_new_tokens))
        table = torch.tensor(spans, device=self.device)
        rows = table[:, 3]
        self.reals[:, rows] = torch.tensor(reals, dtype=torch.float32, device=self.device).T
        self.integers[:, rows] = torch.tensor(integers, device=self.device).T

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return prefill_attention(q, k, v, self.cache.layers[layer], table, max(lengths))

        self.decoder.prefill([admission.prompt for admission in admissions], rows, attend)

    def step(self, rows: list[int]) -> Tensor:
        """Advance `rows` by a token. Returns, on the host, each one's codes and if it stopped."""
        if rows != self._listed:
            self._list(rows)
        run: Callable[[int], Tensor] = self._graphs or self.advance
        drawn = run(len(rows))
        self.column_on_host = (self.column_on_host + 1) % self.cache.shape.columns
        return drawn[: len(rows)].cpu()

    def advance(self, size: int) -> Tensor:
        """The step itself, for the first `size` listed rows: fixed buffers and no host sync."""
        cache, column, rows = self.cache, self.column, self.index[:size]
        real = rows != cache.scratch
        starts, counts, top_k, keys, minimum = self.integers.index_select(1, rows).unbind()
        temperature, top_p, penalty = self.reals.index_select(1, rows).unbind()
        starts = torch.where(real, starts, column)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return decode_attention(q, k, v, cache.layers[layer], rows, starts, column)

        draw = Draw(temperature, top_k, top_p, penalty, keys, counts, counts >= minimum)
        tokens, stopped = self.decoder.step(rows, draw, attend)
        self.integers[1].index_copy_(0, rows, counts + real)
        column.add_(1).remainder_(cache.shape.columns)
        return torch.cat([tokens, stopped[:, None].to(tokens.dtype)], dim=1)

    def _list(self, rows: list[int]) -> None:
        """Entries past `rows` name the scratch row, where a graph's fillers do no harm."""
        fillers = [self.cache.scratch] * (self.cache.rows - len(rows))
        self.index.copy_(torch.tensor(rows + fillers))
        self._listed = rows
