"""The flow and HiFT as the contract's `Vocoder`.

A stream's mel is solved chunk by chunk. An unstreamed segment is one chunk, in which every frame
sees every other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from stretto.models.contract import Chunks
from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.cosyvoice.flow.streams import FlowPiece, FlowStreams
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.hift.streams import HiftPieces, HiftStreams
from stretto.models.cosyvoice.interleave import Interleave
from stretto.models.cosyvoice.llm import SPEECH_TOKENS, LmPrompt
from stretto.models.program import Ints, Program, Stage

SILENT_TOKENS = {2: (), 3: (1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323)}  # by version
SILENT = {version: np.isin(range(SPEECH_TOKENS), ids) for version, ids in SILENT_TOKENS.items()}
LONGEST_SILENCE = 5  # in tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class CosyPrompt(LmPrompt):
    voice: FlowVoice
    streamed: bool
    most_kept: int  # of the flow's pages, besides its voice's

    @property
    def page_owner(self) -> object:
        return self.sequel.page_owner if isinstance(self.sequel, Interleave) else self


def without_long_silences(tokens: Ints, counts: Ints, version: int) -> list[Ints]:
    """The tokens of each segment, from those of all, which lie end to end."""
    places, ends = np.arange(len(tokens)), counts.cumsum()
    before = (ends - counts - 1).repeat(counts)  # each segment's first token
    last_sound = np.maximum.accumulate(np.where(SILENT[version][tokens], before, places))
    kept = np.flatnonzero(places - last_sound <= LONGEST_SILENCE)
    tokens, edges = tokens[kept], kept.searchsorted(ends).tolist()
    return [tokens[first:end] for first, end in zip([0, *edges], edges, strict=False)]


def stretched(
    known: Ints, speeds: NDArray[np.float64], streamed: NDArray[np.bool_], lasts: NDArray[np.bool_]
) -> tuple[Ints, NDArray[np.float64]]:
    """How many frames at each speed no later mel can change, and the `known` that each takes."""
    totals = np.where(lasts, np.maximum(known / speeds, 1), (known - 1) / speeds).astype(np.int64)
    totals = np.where((speeds == 1) | (known == 0), known, totals)
    # Upstream's grid depends on the segment's length, which a stream does not know yet.
    return totals, np.where(streamed | (known == 0), speeds, known / np.maximum(totals, 1))


class CosyVocoder:
    def __init__(self, version: int, flow: Flow, hift: Hift, slots: int) -> None:
        self.version, self.hop = version, hift.hop
        self.flow = FlowStreams(flow, slots)
        self.hift = HiftStreams(hift, slots, self.flow.mels)
        self.stages: Sequence[Stage] = (*self.flow.stages, *self.hift.stages)

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        prompts = cast(Sequence[CosyPrompt], chunks.prompts)
        streamed = np.array([prompt.streamed for prompt in prompts])
        slots, firsts, lasts = chunks.slots, chunks.starts == 0, chunks.lasts
        tokens = without_long_silences(chunks.tokens[:, 0], chunks.counts, self.version)
        facts = zip(slots.tolist(), prompts, tokens, firsts.tolist(), lasts.tolist(), strict=True)
        pieces = [
            FlowPiece(slot, p.page_owner, p.voice, own, p.streamed, first, last, p.most_kept)
            for slot, p, own, first, last in facts
        ]
        known = self.flow.plan(pieces, program)
        totals, steps = stretched(known, chunks.speeds, streamed, lasts)
        noise = chunks.keys, chunks.noise_scales
        return self.hift.plan(
            HiftPieces(slots, firsts, lasts, known, totals, steps, *noise), program
        )
