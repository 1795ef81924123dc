"""GPT-SoVITS's text-to-semantic decoder, at any size: phones in, one code a step out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.cache import CacheShape
from stretto.kernels.norm import add_layer_norm
from stretto.kernels.sampling import sample
from stretto.models.checkpoints.weights import load_weights, rename
from stretto.models.contract import Attend, Draw, Prompt, Spans
from stretto.models.layers.packing import Packing
from stretto.models.layers.positions import sinusoids
from stretto.models.layers.voices import VoiceTable
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, buckets, zeros

MOST_TRANSCRIPT_PHONES = 400
MOST_PREFILL_POSITIONS = 8192
BERT_ROWS = 256  # in one call: each call uploads them all, and a sentence has about 100

# Parts of a published tensor's name, and ours.
PUBLISHED_NAMES = {
    "model.": "",
    "ar_text_embedding.word_embeddings": "phones",
    "ar_audio_embedding.word_embeddings": "tokens",
    "ar_text_position.alpha": "phone_alpha",
    "ar_audio_position.alpha": "token_alpha",
    "ar_predict_layer": "head",
    "bert_proj": "bert",
    "h.layers": "blocks",
    "self_attn.in_proj_": "qkv.",
    "self_attn.out_proj": "out",
    "linear1": "up",
    "linear2": "down",
}


@dataclass(frozen=True)
class T2SConfig:
    layers: int
    width: int
    heads: int
    phones: int
    tokens: int  # the last one ends the segment
    bert_width: int  # 0 for a model that takes no BERT features
    positions: int  # of the longest segment: phones, prompt tokens and new tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class T2SPrompt(Prompt):
    phones: Ints  # the reference transcript's, then the text's
    tokens: Ints  # of the reference clip; may be empty
    # BERT features are float32 [n, bert_width]. Phones that have none get zeros.
    bert: Array | None = None  # of the last n phones
    transcript_bert: Array | None = None  # of the first n; the same array for all of a voice


class Block(nn.Module):
    """A post-norm transformer block."""

    def __init__(self, index: int, width: int, heads: int) -> None:
        super().__init__()
        self.index, self.heads = index, heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.norm1 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        norm1, norm2 = self.norm1, self.norm2
        q, k, v = self.qkv(x).view(len(x), 3, self.heads, -1).unbind(1)
        heard = self.out(attend(self.index, q, k, v).flatten(1))
        x = add_layer_norm(heard, x, norm1.weight, norm1.bias, norm1.eps)
        fed = self.down(F.relu(self.up(x), inplace=True))
        return add_layer_norm(fed, x, norm2.weight, norm2.bias, norm2.eps)


class T2S(nn.Module):
    """The network. Phones and tokens each count their positions from 0."""

    waves: Tensor

    def __init__(self, config: T2SConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.phones = nn.Embedding(config.phones, width)
        self.tokens = nn.Embedding(config.tokens, width)
        self.bert = nn.Linear(config.bert_width, width) if config.bert_width else None
        self.phone_alpha = nn.Parameter(torch.ones(1))
        self.token_alpha = nn.Parameter(torch.ones(1))
        self.blocks = nn.ModuleList(Block(i, width, config.heads) for i in range(config.layers))
        self.head = nn.Linear(width, config.tokens, bias=False)
        self.register_buffer("waves", sinusoids(config.positions, width), persistent=False)

    @classmethod
    def load(cls, config: T2SConfig, weights: Mapping[str, Tensor]) -> T2S:
        """Build the network from tensors under the published names or ours."""
        return load_weights(lambda: cls(config), rename(weights, PUBLISHED_NAMES))

    @property
    def cache_shape(self) -> CacheShape:
        config = self.config
        return CacheShape(
            config.layers, config.heads, config.width // config.heads, config.positions
        )

    def embed_phones(
        self, phones: Tensor, bert: Tensor | None = None, positions: Tensor | None = None
    ) -> Tensor:
        waves = self.waves[: phones.shape[-1]] if positions is None else self.waves[positions]
        x = self.phones(phones) + self.phone_alpha * waves
        if self.bert is None:
            return x
        return x + (self.bert.bias if bert is None else self.bert(bert.to(x)))

    def embed_tokens(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return torch.addcmul(self.tokens(tokens), self.token_alpha, self.waves[positions])

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        for block in self.blocks:
            x = block(x, attend)
        return x


class BertFeatures:
    """Takes BERT features to the device ahead of a prefill, so that one with none uploads only ids.

    A transcript's stay in a `VoiceTable`. The texts' lie end to end in `texts`, after a row of
    zeros, until the next prefill.
    """

    def __init__(self, config: T2SConfig, positions: int, voices: int, like: Tensor) -> None:
        width, longest = config.bert_width, min(MOST_TRANSCRIPT_PHONES, config.positions)
        self.transcripts = VoiceTable(longest, width, like, voices)
        self.texts = like.new_empty(1 + positions, width)
        self.texts[0] = 0
        self.stage = Stage(
            self._store, [BERT_ROWS], lambda n: (zeros(n), zeros(n, width, dtype=np.float32))
        )
        self.stages = [self.stage, self.transcripts.stage]

    @staticmethod
    def most_bytes(network: T2S) -> int:
        rows = (1 + MOST_ITEMS) * MOST_TRANSCRIPT_PHONES + 1 + MOST_PREFILL_POSITIONS
        return rows * network.config.bert_width * network.waves.itemsize

    def place(self, prompts: Sequence[T2SPrompt], table: Ints, program: Program) -> None:
        """Fill in each prompt's voice, how many rows of `texts` it has, and where those end."""
        if any(prompt.transcript_bert is not None for prompt in prompts):
            table[:, 0] = self.transcripts.indices([p.transcript_bert for p in prompts], program)
        if texts := [prompt.bert for prompt in prompts if prompt.bert is not None]:
            table[:, 1] = [0 if prompt.bert is None else len(prompt.bert) for prompt in prompts]
            table[:, 2] = 1 + table[:, 1].cumsum()
            features = np.concatenate(texts, dtype=np.float32)
            for first in range(0, len(features), BERT_ROWS):
                part = features[first : first + BERT_ROWS]
                program.add(self.stage, len(part), 1 + first + np.arange(len(part)), part)

    def gather(self, table: Tensor, places: Tensor, phones: Tensor) -> Tensor:
        """The features at each position, given its prompt's row of the table and its phones."""
        (voices, counts, ends), data = table.unbind(1), self.transcripts.data
        left, longest = phones - places, data.shape[1]
        of_text = torch.where((left > 0) & (left <= counts), ends - left, 0)
        of_transcript = torch.where(places < longest, voices * longest + places, 0)
        transcript = data.flatten(0, 1).index_select(0, of_transcript)
        return transcript.add_(self.texts.index_select(0, of_text))

    def _store(self, size: int, rows: Tensor, features: Tensor) -> None:
        self.texts.index_copy_(0, rows, features.to(self.texts.dtype))


