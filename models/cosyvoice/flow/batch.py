"""Lays out the new chunks of several streams as the rows of one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.models.cosyvoice.flow.cache import FlowVoice, Solved
from stretto.models.cosyvoice.flow.encoders import LOOKAHEAD, LOOKBACK, NO_TOKEN
from stretto.models.cosyvoice.flow.layers import CHUNK_FRAMES, CHUNK_TOKENS, MOST_CHUNKS


class Run(NamedTuple):
    """A request for the chunks that follow `solved`, as far as token `stop`."""

    voice: FlowVoice
    tokens: Tensor  # the voice's and then the stream's, on the host
    solved: Solved
    stop: int

    @property
    def chunks(self) -> range:
        return range(len(self.solved.pages), -(-self.stop // CHUNK_TOKENS))


class Rows(NamedTuple):
    """One row for each chunk. Rows of zeros are harmless fillers."""

    table: Tensor  # this and `facts` are as `Past` takes them
    facts: Tensor
    runs: Tensor  # which run the row is from
    tokens: Tensor  # as the encoders take them
    speakers: Tensor
    mel: Tensor  # the voice's, and zeros after it
    noise: Tensor


def lay_out(
    runs: Sequence[Run], pages: Sequence[Sequence[Tensor]], noise: Tensor, rows: int, causal: bool
) -> Rows:
    """On the host. `pages` are each run's, old and new, and `noise` is [chunk, frame, band]."""
    batch = Rows(
        table=torch.zeros(rows, MOST_CHUNKS, dtype=torch.int64),
        facts=torch.zeros(rows, 3, dtype=torch.int64),
        runs=torch.zeros(rows, dtype=torch.int64),
        tokens=torch.zeros(rows, LOOKBACK + CHUNK_TOKENS + LOOKAHEAD, dtype=torch.int64),
        speakers=torch.zeros(rows, len(runs[0].voice.speaker)),
        mel=torch.zeros(rows, *noise.shape[1:]),
        noise=torch.zeros(rows, *noise.shape[1:]),
    )
    own = slice(0)
    for number, (run, its_pages) in enumerate(zip(runs, pages, strict=True)):
        first, stop = run.chunks.start, run.chunks.stop
        own = slice(own.stop, own.stop + stop - first)
        facts = []
        for chunk in run.chunks:
            horizon = min((chunk + 1) * CHUNK_TOKENS, run.stop) if causal else run.stop
            facts.append((chunk, horizon, int(chunk > first)))
        tokens = F.pad(run.tokens, (LOOKBACK, CHUNK_TOKENS + LOOKAHEAD), value=NO_TOKEN)
        mel = run.voice.mel[first * CHUNK_FRAMES : stop * CHUNK_FRAMES]

        batch.table[own, :stop] = torch.tensor([page.data_ptr() for page in its_pages])
        batch.facts[own] = torch.tensor(facts)
        batch.runs[own] = number
        batch.tokens[own] = tokens.unfold(0, batch.tokens.shape[1], CHUNK_TOKENS)[first:stop]
        batch.speakers[own] = F.normalize(run.voice.speaker.float(), dim=0)
        batch.mel[own].flatten(0, 1)[: len(mel)] = mel
        batch.noise[own] = noise[first:stop]
    return batch
