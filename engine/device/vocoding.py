"""A model's vocoder on the device: a batch of chunks in, and their samples and peaks out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stretto.engine import alignment
from stretto.engine.device.executor import Buckets, Executor, GraphExecutor, Recorder, all_buckets
from stretto.models.contract import Aligner, Audio, Chunk, Chunks, Model, WordWeights
from stretto.models.program import Array, Ints, Program, Stage


class Vocoded(NamedTuple):
    """It can be read once the device has run its program."""

    rows: NDArray[np.float32]  # each has a hop of samples, and then their peak
    begins: Ints
    ends: Ints
    aligned: Sequence[int]  # the chunks that ask for words
    weights: WordWeights | None  # of those

    def evidence(self) -> dict[int, alignment.Evidence]:
        found = alignment.gather(*self.weights(self.rows)) if self.weights else []
        return {index: each for index, each in zip(self.aligned, found, strict=False) if each}

    def read(self) -> list[tuple[Audio, float]]:
        """Each chunk's samples, as a view of one buffer, and their peak."""
        (rows, begins, ends), hop = self[:3], self.rows.shape[1] - 1
        samples = np.ascontiguousarray(rows[:, :hop]).ravel()
        edges = np.stack([begins // hop, -(-ends // hop)], 1) * (begins < ends)[:, None]
        peaks = np.maximum.reduceat(np.append(rows[:, hop], 0), edges.ravel())[::2]
        chunks = zip(begins.tolist(), ends.tolist(), peaks.tolist(), strict=True)
        return [(samples[begin:end], peak if begin < end else 0) for begin, end, peak in chunks]


class VocoderRunner:
    def __init__(self, model: Model, slots: int) -> None:
        self.vocoder = vocoder = model.vocoder(slots)
        self.aligner = vocoder if isinstance(vocoder, Aligner) else None
        self.executor = Executor(vocoder.hop + 1, torch.float32, model.spec.device)
        self._with_peaks = {
            stage: replace(stage, function=partial(_with_peaks, stage)) if stage.outputs else stage
            for stage in vocoder.stages
        }

    def capture_graphs(self, recorder: Recorder, buckets: Buckets | None = None) -> None:
        """By default every bucket is recorded."""
        buckets, eager = buckets or all_buckets(self._with_peaks.values()), self.executor
        self.executor = GraphExecutor(buckets, eager.width, eager.dtype, eager.device, recorder)

    def plan(self, chunks: Sequence[Chunk]) -> tuple[Program, Callable[[Array], Vocoded]]:
        """The program, and what makes sense of its output."""
        program, aligner = Program(), self.aligner
        begins, ends = self.vocoder.plan(batch := Chunks.of(chunks), program)
        asking = [index for index, chunk in enumerate(chunks) if chunk.prompt.words]
        weights = None
        if aligner and asking:
            if len(asking) < len(chunks):
                batch = Chunks.of([chunks[index] for index in asking])
            weights = aligner.align(batch, program)
        program.calls = [c._replace(stage=self._with_peaks[c.stage]) for c in program.calls]
        return program, lambda rows: Vocoded(rows, begins, ends, asking, weights)

    def launch(self, chunks: Sequence[Chunk]) -> Vocoded:
        program, vocoded = self.plan(chunks)
        return vocoded(self.executor.run(program).numpy())


def _with_peaks(stage: Stage, size: int, *inputs: Tensor) -> Tensor:
    samples = stage.function(size, *inputs)
    assert samples is not None
    return torch.cat([samples, samples.abs().amax(1, keepdim=True)], 1)
