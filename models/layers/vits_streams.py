"""Runs many streams through one `Vits`. It is the part of a vocoder that comes after the prior."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from stretto.kernels.noise import normal
from stretto.models.contract import Chunks
from stretto.models.layers.packing import UNENDED, Layout, Packing, Tails
from stretto.models.layers.vits import Vits
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, buckets, zeros

FRAME_BUCKETS = buckets(16, 3072)
FRAMES_PER_CHUNK = 4  # a bucket has room for a chunk in every so many frames

# The columns of a call's table. Those from PLACE to WRITE are the facts of `Layout.streamed`.
SIZE, PLACE, LENGTH, READ, WRITE, KEY = COLUMNS = range(6)


class VitsStreams:
    """The tails of every slot, and the stage that turns a family's prior into audio.

    In the graph it calls `prior(packing, frames, *inputs)`. `frames` has each frame's number in its
    signal: the last real one's for the frames that flush the lag, and 0 for padding. That returns
    the prior, [frames, mean and log std], and the speakers, [chunks, speaker] or None.
    `blank(frames, chunks)` gives the blanks of those inputs.
    """

    def __init__(
        self,
        network: Vits,
        slots: int,
        prior: Callable[..., tuple[Tensor, Tensor | None]],
        blank: Callable[[int, int], Sequence[Array]],
    ) -> None:
        self.network, self._prior, self._prior_blank = network, prior, blank
        # The rows of one more slot carry a long chunk from each of its calls to the next.
        self.tails = Tails(slots + 1, network.tail_size, network.pre.weight)
        self._spare_row = len(self.tails.data) - 2
        self.stage = Stage(self._decode, FRAME_BUCKETS, self._blank, outputs=True)

    @staticmethod
    def slot_bytes(network: Vits) -> int:
        return Tails.slot_bytes(network.tail_size, network.pre.weight)

    def plan(
        self,
        chunks: Chunks,
        firsts: Ints,
        ends: Ints,
        inputs: Callable[[slice], Sequence[Array]],
        program: Program,
    ) -> tuple[Ints, Ints]:
        """As `Vocoder.plan`, for chunks that make frames `firsts` to `ends` of their signals.

        `inputs(part)` gives the family's arrays for those chunks, just before their call is added.
        A chunk that is over the largest bucket takes several calls, which all get the same arrays.
        """
        hop, lag, most = self.network.hop, self.network.lag, self.stage.buckets[-1]
        sizes = ends - firsts + self.network.lookahead * chunks.lasts
        lengths = np.where(chunks.lasts, ends, UNENDED)
        reads, writes = self.tails.rows(chunks.slots, firsts == 0, program)
        table = np.stack([sizes, firsts, lengths, reads, writes, chunks.keys], 1)

        rows = sizes.cumsum() - sizes  # of the output, at which each chunk's frames begin
        for part in self.stage.cut(sizes.clip(1, most)):
            arrays = chunks.noise_scales[part], *inputs(part)
            rows[part] += program.output_rows - rows[part.start]
            if (size := int(sizes[part].sum())) <= most:
                program.add(self.stage, max(size, 1), table[part], *arrays)
            else:
                for piece in self._pieces(table[part.start]):
                    program.add(self.stage, int(piece[SIZE]), piece[None], *arrays)

        # A chunk's output begins with sample `firsts * hop - lag` of its signal.
        origins = (rows - firsts) * hop + lag
        begins = origins + np.maximum(firsts * hop - lag, 0)
        return begins, np.maximum(begins, origins + ends * hop - lag * ~chunks.lasts)

    def _pieces(self, chunk: Ints) -> Iterator[Ints]:
        """A row of the table, as consecutive rows that each fit the largest bucket."""
        most, read = self.stage.buckets[-1], chunk[READ]
        for index, done in enumerate(range(0, chunk[SIZE], most)):
            left = chunk[SIZE] - done
            write = chunk[WRITE] if left <= most else self._spare_row + index % 2
            place = chunk[PLACE] + done
            yield np.array([min(left, most), place, chunk[LENGTH], read, write, chunk[KEY]])
            read = write

    def _blank(self, frames: int) -> Sequence[Array]:
        chunks = min(frames // FRAMES_PER_CHUNK, MOST_ITEMS)
        own = zeros(chunks, len(COLUMNS)), zeros(chunks, dtype=np.float32)
        return *own, *self._prior_blank(frames, chunks)

    def _decode(self, size: int, table: Tensor, noise_scales: Tensor, *inputs: Tensor) -> Tensor:
        packing = Packing.of(table[:, SIZE], size)
        own = table.index_select(0, packing.owners)
        frames = torch.minimum(own[:, PLACE] + packing.places, own[:, LENGTH] - 1)
        frames = frames.clamp_(min=0) * packing.inside
        prior, speakers = self._prior(packing, frames, *inputs)

        mean, log_std = prior.chunk(2, dim=1)
        noise = normal(own[:, KEY], frames[:, None], mean.shape[1])[:, 0]
        noise *= noise_scales.index_select(0, packing.owners)[:, None]
        latent = torch.addcmul(mean, noise.to(mean.dtype), log_std.exp())
        layout = Layout.streamed(packing, table[:, PLACE : WRITE + 1], self.tails.data)
        return self.network(latent, layout, speakers)
