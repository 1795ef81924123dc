"""Lays out the new chunks of several streams as the rows of one call, on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stretto.kernels.paged import Page
from stretto.models.cosyvoice.flow.encoders import LOOKAHEAD, LOOKBACK, NO_TOKEN
from stretto.models.cosyvoice.flow.layers import CHUNK_TOKENS, MOST_CHUNKS
from stretto.models.layers.packing import ranges
from stretto.models.program import Ints, zeros

WINDOW = np.arange(-LOOKBACK, CHUNK_TOKENS + LOOKAHEAD)  # the tokens that a chunk reads
FACTS = 9  # of a row


class Run(NamedTuple):
    """A request for a stream's chunks from `first` on, as far as token `stop`."""

    tokens: Ints  # the voice's and then the stream's
    pages: Sequence[Page]  # of all its chunks, old and new
    first: int
    stop: int
    causal: bool
    kept: int  # of its pages
    read: int  # rows of `Tails`, as in `Rows`; the last kept chunk writes
    write: int
    voice: int  # its index in the `VoiceTable`
    voiced: int  # how many of the tokens are the voice's
    mel_row: int  # where the frames after the voice's go


def blank(rows: int) -> tuple[Ints, Ints, Ints]:
    return zeros(rows, len(WINDOW)), zeros(rows, MOST_CHUNKS), zeros(rows, FACTS)


def lay_out(runs: Sequence[Run]) -> tuple[Ints, Ints, Ints]:
    """For each chunk: its window of tokens, its stream's pages, and its facts.

    The facts are the other fields of `Rows`, and then the last three of `Run`.
    """
    numbers = np.array([(len(run.tokens), len(run.pages), *run[2:]) for run in runs])
    lengths, ends, firsts = numbers.T[:3]
    owners, chunks = np.arange(len(runs)).repeat(ends - firsts), ranges(firsts, ends - firsts)
    length, _, first, stop, causal, kept, read, write, *rest = numbers[owners].T

    places = chunks[:, None] * CHUNK_TOKENS + WINDOW
    offsets = (lengths.cumsum() - lengths)[owners, None]
    tokens = np.concatenate([run.tokens for run in runs]).take(offsets + places, mode="clip")
    tokens[(places < 0) | (places >= length[:, None])] = NO_TOKEN

    table = zeros(len(runs), MOST_CHUNKS)
    table[np.arange(MOST_CHUNKS) < ends[:, None]] = [p.address for run in runs for p in run.pages]

    horizons = np.where(causal, np.minimum((chunks + 1) * CHUNK_TOKENS, stop), stop)
    facts = chunks, horizons, chunks > first, kept, read, write * (chunks == kept - 1), *rest
    return tokens, table[owners], np.stack(facts, 1)
