"""The starter's tokens to audio: refiner, then Piper's flow and generator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from stretto.models.contract import Chunks, WordWeights
from stretto.models.layers.packing import Packing, ranges
from stretto.models.layers.t2s import T2SPrompt
from stretto.models.layers.vits import Vits
from stretto.models.layers.vits_streams import VitsStreams
from stretto.models.program import Array, Ints, Program, Stage, buckets, zeros
from stretto.models.starter import tokens
from stretto.models.starter.refiner import GAP, WIDTH, Refiner
from stretto.models.starter.tokens import FRAMES_PER_TOKEN, LONGEST_PHONE, PLACES
from stretto.models.text.words import Words

SCRIPT_BUCKETS = buckets(128, 4096)
ONSET_TOKENS = 1  # by which a phone is heard before its own tokens
MOST_TOKENS_PER_FRAME = 2  # at the fastest speed


class StarterVocoder:
    """The contract's `Vocoder`. Its stream equals its whole audio, however it is chunked."""

    def __init__(self, refiner: Refiner, vits: Vits, slots: int) -> None:
        self.refiner, self.hop = refiner, vits.hop
        self.streams = VitsStreams(vits, slots, self._prior, self._blank)
        # `PLACES` rows for each slot's script as the refiner has read it, after as many of scratch.
        self.scripts = refiner.prior.weight.new_zeros((1 + slots) * PLACES, WIDTH)
        self.read_stage = Stage(self._read, SCRIPT_BUCKETS, lambda size: [zeros(size, 2)])
        self.stages: Sequence[Stage] = [self.read_stage, self.streams.stage]

    @staticmethod
    def slot_bytes(vits: Vits) -> int:
        return VitsStreams.slot_bytes(vits) + PLACES * WIDTH * vits.pre.weight.itemsize

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        scripts = [prompt.phones for prompt in cast(Sequence[T2SPrompt], chunks.prompts)]
        lengths, bases = np.array(list(map(len, scripts))), (1 + chunks.slots) * PLACES
        if len(new := np.flatnonzero(chunks.starts == 0)):
            self._plan_reads([scripts[index] for index in new], lengths[new], bases[new], program)

        timings = _timings(chunks, lengths, bases)
        offsets = [0, *(chunks.stops - chunks.starts).cumsum().tolist()]
        edges = FRAMES_PER_TOKEN * np.stack([chunks.starts, chunks.stops], 1)
        firsts, ends = np.ceil(edges.T / chunks.speeds).astype(np.int64)

        def inputs(part: slice) -> Sequence[Array]:
            own = timings[offsets[part.start] : offsets[part.stop]]
            # Frames that only flush the lag still need a token to point at.
            return own if len(own) else zeros(1, 3), edges[part], chunks.speeds[part]

        return self.streams.plan(chunks, firsts, ends, inputs, program)

    def align(self, chunks: Chunks, program: Program) -> WordWeights:
        """The contract's `Aligner`. A token names the phone that it says, so there is no doubt."""
        scripts = [cast(Words, prompt.words).of_phones for prompt in chunks.prompts]
        lengths, counts = np.array(list(map(len, scripts))), chunks.counts
        # The teacher's blank after each phone is already the onset of the next.
        ahead = np.arange(len(chunks.tokens)) + ONSET_TOKENS
        codes = chunks.tokens[ahead.clip(max=(chunks.offsets + counts - 1).repeat(counts)), 0]
        places = (codes // LONGEST_PHONE).clip(max=(lengths - 1).repeat(counts))
        said = np.concatenate(scripts)[places + (lengths.cumsum() - lengths).repeat(counts)]
        width = 1 + max(len(cast(Words, prompt.words).spans) for prompt in chunks.prompts)
        return lambda _: (np.eye(width, dtype=np.float32)[said], counts)

    def _plan_reads(
        self, scripts: Sequence[Ints], lengths: Ints, bases: Ints, program: Program
    ) -> None:
        for part in self.read_stage.cut(lengths + GAP):
            sizes = lengths[part]
            ends = (sizes + GAP).cumsum()
            table, places = zeros(ends[-1], 2), ranges(ends - GAP - sizes, sizes)
            table[places, 0] = np.concatenate(scripts[part])
            table[places, 1] = ranges(bases[part], sizes)
            program.add(self.read_stage, len(table), table)

    def _read(self, size: int, table: Tensor) -> None:
        """A row of the table is a phone and its row of `scripts`, or zeros between scripts."""
        phones, rows = table.unbind(1)
        self.scripts.index_copy_(0, rows, self.refiner.read(phones, rows > 0))

    def _blank(self, frames: int, chunks: int) -> Sequence[Array]:
        most_tokens = MOST_TOKENS_PER_FRAME * (frames + chunks)
        return zeros(most_tokens, 3), zeros(chunks, 2), zeros(chunks, dtype=np.float64)

    def _prior(
        self, packing: Packing, frames: Tensor, timings: Tensor, edges: Tensor, speeds: Tensor
    ) -> tuple[Tensor, None]:
        """Speed drops or repeats frames of the prior, which changes the pace and leaves the pitch.

        `edges` has each chunk's first and end frame at normal speed.
        """
        rows, before, after = timings.unbind(1)
        priors = self.refiner(self.scripts.index_select(0, rows), before, after)
        starts, stops = edges.unbind(1)
        shifts, owners = (stops - starts).cumsum(0) - stops, packing.owners
        sources = torch.clamp((frames * speeds[owners]).long(), starts[owners], stops[owners] - 1)
        return priors.index_select(0, (sources + shifts[owners]).clamp_(min=0)), None


def _timings(chunks: Chunks, lengths: Ints, bases: Ints) -> Ints:
    """For each new token: its row of `scripts`, and its phone's tokens before and after."""
    counts = chunks.stops - chunks.starts
    earlier = np.minimum(chunks.starts, LONGEST_PHONE - 1)  # enough to find where a phone began
    sizes = earlier + counts
    codes = chunks.tokens[ranges(chunks.offsets + chunks.starts - earlier, sizes), 0]
    # With rows for places, no phone runs on from one chunk into the next.
    rows, before, after = tokens.decode(codes + (bases * LONGEST_PHONE).repeat(sizes))
    rows = np.minimum(rows, (bases + lengths - 1).repeat(sizes))
    return np.stack([rows, before, after], 1)[ranges(sizes.cumsum() - counts, counts)]
