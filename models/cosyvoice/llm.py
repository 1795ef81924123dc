"""The language model: text and speech tokens in, one speech token a step out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stretto.kernels.native import PANEL
from stretto.kernels.sampling import sample
from stretto.models.checkpoints.weights import load_weights, rename, tensor_in, under
from stretto.models.contract import Attend, Draw, Prompt, Spans
from stretto.models.layers.qwen import Qwen, QwenConfig
from stretto.models.program import Array, Ints, Program, Stage, buckets, zeros

SPEECH_TOKENS = 6561  # every id from here up stops the row
WINDOW = 10  # a token among this many of the latest is drawn again
BACKBONE = "llm.model.model."


@dataclass(frozen=True)
class Vocabulary:
    """Rows of the one input table: what can be drawn, v2's two markers, and then the text."""

    logits: int
    sos: int
    task: int
    fill: int  # asks for more text
    first_text: int

    def text(self, ids: Iterable[int]) -> list[int]:
        return [self.first_text + each for each in ids]


VOCABULARIES = {
    2: Vocabulary(logits=6564, sos=6564, task=6565, fill=6563, first_text=6566),
    3: Vocabulary(logits=6761, sos=6561, task=6563, fill=6564, first_text=6761),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class LmPrompt(Prompt):
    inputs: Ints  # rows of the input table
    stop_at: int  # the count of tokens at which the row is stopped
    least: int = 0  # below this count, id 6561 is masked
    unfinished: bool = False  # more text is to come, so it can stop only to ask for that
    recent: Sequence[int] = ()  # what earlier parts drew last


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: Vocabulary, qwen: Qwen, table: Tensor, head: nn.Module) -> None:
        super().__init__()
        self.vocabulary, self.qwen, self.head = vocabulary, qwen, head
        self.table = nn.Parameter(table, requires_grad=False)

    @classmethod
    def load(cls, version: int, config: QwenConfig, weights: Mapping[str, Tensor]) -> LanguageModel:
        """From the tensors of `llm.pt`."""
        vocabulary, width = VOCABULARIES[version], config.width

        def tensor(name: str, *shape: int) -> Tensor:
            return tensor_in(weights, name, *shape).float()

        size = vocabulary.logits
        markers = [tensor("llm_embedding.weight", 2, width)] if version == 2 else []
        text = tensor(f"{BACKBONE}embed_tokens.weight", -1, width)
        table = torch.cat([tensor("speech_embedding.weight", size, width), *markers, text])

        spare = -size % PANEL  # outputs that let a CPU pack the head
        bias = tensor("llm_decoder.bias", size) if version == 2 else torch.zeros(size)
        weight = F.pad(tensor("llm_decoder.weight", size, width), (0, 0, 0, spare))
        head = load_weights(
            lambda: nn.Linear(width, size + spare),
            {"weight": weight, "bias": F.pad(bias, (0, spare))},
        )
        layers = rename(under(weights, f"{BACKBONE}layers.", f"{BACKBONE}norm."), {BACKBONE: ""})
        return cls(vocabulary, Qwen.load(config, layers), table, head)

    def place(self, device: torch.device, dtype: torch.dtype) -> None:
        """The head stays in float32: in 16 bits, logits overflow or tie."""
        self.qwen.to(device, dtype)
        self.table.data = self.table.to(device, dtype)
        self.head.to(device)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.head(hidden.float())
        return logits[:, : self.vocabulary.logits]


def sample_aware_of_repeats(logits: Tensor, recent: Tensor, draw: Draw) -> Tensor:
    """Draw from the nucleus. If that repeats a `recent` token, draw from all the others instead.

    `recent` is [batch, window], with -1 for none. Temperature 0 is a plain argmax.
    """
    # This nucleus has the token that crosses top-p and the op's does not, so it becomes a top-k.
    ranked = logits.softmax(1).sort(descending=True).values
    nucleus = 1 + (ranked.cumsum(1)[:, :-1] < draw.top_p[:, None]).sum(1)
    top_k = torch.where(draw.top_k > 0, draw.top_k.minimum(nucleus), nucleus)
    seen = logits.new_zeros(len(logits), 1 + logits.shape[1], dtype=torch.bool)
    seen = seen.scatter_(1, recent + 1, True)[:, 1:].contiguous()
    off, places = torch.ones_like(draw.top_p), 2 * draw.positions
    first, _ = sample(logits, seen, draw.temperature, top_k, off, draw.penalty, draw.keys, places)

    again = (recent == first[:, None]).any(1) & (draw.temperature > 0)
    others = logits.scatter(1, first[:, None], -torch.inf)
    temperature = draw.temperature * again  # an argmax is cheaper, for the rows that ignore it
    second, _ = sample(
        others, seen, temperature, torch.zeros_like(top_k), off, draw.penalty, draw.keys, places + 1
    )
    return torch.where(again, second, first)


class LmDecoder:
    """The contract's `Decoder` for a `LanguageModel`."""

    buckets: Sequence[int] = buckets(32, 4096)
    stages: Sequence[Stage] = ()

    def __init__(self, network: LanguageModel, rows: int) -> None:
        self.network, table = network, network.table
        self.hidden = table.new_zeros(rows, table.shape[1])
        # For each row: its prompt's `stop_at`, `least` and `unfinished`, then the window.
        self.state = table.new_zeros(rows, 3 + WINDOW, dtype=torch.int64)
        self.ids = torch.arange(network.vocabulary.logits, device=table.device)

    def inputs(self, prompts: Sequence[Prompt], program: Program) -> Sequence[Array]:
        ours = cast(Sequence[LmPrompt], prompts)
        states = [
            [p.stop_at, p.least, p.unfinished, *[*[-1] * WINDOW, *p.recent][-WINDOW:]] for p in ours
        ]
        return np.concatenate([prompt.inputs for prompt in ours]), np.array(states, np.int64)

    def blank(self, positions: int, spans: int) -> Sequence[Array]:
        return zeros(positions), zeros(spans, self.state.shape[1])

    def embed(self, spans: Spans, *inputs: Tensor) -> Tensor:
        ids, states = inputs
        self.state.index_copy_(0, spans.rows, states)
        return self.network.table.index_select(0, ids)

    def layers(self, x: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return self.network.qwen(x, positions, attend)

    def step(self, rows: Tensor, draw: Draw, attend: Attend) -> tuple[Tensor, Tensor]:
        network, state, ids = self.network, self.state[rows], self.ids
        stop_at, least, unfinished, recent = state[:, 0], state[:, 1], state[:, 2] > 0, state[:, 3:]
        stops = ids >= SPEECH_TOKENS
        early = (ids == SPEECH_TOKENS) & (draw.counts < least)[:, None]
        masked = torch.where(
            unfinished[:, None],
            stops & (ids != network.vocabulary.fill),
            early | (stops & ~draw.may_stop[:, None]),
        )
        logits = network.logits(self.hidden[rows]).masked_fill(masked, -torch.inf)
        drawn = sample_aware_of_repeats(logits, recent, draw)

        self.state[rows] = torch.cat([state[:, :3], recent[:, 1:], drawn[:, None]], dim=1)
        self.hidden[rows] = network.qwen(network.table[drawn], draw.positions, attend)
        due = (draw.counts >= stop_at) & (unfinished | draw.may_stop)
        return drawn[:, None], due | (drawn >= SPEECH_TOKENS)
