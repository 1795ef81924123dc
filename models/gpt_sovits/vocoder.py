"""SoVITS as the contract's `Vocoder`, in three stages: the text, the prior, and the audio.

The prior of a streamed chunk comes from the tokens up to that chunk's end; an unstreamed segment's
comes from all of them. Either way each frame is made once, and goes through the carried flow and
generator, so no sample is repeated or dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stretto.models.contract import Chunks
from stretto.models.gpt_sovits.attention import WordAttention
from stretto.models.gpt_sovits.prior import FRAMES_PER_TOKEN, PriorEncoder
from stretto.models.layers.packing import Packing, ranges
from stretto.models.layers.t2s import T2SPrompt
from stretto.models.layers.vits import Vits
from stretto.models.layers.vits_streams import VitsStreams
from stretto.models.layers.voices import VoiceTable
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, buckets, zeros

MOST_TOKENS = 1500  # in a segment
MOST_PHONES = 600  # about as many as those can speak
MOST_FRAMES = FRAMES_PER_TOKEN * MOST_TOKENS
CALL_PHONES, CALL_TOKENS = 6144, 8192  # enough for a full batch of ordinary sentences
# The prior takes its last tokens for the end of the speech, so their frames wait for the next run.
HELD_TOKENS = 3

# The columns of the table that the stages share, which has a row for each chunk: its slot's first
# row in `texts` and its phones, the same for `priors` and its tokens, and its index in `timbres`.
TEXT, PHONES, PRIOR, TOKENS, VOICE = COLUMNS = range(5)


@dataclass(frozen=True, kw_only=True, eq=False)
class SovitsPrompt(T2SPrompt):
    spoken: Ints  # the phones of the text, without the transcript's
    timbre: Array  # float32 [1, width]; the same array for all of a voice
    streamed: bool


class Priors:
    """The stages that run the encoder, and what they leave for a vocoder's later ones.

    Each slot has a run of rows in `texts` and in `priors`. Row 0 of each takes the padding.
    """

    def __init__(
        self,
        encoder: PriorEncoder,
        timbre_width: int,
        slots: int,
        buckets: Callable[[int, int], Sequence[int]] = buckets,
    ) -> None:
        self.encoder, like = encoder, encoder.codebook.weight
        self.texts = like.new_empty(1 + slots * MOST_PHONES, encoder.text_width)
        self.priors = like.new_empty(1 + slots * MOST_FRAMES, encoder.prior_width)
        self.priors[0] = 0
        self.timbres = VoiceTable(1, timbre_width, like, voices=slots)
        phones, tokens = (
            min(CALL_PHONES, slots * MOST_PHONES),
            min(CALL_TOKENS, slots * MOST_TOKENS),
        )
        self.read = Stage(self._read, buckets(64, phones), _blank)
        self.encode = Stage(self._encode, buckets(32, tokens), _blank)
        self.stages: Sequence[Stage] = [self.encode, self.read, self.timbres.stage]

    @staticmethod
    def slot_bytes(encoder: PriorEncoder, timbre_width: int) -> int:
        text, prior = MOST_PHONES * encoder.text_width, MOST_FRAMES * encoder.prior_width
        return (text + prior + timbre_width) * encoder.codebook.weight.itemsize

    @staticmethod
    def text_rows(slots: Ints) -> Ints:
        return 1 + MOST_PHONES * slots

    def plan(
        self, chunks: Chunks, opening: NDArray[np.bool_], stale: NDArray[np.bool_], program: Program
    ) -> Ints:
        """Read the `opening` chunks' texts, encode the `stale` ones' tokens, and give the table."""
        prompts, counts = cast(Sequence[SovitsPrompt], chunks.prompts), chunks.counts
        table = np.empty((len(prompts), len(COLUMNS)), np.int64)
        table[:, TEXT] = self.text_rows(chunks.slots)
        table[:, PHONES] = [len(prompt.spoken) for prompt in prompts]
        table[:, PRIOR] = 1 + MOST_FRAMES * chunks.slots
        table[:, TOKENS] = counts
        table[:, VOICE] = self.timbres.indices([prompt.timbre for prompt in prompts], program)

        if new := opening.nonzero()[0].tolist():
            rows = table[new]
            for part in self.read.cut(rows[:, PHONES]):
                phones = np.concatenate([prompts[index].spoken for index in new[part]])
                program.add(self.read, len(phones), phones, rows[part])
        if len(indices := stale.nonzero()[0]):
            for part in self.encode.cut(counts[indices]):
                chosen = indices[part]
                tokens = chunks.tokens[:, 0][ranges(chunks.offsets[chosen], counts[chosen])]
                program.add(self.encode, len(tokens), tokens, table[chosen])
        return table

    def _read(self, size: int, phones: Tensor, table: Tensor) -> None:
        packing = Packing.of(table[:, PHONES], size)
        _store(self.texts, table[:, TEXT], packing, self.encoder.read(phones, packing))

    def _encode(self, size: int, tokens: Tensor, table: Tensor) -> None:
        frames = Packing.of(FRAMES_PER_TOKEN * table[:, TOKENS], FRAMES_PER_TOKEN * size)
        text_spans, timbres = table[:, TEXT : PHONES + 1], self._timbres(table)
        priors = self.encoder(tokens, frames, self.texts, text_spans, timbres)
        _store(self.priors, table[:, PRIOR], frames, priors)

    def stretched(
        self, packing: Packing, frames: Tensor, table: Tensor, steps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Frames of a linear resampling of the priors, in which each takes its chunk's step."""
        own = table.index_select(0, packing.owners)
        first, last = own[:, PRIOR], (FRAMES_PER_TOKEN * own[:, TOKENS] - 1).clamp_(min=0)
        places = (frames + 0.5) * steps.index_select(0, packing.owners) - 0.5
        places = places.clamp_(min=0).minimum(last)
        index = places.long()
        below = self.priors.index_select(0, first + index)
        above = self.priors.index_select(0, first + (index + 1).minimum(last))
        return below.lerp_(above, places.frac_()[:, None].to(below.dtype)), self._timbres(table)

    def _timbres(self, table: Tensor) -> Tensor:
        return self.timbres.data[:, 0].index_select(0, table[:, VOICE])


