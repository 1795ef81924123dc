"""Chinese RoBERTa, a BERT by design, which gives each Mandarin phone its character's context."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stretto.models.checkpoints.config import Config, read_json, require, size_in
from stretto.models.checkpoints.folder import read_weights
from stretto.models.checkpoints.weights import load_weights, rename, weight_bytes
from stretto.models.errors import LoadError, blaming, require_extra

WIDTH, POSITIONS, EPSILON = 1024, 512, 1e-12
UNUSED_LAYERS = 2  # the features are the third-last hidden state
WINDOW = POSITIONS - 2  # characters between [CLS] and [SEP]
CONTEXT = 64  # characters that a long text's windows read on each side of those that they keep

OLDER_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Bert(nn.Module):
    """transformers' network, from [length] ids to [length, 1024]."""

    def __init__(self, sizes: dict[str, Any]) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)
        # No checkpoint fills these, so `forward` gives their values.
        del self.bert.embeddings.position_ids, self.bert.embeddings.token_type_ids

    def forward(self, ids: Tensor) -> Tensor:
        places = torch.arange(len(ids), device=ids.device)[None]
        output = self.bert(ids[None], position_ids=places, token_type_ids=torch.zeros_like(places))
        return output.last_hidden_state[0]


class Roberta:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        require_extra("gpt-sovits", "transformers")
        with blaming(folder / "config.json"):
            sizes = _sizes(read_json(folder / "config.json"))
        self.vocabulary = _read_vocabulary(folder / "tokenizer.json", sizes["vocab_size"])
        path, weights = read_weights(folder)
        last = "|".join(str(sizes["num_hidden_layers"] + index) for index in range(UNUSED_LAYERS))
        unused = re.compile(rf"cls\.|bert\.(pooler\.|.*_ids$|encoder\.layer\.({last})\.)")
        weights = rename({k: v for k, v in weights.items() if not unused.match(k)}, OLDER_NAMES)
        with blaming(path):
            network = load_weights(lambda: Bert(sizes), weights)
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


def _sizes(config: Config) -> dict[str, Any]:
    """As for HuBERT, no other setting reaches transformers."""
    layers = size_in(config, "num_hidden_layers", 64) - UNUSED_LAYERS
    heads = size_in(config, "num_attention_heads", WIDTH)
    require(config, hidden_size=WIDTH, hidden_act="gelu", layer_norm_eps=EPSILON)
    if layers < 1 or WIDTH % heads:
        raise LoadError("The config's num_hidden_layers or num_attention_heads cannot be right.")
    sizes = {key: size_in(config, key) for key in ("vocab_size", "intermediate_size")}
    return sizes | {"hidden_size": WIDTH, "num_hidden_layers": layers, "num_attention_heads": heads}


def _read_vocabulary(path: Path, words: int) -> dict[str, int]:
    model = read_json(path).get("model")
    vocabulary = model.get("vocab") if isinstance(model, dict) else None
    if not isinstance(vocabulary, dict) or not vocabulary.keys() >= {"[CLS]", "[SEP]", "[UNK]"}:
        raise LoadError(f"{path} does not hold a BERT vocabulary.")
    if not all(type(index) is int and 0 <= index < words for index in vocabulary.values()):
        raise LoadError(f"{path} is another model's: it has ids outside this one's {words}.")
    return vocabulary
