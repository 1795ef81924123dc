"""Runs a family's programs: call by call on a CPU, and from recorded graphs on CUDA."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stretto.models.program import Array, Call, Program, Stage

# Takes a function over fixed buffers, and gives one that replays it.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]

INPUT_WORDS = 2**18  # of one upload, unless a single call needs more
OUTPUT_ELEMENTS = 2**23  # of one read-back, likewise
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
    """Records every bucket of every stage. A program is then one upload, replays and one read-back.

    Each graph takes its inputs from the upload at a cursor that it moves on, and adds its result to
    the output likewise. So nothing is copied between replays, and the host never has to wait.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        width: int,
        dtype: torch.dtype,
        device: torch.device,
        recorder: Recorder,
    ) -> None:
        super().__init__(width, dtype, device)
        self._pinned = device.type == "cuda"
        words = max(_offsets(stage.blank(stage.buckets[-1]))[-1] for stage in stages)
        rows = max(stage.buckets[-1] * stage.outputs for stage in stages)
        self._input = torch.zeros(
            CURSORS + max(words, INPUT_WORDS), dtype=torch.int64, device=device
        )
        self._output = torch.zeros(
            max(rows, min(4 * rows, OUTPUT_ELEMENTS // width)), width, dtype=dtype, device=device
        )
        self._graphs: dict[Stage, list[Graph]] = {}
        for stage in stages:
            # Largest first, so that the others fit in the memory that it has claimed.
            graphs = [self._record(stage, size, recorder) for size in reversed(stage.buckets)]
            self._graphs[stage] = graphs[::-1]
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
            self._input[: len(upload)].copy_(upload, non_blocking=True)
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
        chosen: list[tuple[Call, Graph]] = []
        words, rows = CURSORS, 0
        for call, graph in [(call, self._graph(call)) for call in calls]:
            outputs = call.stage.outputs
            if words + graph.words > len(self._input) or (
                rows + graph.size * outputs > len(self._output)
            ):
                yield chosen
                chosen, words, rows = [], CURSORS, 0
            chosen.append((call, graph))
            words, rows = words + graph.words, rows + call.size * outputs
        if chosen:
            yield chosen

    def _graph(self, call: Call) -> Graph:
        for graph in self._graphs[call.stage]:
            if call.size <= graph.size and all(
                len(given) <= len(blank)
                for given, blank in zip(call.inputs, graph.blank, strict=True)
            ):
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
