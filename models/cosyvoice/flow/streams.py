"""Solves the mel of many segments at once, into a pool with a row for each slot.

A stream's chunk of 25 tokens sees itself and the chunks before it, so each is solved once, from
what those left in their pages. The chunks that lie wholly within a voice are solved once for all
its streams. In a whole utterance every chunk sees every other, and nothing is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from stretto.kernels.paged import Page
from stretto.models.cosyvoice.flow.batch import Run, blank, lay_out
from stretto.models.cosyvoice.flow.cache import FlowVoice, Opening, Openings
from stretto.models.cosyvoice.flow.encoders import LOOKAHEAD
from stretto.models.cosyvoice.flow.layers import (
    CHUNK_FRAMES,
    CHUNK_TOKENS,
    MOST_CHUNKS,
    MOST_SPEECH_TOKENS,
    MOST_VOICE_TOKENS,
    TOKEN_FRAMES,
    Rows,
)
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.layers.packing import Tails
from stretto.models.layers.voices import VoiceTable
from stretto.models.program import Ints, Program, Stage

# In chunks. They are close together because padding costs as much arithmetic as speech does.
BUCKETS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 76, MOST_CHUNKS)
MOST_MEL_FRAMES = TOKEN_FRAMES * MOST_SPEECH_TOKENS
VOICES = 32  # on the device, and so the most segments in a call
VOICE_CHUNKS = {"cpu": 12, "cuda": 60}  # kept of the voices heard last; a chunk is a second


class FlowPiece(NamedTuple):
    """A segment's tokens so far. A whole utterance is one piece, which is first and last."""

    slot: int
    owner: object  # a stream's pages are freed with its last piece, or else with this
    voice: FlowVoice
    tokens: Ints  # those that follow the voice's
    causal: bool
    first: bool
    last: bool


class _Stream(NamedTuple):
    """A segment that has solved chunks of its own."""

    opening: Opening | None  # held so that others can find it
    pages: tuple[Page, ...]  # the opening's too


class _Work(NamedTuple):
    """A piece that has new chunks: `chunks` of them, as far as token `stop`."""

    piece: FlowPiece
    stream: _Stream | None
    chunks: int
    stop: int