class SovitsVocoder:
    def __init__(self, encoder: PriorEncoder, vits: Vits, slots: int) -> None:
        self.hop, self.priors = vits.hop, Priors(encoder, vits.config.speaker, slots)
        self.streams = VitsStreams(vits, slots, self.priors.stretched, _blank_stretch)
        attention = WordAttention(self.priors, self.hop)
        self.align = attention.align
        self.stages: Sequence[Stage] = [self.streams.stage, *self.priors.stages, attention.stage]

    @staticmethod
    def slot_bytes(encoder: PriorEncoder, vits: Vits) -> int:
        return Priors.slot_bytes(encoder, vits.config.speaker) + VitsStreams.slot_bytes(vits)

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        prompts = cast(Sequence[SovitsPrompt], chunks.prompts)
        streamed, opening = np.array([prompt.streamed for prompt in prompts]), chunks.starts == 0
        table = self.priors.plan(chunks, opening, opening | streamed, program)

        speeds, known = chunks.speeds, FRAMES_PER_TOKEN * chunks.counts
        totals = (known / speeds).astype(np.int64) + (speeds != 1)
        # Upstream's grid depends on the segment's length, which a stream does not know yet.
        steps = np.where(streamed, speeds, known / totals).astype(np.float32)
        edges = np.maximum(np.array([chunks.starts, chunks.stops]) - HELD_TOKENS, 0)
        firsts, ends = np.ceil(FRAMES_PER_TOKEN * edges / speeds).astype(np.int64)
        ends = np.where(chunks.lasts, totals, ends)
        return self.streams.plan(chunks, firsts, ends, lambda p: (table[p], steps[p]), program)


def _store(pool: Tensor, firsts: Tensor, packing: Packing, values: Tensor) -> None:
    """Write each packed sequence to the pool, from its first row on."""
    rows = (firsts.index_select(0, packing.owners) + packing.places) * packing.inside
    pool.index_copy_(0, rows, values)


def _blank(size: int) -> Sequence[Array]:
    return zeros(size), zeros(MOST_ITEMS, len(COLUMNS))


def _blank_stretch(frames: int, chunks: int) -> Sequence[Array]:
    return zeros(chunks, len(COLUMNS)), zeros(chunks, dtype=np.float32)