class T2SDecoder:
    """The contract's `Decoder` for a `T2S` network."""

    def __init__(self, network: T2S, rows: int) -> None:
        self.network = network
        config, like = network.config, network.waves
        self.end = config.tokens - 1
        self.hidden = like.new_zeros(rows, config.width)
        self.seen = like.new_zeros(rows, config.tokens, dtype=torch.bool)
        self.prompt_tokens = like.new_zeros(rows, dtype=torch.int64)
        spans = min(rows, MOST_ITEMS)
        most = max(min(spans * config.positions, MOST_PREFILL_POSITIONS), config.positions)
        self.buckets: Sequence[int] = buckets(64, most)
        self.bert = BertFeatures(config, most, spans, like) if config.bert_width else None
        self.stages: Sequence[Stage] = self.bert.stages if self.bert else []

    def inputs(self, prompts: Sequence[Prompt], program: Program) -> Sequence[Array]:
        """The ids end to end, and for each prompt: its phones, its tokens, and its features."""
        ours = cast(Sequence[T2SPrompt], prompts)
        parts = [part for prompt in ours for part in (prompt.phones, prompt.tokens)]
        table = zeros(len(ours), 5)
        table[:, :2] = np.fromiter(map(len, parts), np.int64).reshape(-1, 2)
        if self.bert:
            self.bert.place(ours, table[:, 2:], program)
        return np.concatenate(parts), table

    def blank(self, positions: int, spans: int) -> Sequence[Array]:
        return zeros(positions), zeros(spans, 5)

    def embed(self, spans: Spans, *inputs: Tensor) -> Tensor:
        (ids, table), network = inputs, self.network
        _, _, owners, places, inside = Packing.of(table[:, 0] + table[:, 1], len(ids))
        own = table.index_select(0, owners)
        phones = own[:, 0]
        is_token = inside & (places >= phones)

        seen = self.seen.new_zeros(len(table), self.end + 2)  # the last column takes the phones
        columns = torch.where(is_token, ids, self.end + 1)
        seen.view(-1).index_fill_(0, owners * seen.shape[1] + columns, True)
        self.seen.index_copy_(0, spans.rows, seen[:, :-1])
        self.prompt_tokens.index_copy_(0, spans.rows, table[:, 1])

        bert = self.bert.gather(own[:, 2:], places, phones) if self.bert else None
        return torch.where(
            is_token[:, None],
            network.embed_tokens(ids * is_token, (places - phones) * is_token),
            network.embed_phones(ids * ~is_token, bert, places),
        )

    def layers(self, x: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return self.network(x, attend)

    def step(self, rows: Tensor, draw: Draw, attend: Attend) -> tuple[Tensor, Tensor]:
        network, seen = self.network, self.seen[rows]
        logits = network.head(self.hidden[rows])
        logits[:, self.end].masked_fill_(~draw.may_stop, -torch.inf)
        drawn, best = sample(
            logits, seen, draw.temperature, draw.top_k, draw.top_p, draw.penalty,
            draw.keys, draw.counts,
        )  # fmt: skip
        tokens = drawn[:, None]
        self.seen[rows] = seen.scatter_(1, tokens, True)
        x = network.embed_tokens(drawn, self.prompt_tokens[rows] + draw.counts)
        self.hidden[rows] = network(x, attend)
        return tokens, (drawn == self.end) | (best == self.end)
