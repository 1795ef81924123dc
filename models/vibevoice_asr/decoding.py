"""The language model: a prompt of text and audio, read in parts, and then greedy tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Attend, Cadence, Draw, Prompt, Sequel, Span, Spans, Spec
from stretto.models.layers.qwen import Qwen
from stretto.models.program import Array, Ints, Program, Stage, zeros
from stretto.models.recognition import Decoding, Transcript
from stretto.models.request import Request, Sampling
from stretto.models.vibevoice_asr.chat import Chat, parse

COLUMNS, MOST_TOKENS = 65_536, 32_768  # an hour's prompt has 27,000 positions
PART_POSITIONS = {"cpu": 64, "cuda": 512}  # short enough to fit between a stream's chunks
LEAST_TOKENS, TOKENS_A_SECOND = 256, 30  # several times what fast speech needs: ends a loop
CADENCE = Cadence(0.1, (16,), piecemeal=True)
AUDIO = -1  # among a prompt's ids, a position that takes its projected latent


@dataclass(frozen=True, kw_only=True, eq=False)
class Part(Prompt):
    ids: Ints
    latents: Array  # float32, a row for each id. Projected, they would take 19 times the memory.


class Parts(Sequel):
    """Parts that are all known from the start."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.taken = parts, 0

    def resumes_after(self, stop: NDArray[np.int64]) -> bool:
        return False

    def take(self, tokens: NDArray[np.int64]) -> Part:
        self.taken += 1
        return self.parts[self.taken - 1]

    def rewind(self) -> None:
        self.taken = 0


class Writer(Decoding):
    def __init__(
        self, qwen: Qwen, table: nn.Embedding, head: nn.Module, projector: nn.Module, chat: Chat
    ) -> None:
        self.qwen, self.table, self.head, self.chat = qwen, table, head, chat
        self.projector = projector
        firsts = projector.acoustic_linear_1, projector.semantic_linear_1
        self.latent_widths = [cast(nn.Linear, layer).in_features for layer in firsts]
        self.part_positions = PART_POSITIONS[table.weight.device.type]
        self.spec = Spec(
            sample_rate=24_000,
            cache=qwen.config.cache_shape(COLUMNS),
            sampling=Sampling(0.0, 0, 1.0, 1.0, 0.0, 0, MOST_TOKENS),
            weight_bytes=weight_bytes(qwen, table, head, projector),
            slot_bytes=0,
            device=table.weight.device,
            dtype=table.weight.dtype,
        )

    def prompt(self, latents: Array, seconds: float, hotwords: str) -> Prompt:
        before, after = self.chat.around_audio(seconds, hotwords)
        ids, parts = np.array([*before, *[AUDIO] * len(latents), *after]), []
        latents = np.pad(latents, ((len(before), len(after)), (0, 0)))
        for start in range(0, len(ids), self.part_positions):
            stop = min(start + self.part_positions, len(ids))
            part = Part(
                spans=(Span(stop - start),),
                cadence=CADENCE,
                draws=stop == len(ids),
                ids=ids[start:stop],
                latents=latents[start:stop],
            )
            parts.append(part)
        most = min(LEAST_TOKENS + int(TOKENS_A_SECOND * seconds), MOST_TOKENS)
        return replace(parts[0], sequel=Parts(parts[1:]), most_tokens=most)

    def prompts(self, request: Request) -> Iterator[Prompt]:
        ids = np.array(self.chat.encode(request.text))
        latents = zeros(len(ids), sum(self.latent_widths), dtype=np.float32)
        yield Part(spans=(Span(len(ids)),), cadence=CADENCE, ids=ids, latents=latents)

    def decoder(self, rows: int) -> WriterDecoder:
        return WriterDecoder(self, rows)

    def transcript(self, tokens: Sequence[int], seconds: float) -> Transcript:
        return parse(self.chat.decode(tokens), seconds, cut=tokens[-1] not in self.chat.ends)


class WriterDecoder:
    """A row stops one step after its end token, which so shows that nothing was cut off."""

    # One whole part keeps a GPU busy, so a larger call would gain nothing.
    buckets: Sequence[int] = (64, 128, 256, max(PART_POSITIONS.values()))
    stages: Sequence[Stage] = ()

    def __init__(self, writer: Writer, rows: int) -> None:
        self.writer, table = writer, writer.table.weight
        self.hidden = table.new_zeros(rows, table.shape[1])
        self.ended = table.new_zeros(rows, dtype=torch.bool)
        self.ends = torch.tensor(writer.chat.ends, device=table.device)

    def inputs(self, prompts: Sequence[Prompt], program: Program) -> Sequence[Array]:
        parts = cast(Sequence[Part], prompts)
        return np.concatenate([p.ids for p in parts]), np.concatenate([p.latents for p in parts])

    def blank(self, positions: int, spans: int) -> Sequence[Array]:
        return zeros(positions), zeros(positions, sum(self.writer.latent_widths), dtype=np.float32)

    def embed(self, spans: Spans, *inputs: Tensor) -> Tensor:
        writer, (ids, latents) = self.writer, inputs
        self.ended.index_fill_(0, spans.rows, False)
        audio = writer.projector(*latents.to(self.hidden.dtype).split(writer.latent_widths, dim=1))
        return torch.where((ids == AUDIO)[:, None], audio, writer.table(ids.clamp(min=0)))

    def layers(self, x: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return self.writer.qwen(x, positions, attend)

    def step(self, rows: Tensor, draw: Draw, attend: Attend) -> tuple[Tensor, Tensor]:
        writer, stopped = self.writer, self.ended[rows]
        drawn = writer.head(self.hidden[rows]).argmax(1)
        self.ended[rows] = (drawn[:, None] == self.ends).any(1)
        self.hidden[rows] = writer.qwen(writer.table(drawn), draw.positions, attend)
        return drawn[:, None], stopped
