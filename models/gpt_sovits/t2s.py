"""GPT-SoVITS's text-to-semantic decoder, at any size: phones in, one code a step out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.cache import CacheShape
from stretto.kernels.norm import add_layer_norm
from stretto.kernels.sampling import sample
from stretto.models.checkpoints.weights import load_weights, rename
from stretto.models.contract import Attend, Draw, Prompt
from stretto.models.layers.positions import sinusoids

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
    phones: Tensor  # the reference transcript's, then the text's
    tokens: Tensor  # of the reference clip; may be empty
    bert: Tensor | None = None  # [phones, bert_width]; None stands for zeros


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

    def embed_phones(self, phones: Tensor, bert: Tensor | None = None) -> Tensor:
        x = self.phones(phones) + self.phone_alpha * self.waves[: phones.shape[-1]]
        if self.bert is None:
            return x
        return x + (self.bert.bias if bert is None else self.bert(bert.to(x)))

    def embed_tokens(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return torch.addcmul(self.tokens(tokens), self.token_alpha, self.waves[positions])

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        for block in self.blocks:
            x = block(x, attend)
        return x


class T2SDecoder:
    """The contract's `Decoder` for a `T2S` network."""

    def __init__(self, network: T2S, rows: int) -> None:
        self.network = network
        config, like = network.config, network.waves
        self.end = config.tokens - 1
        self.hidden = like.new_zeros(rows, config.width)
        self.seen = like.new_zeros(rows, config.tokens, dtype=torch.bool)
        self.prompt_tokens = like.new_zeros(rows, dtype=torch.int64)

    def embed(self, prompts: Sequence[Prompt], rows: Tensor) -> Tensor:
        network, device = self.network, rows.device
        parts = []
        seen = torch.zeros(len(prompts), network.config.tokens, dtype=torch.bool)
        for index, prompt in enumerate(cast(Sequence[T2SPrompt], prompts)):
            positions = torch.arange(len(prompt.tokens), device=device)
            parts.append(network.embed_phones(prompt.phones.to(device), prompt.bert))
            parts.append(network.embed_tokens(prompt.tokens.to(device), positions))
            seen[index, prompt.tokens] = True
        self.prompt_tokens[rows] = torch.tensor([len(part) for part in parts[1::2]], device=device)
        self.seen[rows] = seen.to(device)
        return torch.cat(parts)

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
