"""NanoCodec's decoder as the contract's `Vocoder`: no frame is decoded twice, or held back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stretto.models.contract import Audio, Chunk, Graphs
from stretto.models.gepard.codec import CodecDecoder
from stretto.models.gepard.stretch import Stretch
from stretto.models.layers.padding import filled
from stretto.models.layers.streaming import Carry


class CodecVocoder:
    """A slot has two rows of `tails`. A chunk reads one and writes the other, and they swap once
    every chunk is done. So a graph may run twice, and a failure leaves each slot as it was."""

    def __init__(self, network: CodecDecoder, slots: int, graphs: Graphs) -> None:
        self.network, self.graphs = network, graphs
        self.tails = network.post_conv.conv.weight.new_empty(2 * slots + 1, network.tail_size)
        self.silence = 2 * slots  # the row that a segment starts from
        self.tails[self.silence] = 0
        self.current = [2 * slot for slot in range(slots)]
        self.stretches: dict[int, Stretch] = {}  # by slot

    @staticmethod
    def slot_bytes(network: CodecDecoder) -> int:
        return 2 * network.tail_size * network.post_conv.conv.weight.element_size()

    def decode(self, chunks: Sequence[Chunk]) -> list[Audio]:
        groups, rate = defaultdict(list), self.network.config.sample_rate
        for chunk in chunks:
            if not chunk.start and (speed := chunk.prompt.cadence.speed) != 1:
                # This can fail, so it comes before any slot moves on.
                self.stretches[chunk.slot] = Stretch(rate, speed)
            frames = chunk.stop - chunk.start
            # Padding cannot change earlier samples, but it spoils the tails.
            groups[self.graphs.bucket(frames) if chunk.last else frames].append(chunk)
        # Every group is under way on the device before the first is read back.
        batches = [self._start(group, frames) for frames, group in groups.items()]
        audio = {}
        for group, batch in zip(groups.values(), batches, strict=True):
            for chunk, row in zip(group, batch.cpu().numpy(), strict=True):
                audio[chunk] = row[: (chunk.stop - chunk.start) * self.network.config.hop]
        for chunk in chunks:
            self.current[chunk.slot] ^= 1
        return [self._paced(chunk, audio[chunk]) for chunk in chunks]

    def _start(self, chunks: Sequence[Chunk], frames: int) -> Tensor:
        batch, device = filled(chunks, self.graphs), self.tails.device
        codes = np.zeros((len(batch), frames, chunks[0].tokens.shape[1]), np.int64)
        rows = np.empty((2, len(batch)), np.int64)
        for index, chunk in enumerate(batch):
            codes[index, : chunk.stop - chunk.start] = chunk.tokens[chunk.start : chunk.stop]
            row = self.current[chunk.slot]
            rows[:, index] = row if chunk.start else self.silence, row ^ 1
        arguments = (
            torch.from_numpy(array).to(device, non_blocking=True) for array in (codes, rows)
        )
        return self.graphs.run(self._voice, *arguments)[: len(chunks)]

    def _voice(self, codes: Tensor, rows: Tensor) -> Tensor:
        carry = Carry(self.tails.index_select(0, rows[0]), opening=False)
        samples = self.network(codes, carry)
        self.tails.index_copy_(0, rows[1], carry.tails)
        return samples

    def _paced(self, chunk: Chunk, audio: Audio) -> Audio:
        if chunk.prompt.cadence.speed == 1:
            return audio
        return self.stretches[chunk.slot](audio, last=chunk.last)