class FlowStreams:
    """`mels[slot + 1]` has the float32 frames that follow a segment's voice."""

    def __init__(self, flow: Flow, slots: int) -> None:
        self.flow, like = flow, flow.like
        self._page_kinds = {c: (flow.page_size(c), like.dtype, like.device) for c in (False, True)}
        self.noise = flow.noise.to(like.device)
        self.mels = self.noise.new_zeros(1 + slots, MOST_MEL_FRAMES, flow.bands)
        self.voices = VoiceTable(_voice_rows(flow), flow.bands, like, VOICES)
        # The rows after the slots' are the openings', which need only one each.
        self.tails = Tails(slots + VOICES // 2, flow.tail_size, like)
        self._last_slot_row = 2 * slots
        self.openings = Openings(VOICE_CHUNKS[like.device.type])
        self.streams: WeakKeyDictionary[object, dict[int, _Stream]] = WeakKeyDictionary()
        self._stage = Stage(self._solve, BUCKETS, blank)
        self.stages = self._stage, self.voices.stage

    @staticmethod
    def slot_bytes(flow: Flow) -> int:
        return Tails.slot_bytes(flow.tail_size, flow.like) + 4 * MOST_MEL_FRAMES * flow.bands

    @staticmethod
    def fixed_bytes(flow: Flow) -> int:
        """The noise, the pools' scratch rows, and the most that is kept for voices not in use."""
        voices = (1 + VOICES) * (_voice_rows(flow) * flow.bands + flow.tail_size)
        pages = flow.page_bytes(VOICE_CHUNKS[flow.like.device.type] * CHUNK_TOKENS)
        scratch = 4 * MOST_MEL_FRAMES * flow.bands
        return flow.noise.nbytes + scratch + voices * flow.like.itemsize + pages

    def plan(self, pieces: Sequence[FlowPiece], program: Program) -> Ints:
        """Returns how many frames each piece's slot has once the program has run.

        They are those of the whole chunks that have their look-ahead, or all after the last piece.
        """
        due, frames = [], []
        for piece in pieces:
            voiced = len(piece.voice.tokens)
            if voiced > MOST_VOICE_TOKENS or len(piece.tokens) > MOST_SPEECH_TOKENS:
                raise ValueError("The voice or the speech is too long for the flow.")
            stop = voiced + len(piece.tokens)
            stop = stop if piece.last else _settled(stop)
            frames.append(TOKEN_FRAMES * max(stop - voiced, 0))

            stream = None if piece.first else self.streams.get(piece.owner, {}).get(piece.slot)
            solved = len(stream.pages) * CHUNK_TOKENS if stream else _settled(voiced) * piece.causal
            if stop > max(solved, voiced):
                due.append(_Work(piece, stream, -((solved - stop) // CHUNK_TOKENS), stop))
            if piece.first or piece.last:
                program.commits.append(partial(self._end, piece))

        planned: dict[int, Opening] = {}
        for group in self._stage.cut([work.chunks for work in due], VOICES):
            self._plan_group(due[group], planned, program)
        return np.array(frames, np.int64)

    def _plan_group(
        self, due: Sequence[_Work], planned: dict[int, Opening], program: Program
    ) -> None:
        """One call, after those that store its new voices and solve their openings."""
        voices = self.voices.indices([work.piece.voice.features for work in due], program).tolist()
        slots, fresh = np.array([(work.piece.slot, work.stream is None) for work in due]).T
        reads, writes = (rows.tolist() for rows in self.tails.rows(slots, fresh > 0, program))
        openings: list[Run] = []
        runs = []
        for work, index, read, write in zip(due, voices, reads, writes, strict=True):
            piece, (opening, old) = work.piece, work.stream or (None, ())
            voiced = len(piece.voice.tokens)
            if piece.causal and not old and _settled(voiced):
                opening = self._opening(piece.voice, index, planned, openings)
                program.commits.append(partial(self.openings.keep, index, opening))
                old, read = opening.pages, self._last_slot_row + index
            pages = old + self._pages(work.chunks, piece.causal)
            if not piece.last:
                program.commits.append(partial(self._keep, piece, _Stream(opening, pages)))
            tokens = np.concatenate([piece.voice.tokens, piece.tokens])
            facts = work.stop, piece.causal, read, write, index, voiced, piece.slot + 1
            runs.append(Run(tokens, pages, len(old), *facts))

        for group in self._stage.cut([len(run.pages) for run in openings]):
            self._add(openings[group], program)
        self._add(runs, program)

    def _opening(
        self, voice: FlowVoice, index: int, planned: dict[int, Opening], runs: list[Run]
    ) -> Opening:
        """The voice's opening. Unless it is solved or `planned`, its run is added to `runs`."""
        opening = planned.get(index) or self.openings.find(index)
        if opening is None or opening.voice is not voice:
            self.openings.forget(index)  # now, since a program that fails may overwrite its tails
            stop, write = _settled(voiced := len(voice.tokens)), self._last_slot_row + index
            opening = planned[index] = Opening(voice, self._pages(stop // CHUNK_TOKENS, True))
            runs.append(Run(voice.tokens, opening.pages, 0, stop, True, 0, write, index, voiced, 0))
        return opening

    def _pages(self, count: int, causal: bool) -> tuple[Page, ...]:
        return tuple(Page(*self._page_kinds[causal]) for _ in range(count))

    def _add(self, runs: list[Run], program: Program) -> None:
        inputs = lay_out(runs)
        program.add(self._stage, len(inputs[0]), *inputs)
        program.commits.append(runs.clear)  # which holds their pages until the call has been made

    def _keep(self, piece: FlowPiece, stream: _Stream) -> None:
        self.streams.setdefault(piece.owner, {})[piece.slot] = stream

    def _end(self, piece: FlowPiece) -> None:
        self.streams.get(piece.owner, {}).pop(piece.slot, None)

    def _solve(self, size: int, tokens: Tensor, table: Tensor, facts: Tensor) -> None:
        *fields, voices, voiced, mel_rows = facts.unbind(1)
        flow, rows, features = self.flow, Rows(table, *fields), self.voices.data
        frames = rows.chunks[:, None] * CHUNK_FRAMES + torch.arange(
            CHUNK_FRAMES, device=facts.device
        )
        lead = _speaker_rows(flow)
        speakers = features[voices, :lead].flatten(1)[:, : flow.speaker_width]
        given = features[voices[:, None], (lead + frames).clamp_(max=features.shape[1] - 1)]
        mel = flow(self.noise[rows.chunks], tokens, speakers, given, rows, self.tails.data)

        # The voice's frames, those past the end and a blank row's are zeros in the scratch row.
        places = frames - TOKEN_FRAMES * voiced[:, None]
        wanted = (places >= 0) & (frames < TOKEN_FRAMES * rows.horizons[:, None])
        self.mels[mel_rows[:, None] * wanted, places * wanted] = mel.where(wanted[..., None], 0)


def _speaker_rows(flow: Flow) -> int:
    return -(-flow.speaker_width // flow.bands)


def _voice_rows(flow: Flow) -> int:
    """The last is zeros for every voice, and stands for all the frames after it."""
    return _speaker_rows(flow) + TOKEN_FRAMES * MOST_VOICE_TOKENS + 1


def _settled(tokens: int) -> int:
    """How many of a stream's tokens are in whole chunks that have their look-ahead."""
    return max(tokens - LOOKAHEAD, 0) // CHUNK_TOKENS * CHUNK_TOKENS
