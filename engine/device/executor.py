"""Runs a family's programs: call by call on a CPU, and from recorded graphs on CUDA."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stretto.models.program import Array, Call, Program, Stage

# Takes a function over fixed buffers, and gives one that replays it.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]
Buckets = Mapping[Stage, Sequence[int]]

INPUT_WORDS = 2**21  # of one upload, unless a single call needs more
OUTPUT_CALLS, OUTPUT_ELEMENTS = 64, 2**23  # a read-back holds the lesser, and at least one call
CURSORS = 2  # the words that begin an upload: the next word to read, and the next row to write
HEADER = 2  # the words that begin a call: its length, and its rows of output


class Executor:
    """Calls each function as it is, with no padding. The output is `[rows, width]`."""

    graphs = 0

    def __init__(self, width: int, dtype: torch.dtype, device: torch.device) -> None:
        self.width, self.dtype, self.device = width, dtype, device

    def run(self, program: Program, interrupted: Callable[[], bool] = lambda: False) -> Tensor:
        """Returns the output, on the host. `interrupted` can end the program after any call."""
        results = []
        for stage, size, inputs in program.calls:
            result = stage.function(size, *(torch.from_numpy(a).to(self.device) for a in inputs))
            if stage.outputs and result is not None:
                results.append(result)
            if interrupted():
                break
        _commit(program)
        return torch.cat(results).cpu() if results else torch.empty(0, self.width, dtype=self.dtype)


class Graph(NamedTuple):
    size: int
    blank: Sequence[Array]  # for the shapes and dtypes; it holds no memory
    offsets: Sequence[int]  # of each input in the call, in words
    words: int
    replay: Callable[[], None]


class GraphExecutor(Executor):
    """Records the buckets of each stage. A program is then one upload, replays and one read-back.

    Each graph takes its inputs from the upload at a cursor that it moves on, and adds its result to
    the output likewise. So nothing is copied between replays, and the host never has to wait.
    """

    def __init__(
        self,
        buckets: Buckets,
        width: int,
        dtype: torch.dtype,
        device: torch.device,
        recorder: Recorder,
    ) -> None:
        super().__init__(width, dtype, device)
        self._pinned = device.type == "cuda"
        words = max(_offsets(stage.blank(sizes[-1]))[-1] for stage, sizes in buckets.items())
        rows = max(sizes[-1] * stage.outputs for stage, sizes in buckets.items())
        rows = max(rows, min(OUTPUT_CALLS * rows, OUTPUT_ELEMENTS // width))
        self._input = torch.zeros(
            CURSORS + max(words, INPUT_WORDS), dtype=torch.int64, device=device
        )
        self._output = torch.zeros(rows, width, dtype=dtype, device=device)
        # Largest first, so that the others fit in the memory that it has claimed.
        self._graphs = {
            stage: [self._record(stage, size, recorder) for size in reversed(sizes)][::-1]
            for stage, sizes in buckets.items()
        }
        self.graphs = sum(map(len, self._graphs.values()))
        if self._pinned:  # Pinning is slow, and torch keeps a block of each size for the next use.
            for power in range(6, max(self._input.nbytes, self._output.nbytes).bit_length() + 1):
                torch.empty(2**power, dtype=torch.uint8, pin_memory=True)

    def run(self, program: Program, interrupted: Callable[[], bool] = lambda: False) -> Tensor:
        """Queues the whole program. The output is filled once the device has got that far."""
        shape = program.output_rows, self.width
        output, done = torch.empty(shape, dtype=self.dtype, pin_memory=self._pinned), 0
        for calls in self._rounds(program.calls):
            upload = self._packed(calls)
            self._input[: upload.shape[0]].copy_(upload, non_blocking=True)
            for _, graph in calls:
                graph.replay()
            if rows := sum(call.size * call.stage.outputs for call, _ in calls):
                output[done : done + rows].copy_(self._output[:rows], non_blocking=True)
                done += rows
        _commit(program)
        return output

    def _record(self, stage: Stage, size: int, recorder: Recorder) -> Graph:
        blank = [np.broadcast_to(np.zeros((), a.dtype), a.shape) for a in stage.blank(size)]
        *offsets, words = _offsets(blank)
        kinds = [(torch.from_numpy(np.zeros(0, a.dtype)).dtype, a.shape, a.size) for a in blank]
        function = partial(_call, stage, size, self._input, self._output, words, offsets, kinds)
        return Graph(size, blank, offsets, words, recorder(function))

    def _rounds(self, calls: Sequence[Call]) -> Iterator[list[tuple[Call, Graph]]]:
        """The calls with their graphs, as many at a time as the buffers hold: nearly always all."""
        most_words, most_rows = self._input.shape[0], self._output.shape[0]
        chosen: list[tuple[Call, Graph]] = []
        words, rows = CURSORS, 0
        for call, graph in [(call, self._graph(call)) for call in calls]:
            outputs = call.stage.outputs
            if words + graph.words > most_words or rows + graph.size * outputs > most_rows:
                yield chosen
                chosen, words, rows = [], CURSORS, 0
            chosen.append((call, graph))
            words, rows = words + graph.words, rows + call.size * outputs
        if chosen:
            yield chosen

    def _graph(self, call: Call) -> Graph:
        for graph in self._graphs[call.stage]:
            if call.size <= graph.size and _fit(call.inputs, graph.blank):
                return graph
        shapes = [given.shape for given in call.inputs]
        raise ValueError(f"No bucket holds a call of size {call.size}, with inputs of {shapes}.")

    def _packed(self, calls: Sequence[tuple[Call, Graph]]) -> Tensor:
        size = CURSORS + sum(graph.words for _, graph in calls)
        upload = torch.empty(size, dtype=torch.int64, pin_memory=self._pinned)
        words, at = upload.numpy(), CURSORS
        words.fill(0)
        words[0] = CURSORS
        for call, graph in calls:
            words[at : at + HEADER] = graph.words, call.size * call.stage.outputs
            for given, blank, offset in zip(call.inputs, graph.blank, graph.offsets, strict=True):
                if (given.dtype, given.shape[1:]) != (blank.dtype, blank.shape[1:]):
                    raise ValueError(f"{given.dtype} {given.shape} is not like its blank.")
                np.ndarray(given.shape, given.dtype, words, 8 * (at + offset))[...] = given
            at += graph.words
        return upload


def all_buckets(stages: Iterable[Stage]) -> Buckets:
    return {stage: stage.buckets for stage in stages}


def buckets_used(calls: Iterable[Call]) -> Buckets:
    """Only those that these calls would take."""
    used = defaultdict(set)
    for stage, size, inputs in calls:
        fitting = (n for n in stage.buckets if size <= n and _fit(inputs, stage.blank(n)))
        used[stage].add(next(fitting))
    return {stage: sorted(sizes) for stage, sizes in used.items()}


def _fit(inputs: Sequence[Array], blanks: Sequence[Array]) -> bool:
    return all(len(given) <= len(blank) for given, blank in zip(inputs, blanks, strict=True))


def _offsets(inputs: Sequence[Array]) -> list[int]:
    """Where each input begins in a call, and where the call ends. Each is aligned to 16 bytes."""
    return np.cumsum([HEADER, *(2 * -(-array.nbytes // 16) for array in inputs)]).tolist()


def _call(
    stage: Stage,
    size: int,
    upload: Tensor,
    output: Tensor,
    length: int,
    offsets: Sequence[int],
    kinds: Sequence[tuple[torch.dtype, tuple[int, ...], int]],
) -> None:
    """What a graph holds. While it is recorded the upload is all zeros, and stays so."""
    words = upload.index_select(0, upload[0] + torch.arange(length, device=upload.device))
    inputs = [
        words[offset:].view(dtype)[:count].view(shape)
        for offset, (dtype, shape, count) in zip(offsets, kinds, strict=True)
    ]
    result = stage.function(size, *inputs)
    if stage.outputs and result is not None:
        output.index_copy_(0, upload[1] + torch.arange(size, device=upload.device), result)
    upload[:CURSORS].add_(words[:HEADER])


def _commit(program: Program) -> None:
    for commit in program.commits:
        commit()
