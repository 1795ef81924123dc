"""SoVITS as the contract's `Vocoder`.

The prior of a streamed chunk comes from the tokens up to that chunk's end; an unstreamed segment's
comes from all of them. Either way each frame is made once, and goes through the carried flow and
generator, so no sample is repeated or dropped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from stretto.models.contract import Audio, Chunk, Graphs
from stretto.models.gpt_sovits.prior import FRAMES_PER_TOKEN, PriorEncoder
from stretto.models.gpt_sovits.t2s import T2SPrompt
from stretto.models.layers.padding import filled, padded
from stretto.models.layers.positions import interpolated
from stretto.models.layers.vits import Vits
from stretto.models.layers.vits_streams import Piece, VitsStreams

# The prior takes its last tokens for the end of the speech, so their frames wait for the next run.
HELD_TOKENS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class SovitsPrompt(T2SPrompt):
    spoken: Tensor  # the phones of the text, without the transcript's
    timbre: Tensor
    streamed: bool


class SovitsVocoder:
    def __init__(self, encoder: PriorEncoder, vits: Vits, slots: int, graphs: Graphs) -> None:
        self.encoder, self.graphs = encoder, graphs
        self.streams = VitsStreams(vits, slots, graphs)
        self.device = vits.pre.weight.device
        self.texts: dict[int, Tensor] = {}  # by slot
        self.priors: dict[int, Tensor] = {}

    def decode(self, chunks: Sequence[Chunk]) -> list[Audio]:
        if opening := [chunk for chunk in chunks if chunk.start == 0]:
            self._read_texts(opening)
        if stale := [chunk for chunk in chunks if chunk.start == 0 or _prompt(chunk).streamed]:
            self._encode(stale)
        return self.streams.decode([_piece(chunk, self.priors[chunk.slot]) for chunk in chunks])

    def _read_texts(self, chunks: Sequence[Chunk]) -> None:
        phones = [_prompt(chunk).spoken for chunk in filled(chunks, self.graphs)]
        texts = self.graphs.run(self.encoder.read, *padded(phones, self.device, self.graphs))
        for chunk, ids, text in zip(chunks, phones, texts, strict=False):
            self.texts[chunk.slot] = text[: len(ids)].clone()  # a view would hold the whole batch

    def _encode(self, chunks: Sequence[Chunk]) -> None:
        device, graphs, batch = self.device, self.graphs, filled(chunks, self.graphs)
        priors = graphs.run(
            self.encoder.forward,
            *padded([torch.from_numpy(chunk.tokens[:, 0]) for chunk in batch], device, graphs),
            *padded([self.texts[chunk.slot] for chunk in batch], device, graphs),
            torch.stack([_prompt(chunk).timbre for chunk in batch]),
        )
        for chunk, prior in zip(chunks, priors, strict=False):
            self.priors[chunk.slot] = prior[: FRAMES_PER_TOKEN * len(chunk.tokens)].clone()


def _prompt(chunk: Chunk) -> SovitsPrompt:
    return cast(SovitsPrompt, chunk.prompt)


def _piece(chunk: Chunk, prior: Tensor) -> Piece:
    """The chunk's frames of a prior, stretched to its speed."""
    prompt, known, speed = _prompt(chunk), len(prior), chunk.prompt.cadence.speed
    total = known if speed == 1 else int(known / speed) + 1
    first, end = (
        math.ceil(FRAMES_PER_TOKEN * max(0, edge - HELD_TOKENS) / speed)
        for edge in (chunk.start, chunk.stop)
    )
    end = total if chunk.last else end
    if speed == 1:
        return Piece(chunk, prior[first:end], first, prompt.timbre)
    # Upstream's grid depends on the segment's length, which a stream does not know yet.
    step = speed if prompt.streamed else known / total
    return Piece(chunk, interpolated(prior, first, end, step), first, prompt.timbre)
