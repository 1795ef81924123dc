"""NanoCodec's decoder as the contract's `Vocoder`: no frame is decoded twice, or held back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from stretto.models.contract import Chunks
from stretto.models.gepard.codec import CodecDecoder
from stretto.models.layers.packing import UNENDED, Layout, Packing, Tails, ranges
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, buckets, zeros

LEAST_FRAMES, MOST_FRAMES = 4, 1024  # of a bucket


class CodecVocoder:
    """One stage, whose size is the frames of its chunks.

    The decoder is causal, so a last chunk is like any other and no signal is given an end.
    """

    def __init__(self, network: CodecDecoder, slots: int) -> None:
        self.network, self.hop = network, network.config.hop
        self.tails = Tails(slots, network.tail_size, network.pre_conv.bias)
        self.stage = Stage(
            self._decode, buckets(LEAST_FRAMES, MOST_FRAMES), self._blank, outputs=True
        )
        self.stages: Sequence[Stage] = [self.stage]

    @staticmethod
    def slot_bytes(network: CodecDecoder) -> int:
        return Tails.slot_bytes(network.tail_size, network.pre_conv.bias)

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        starts, sizes = chunks.starts, chunks.stops - chunks.starts
        codes = chunks.tokens[ranges(chunks.offsets + starts, sizes)].astype(np.uint8)
        rows = self.tails.rows(chunks.slots, starts == 0, program)
        table = np.stack([sizes, starts, np.full_like(sizes, UNENDED), *rows], axis=1)
        first_row, ends = program.output_rows, sizes.cumsum()
        firsts = ends - sizes
        for run in self.stage.cut(sizes):
            frames = codes[firsts[run.start] : ends[run.stop - 1]]
            program.add(self.stage, len(frames), frames, table[run])
        return self.hop * (first_row + firsts), self.hop * (first_row + ends)

    def _blank(self, frames: int) -> tuple[Array, Array]:
        codes = zeros(frames, len(self.network.config.levels), dtype=np.uint8)
        return codes, zeros(min(frames, MOST_ITEMS), 5)

    def _decode(self, frames: int, codes: Tensor, table: Tensor) -> Tensor:
        """A row of `table` is a chunk's frames, and then what `Layout.streamed` takes."""
        packing = Packing.of(table[:, 0], frames)
        return self.network(codes, Layout.streamed(packing, table[:, 1:], self.tails.data))
