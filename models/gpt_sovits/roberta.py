"""Chinese RoBERTa, a BERT by design, which gives each Mandarin phone its character's context."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.models.checkpoints.folder import read_json, read_weights, size_in
from stretto.models.checkpoints.weights import rename, weight_bytes
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits.checkpoint import load_published

WIDTH, POSITIONS, EPSILON = 1024, 512, 1e-12
UNUSED_LAYERS = 2  # the features are the third-last hidden state
WINDOW = POSITIONS - 2  # characters between [CLS] and [SEP]
CONTEXT = 64  # characters that a long text's windows read on each side of those that they keep

PUBLISHED_NAMES = {
    "words.": "bert.embeddings.word_embeddings.",
    "positions.": "bert.embeddings.position_embeddings.",
    "segments.": "bert.embeddings.token_type_embeddings.",
    "input_norm.": "bert.embeddings.LayerNorm.",
    "layers.": "bert.encoder.layer.",
    ".query.": ".attention.self.query.",
    ".key.": ".attention.self.key.",
    ".value.": ".attention.self.value.",
    ".out.": ".attention.output.dense.",
    ".attention_norm.": ".attention.output.LayerNorm.",
    ".up.": ".intermediate.dense.",
    ".down.": ".output.dense.",
    ".feed_norm.": ".output.LayerNorm.",
}
OLDER_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Layer(nn.Module):
    def __init__(self, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.attention_norm = nn.LayerNorm(WIDTH, EPSILON)
        self.up, self.down = nn.Linear(WIDTH, hidden), nn.Linear(hidden, WIDTH)
        self.feed_norm = nn.LayerNorm(WIDTH, EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            project(x).view(1, len(x), self.heads, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape_as(x)
        x = self.attention_norm(x + self.out(attended))
        return self.feed_norm(x + self.down(F.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(self, words: int, layers: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.segments = nn.Embedding(2, WIDTH)
        self.input_norm = nn.LayerNorm(WIDTH, EPSILON)
        self.layers = nn.Sequential(*(Layer(heads, hidden) for _ in range(layers)))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.words(ids) + self.segments.weight[0] + self.positions.weight[: len(ids)]
        return self.layers(self.input_norm(x))


class Roberta:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        with blaming(folder / "config.json"):
            words, layers, heads, hidden = _sizes(read_json(folder / "config.json"))
        self.vocabulary = _read_vocabulary(folder / "tokenizer.json", words)
        path, weights = read_weights(folder)
        last = "|".join(str(layers + index) for index in range(UNUSED_LAYERS))
        unused = re.compile(rf"cls\.|bert\.(pooler\.|.*_ids$|encoder\.layer\.({last})\.)")
        weights = rename({k: v for k, v in weights.items() if not unused.match(k)}, OLDER_NAMES)
        with blaming(path):
            network = load_published(
                lambda: Bert(words, layers, heads, hidden), weights, PUBLISHED_NAMES
            )
        self.network, self.device = network.to(device, dtype), device
        self.weight_bytes = weight_bytes(network)

    def token_ids(self, text: str) -> list[int]:
        """One for each character, where WordPiece would join letters and digits or drop spaces."""
        unknown = self.vocabulary["[UNK]"]
        return [self.vocabulary.get(_folded(character), unknown) for character in text]

    def features(self, text: str, word2ph: Sequence[int]) -> Tensor:
        """[phones, 1024]: each character's row, as many times as `word2ph` says."""
        ids = self.token_ids(text)
        if len(ids) <= WINDOW:
            rows = self._encode(ids)
        else:
            kept, parts = WINDOW - 2 * CONTEXT, []
            for start in range(0, len(ids), kept):
                first = min(max(start - CONTEXT, 0), len(ids) - WINDOW)
                parts.append(self._encode(ids[first : first + WINDOW])[start - first :][:kept])
            rows = torch.cat(parts)
        counts = torch.tensor(word2ph, dtype=torch.int64, device=self.device)
        return rows.repeat_interleave(counts, 0, output_size=sum(word2ph))

    def _encode(self, ids: list[int]) -> Tensor:
        framed = [self.vocabulary["[CLS]"], *ids, self.vocabulary["[SEP]"]]
        return self.network(torch.tensor(framed, device=self.device))[1:-1]


def _folded(character: str) -> str:
    """In lower case and without accents, as the vocabulary has it."""
    parts = unicodedata.normalize("NFD", character.lower())
    return "".join(part for part in parts if unicodedata.category(part) != "Mn")


def _sizes(config: dict[str, Any]) -> tuple[int, int, int, int]:
    layers = size_in(config, "num_hidden_layers", 64) - UNUSED_LAYERS
    heads = size_in(config, "num_attention_heads", WIDTH)
    fixed = {"hidden_size": WIDTH, "hidden_act": "gelu", "layer_norm_eps": EPSILON}
    for key, wanted in fixed.items():
        if config.get(key, wanted) != wanted:
            raise LoadError(f"The config's {key} is not chinese-roberta-wwm-ext-large's, {wanted}.")
    if layers < 1 or WIDTH % heads:
        raise LoadError("The config's num_hidden_layers or num_attention_heads cannot be right.")
    words, hidden = (size_in(config, key, 2**20) for key in ("vocab_size", "intermediate_size"))
    return words, layers, heads, hidden


def _read_vocabulary(path: Path, words: int) -> dict[str, int]:
    model = read_json(path).get("model")
    vocabulary = model.get("vocab") if isinstance(model, dict) else None
    if not isinstance(vocabulary, dict) or not vocabulary.keys() >= {"[CLS]", "[SEP]", "[UNK]"}:
        raise LoadError(f"{path} does not hold a BERT vocabulary.")
    if not all(type(index) is int and 0 <= index < words for index in vocabulary.values()):
        raise LoadError(f"{path} is another model's: it has ids outside this one's {words}.")
    return vocabulary
