"""Which word each token says, by the attention from `enc_p`'s frames to the text's phones.

It is a stage of its own, which runs the first layers again, so that other callers pay nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.models.contract import Chunks, WordWeights
from stretto.models.gpt_sovits.prior import CROSS_HEADS, FRAMES_PER_TOKEN, own_spans
from stretto.models.layers.packing import Layout, Packing, ranges
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, zeros
from stretto.models.text.words import Words

if TYPE_CHECKING:
    from stretto.models.gpt_sovits.vocoder import Priors, SovitsPrompt

BUCKETS = (256, 1024, 4096)  # tokens, and phones


class WordAttention:
    """A vocoder's `Aligner`.

    The attention's values are replaced by a one-hot column for each phone's word, so its result is
    the weight of each word. Column 0 is that of the marks. The last is that of the text's last
    phone, on which a head rests when it has nothing to read.
    """

    def __init__(self, priors: Priors, hop: int) -> None:
        self.priors, self.hop = priors, hop
        self.columns = priors.encoder.text_width // (2 * CROSS_HEADS)
        self.row_tokens = hop // self.columns  # that share a row of the output
        buckets = [-(-tokens // self.row_tokens) for tokens in BUCKETS]
        self.stage = Stage(self._attend, buckets, self._blank, outputs=True)

    def align(self, chunks: Chunks, program: Program) -> WordWeights:
        prompts = cast("Sequence[SovitsPrompt]", chunks.prompts)
        words = [cast(Words, prompt.words) for prompt in prompts]
        widths = np.array([1 + len(each.spans) for each in words])
        grows = np.array([prompt.streamed and not prompt.cadence.whole for prompt in prompts])
        opening = (chunks.starts == 0) & (chunks.pass_numbers == 0)
        counts = chunks.counts * ((opening | grows) & (widths < self.columns))
        (chosen,), phones = counts.nonzero(), np.array([len(prompt.spoken) for prompt in prompts])

        calls = []  # each one's rows of the output, and its tokens
        for part in self.stage.cut(-(-np.maximum(counts, phones)[chosen] // self.row_tokens)):
            own = chosen[part]
            tokens = chunks.tokens[:, 0][ranges(chunks.offsets[own], counts[own])]
            ends, columns = phones[own].cumsum(), np.concatenate([words[i].of_phones for i in own])
            columns[ends - 1] = self.columns - 1
            keys = ranges(self.priors.text_rows(chunks.slots[own]), phones[own])
            spans = np.stack([FRAMES_PER_TOKEN * counts[own], ends - phones[own], phones[own]], 1)
            padded = np.append(tokens, zeros(-len(tokens) % self.row_tokens))
            size = len(padded) // self.row_tokens
            first = program.add(self.stage, size, padded, spans, keys, columns)
            calls.append((slice(first, first + size), len(tokens)))

        def read(output: Array) -> tuple[Array, Ints]:
            width = widths[chosen].max(initial=1)
            rows = output[:, : self.row_tokens * self.columns]
            rows = rows.reshape(len(output), self.row_tokens, self.columns)[..., :width]
            parts = [rows[own].reshape(-1, width)[:tokens] for own, tokens in calls]
            return np.concatenate([zeros(0, width, dtype=np.float32), *parts]), counts

        return read

    def _blank(self, size: int) -> Sequence[Array]:
        tokens = size * self.row_tokens
        return zeros(tokens), zeros(MOST_ITEMS, 3), zeros(tokens), zeros(tokens)

    def _attend(
        self, size: int, tokens: Tensor, spans: Tensor, keys: Tensor, columns: Tensor
    ) -> Tensor:
        encoder, texts = self.priors.encoder, self.priors.texts.index_select(0, keys)
        one_hot = columns[:, None] == torch.arange(self.columns, device=columns.device)
        texts.unflatten(1, (2, CROSS_HEADS, -1))[:, 1] = one_hot[:, None]
        frames = Packing.of(spans[:, 0], FRAMES_PER_TOKEN * len(tokens))
        x = encoder.frames(tokens, own_spans(frames), Layout.whole(frames))
        heads = encoder.cross_attention.heads(x, texts, spans).float()
        heads = heads.unflatten(0, (-1, FRAMES_PER_TOKEN)).flatten(1, 2)
        reading = heads.argmax(2, keepdim=True) < self.columns - 1
        weights = (heads * reading).sum(1)
        weights[:, -1].zero_()
        weights[:, 0] += 1e-6  # A token at which every head rests is silent.
        weights = (weights / weights.sum(1, keepdim=True)).view(size, -1)
        return F.pad(weights, (0, self.hop - weights.shape[1]))
