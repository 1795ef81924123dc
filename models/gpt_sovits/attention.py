"""Which word each token says, by the attention from `enc_p`'s frames to the text's phones.

It is a stage of its own, which runs the first layers again, so that other callers pay nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.models.contract import Chunks
from stretto.models.gpt_sovits.prior import CROSS_HEADS, FRAMES_PER_TOKEN, own_spans
from stretto.models.layers.packing import Layout, Packing, ranges
from stretto.models.program import MOST_ITEMS, Array, Program, Stage, zeros
from stretto.models.text.words import Words

if TYPE_CHECKING:
    from stretto.models.gpt_sovits.vocoder import Priors, SovitsPrompt

BUCKETS = (256, 1024, 4096)  # tokens, and phones


class WordAttention:
    """A vocoder's `Aligner`. It gives a row of output for each token.

    The attention's values are replaced by a one-hot column for each phone's word, so its result is
    the weight of each word. Column 0 is that of the marks. The last is that of the text's last
    phone, on which a head rests when it has nothing to read.
    """

    def __init__(self, priors: Priors, hop: int) -> None:
        self.priors, self.hop = priors, hop
        self.columns = priors.encoder.text_width // (2 * CROSS_HEADS)
        self.stage = Stage(self._attend, BUCKETS, _blank, outputs=True)

    def align(self, chunks: Chunks, program: Program) -> Callable[[Array], list[Array | None]]:
        prompts = cast("Sequence[SovitsPrompt]", chunks.prompts)
        words = [cast(Words, prompt.words) for prompt in prompts]
        widths = np.array([1 + len(each.spans) for each in words])
        grows = np.array([prompt.streamed and not prompt.cadence.whole for prompt in prompts])
        opening = (chunks.starts == 0) & (chunks.pass_numbers == 0)
        (chosen,) = ((opening | grows) & (widths < self.columns)).nonzero()
        counts, phones = chunks.counts, np.array([len(prompt.spoken) for prompt in prompts])

        rows: dict[int, int] = {}  # of the output, by chunk
        for part in self.stage.cut(np.maximum(counts, phones)[chosen]):
            own = chosen[part]
            tokens = chunks.tokens[:, 0][ranges(chunks.offsets[own], counts[own])]
            ends, columns = phones[own].cumsum(), np.concatenate([words[i].of_phones for i in own])
            columns[ends - 1] = self.columns - 1
            keys = ranges(self.priors.text_rows(chunks.slots[own]), phones[own])
            spans = np.stack([FRAMES_PER_TOKEN * counts[own], ends - phones[own], phones[own]], 1)
            first = program.add(self.stage, len(tokens), tokens, spans, keys, columns)
            rows.update(zip(own, first + counts[own].cumsum() - counts[own], strict=True))

        return lambda output: [
            output[rows[index] :][:count, :width].copy() if index in rows else None
            for index, (count, width) in enumerate(zip(counts, widths, strict=True))
        ]

    def _attend(
        self, size: int, tokens: Tensor, spans: Tensor, keys: Tensor, columns: Tensor
    ) -> Tensor:
        encoder, texts = self.priors.encoder, self.priors.texts.index_select(0, keys)
        one_hot = columns[:, None] == torch.arange(self.columns, device=columns.device)
        texts.unflatten(1, (2, CROSS_HEADS, -1))[:, 1] = one_hot[:, None]
        frames = Packing.of(spans[:, 0], FRAMES_PER_TOKEN * size)
        x = encoder.frames(tokens, own_spans(frames), Layout.whole(frames))
        heads = encoder.cross_attention.heads(x, texts, spans).float()
        heads = heads.unflatten(0, (size, FRAMES_PER_TOKEN)).flatten(1, 2)
        reading = heads.argmax(2, keepdim=True) < self.columns - 1
        weights = (heads * reading).sum(1)[:, :-1]
        weights[:, 0] += 1e-6  # A token at which every head rests is silent.
        weights /= weights.sum(1, keepdim=True)
        return F.pad(weights, (0, self.hop - weights.shape[1]))


def _blank(size: int) -> Sequence[Array]:
    return zeros(size), zeros(MOST_ITEMS, 3), zeros(size), zeros(size)
