"""Solves the mel of many segments at once, into a pool with a row for each slot.

A stream's chunk of 25 tokens sees itself and the chunks before it, so each is solved once, from
what those left in their pages. The chunks that lie wholly within a voice are solved once for all
its streams. A stream keeps only as many pages as it has reserved, and none from its last piece: if
it runs on, each piece solves the later chunks again, to the same mel. In a whole utterance every
chunk sees every other, and nothing is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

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
# What is kept of the voices heard last: chunks, each a second, or else a share of a GPU's memory.
CPU_VOICE_CHUNKS, VOICE_SHARE = 12, 1 / 16


class FlowPiece(NamedTuple):
    """A segment's tokens so far. A whole utterance is one piece, which is first and last."""

    slot: int
    owner: object  # a stream's pages are freed with its last piece, or else with this
    voice: FlowVoice
    tokens: Ints  # those that follow the voice's
    causal: bool
    first: bool
    last: bool
    most_kept: int  # of the pages after its voice's opening


class _Stream(NamedTuple):
    """What a segment's earlier pieces have left."""

    opening: Opening | None = None
    pages: tuple[Page, ...] = ()  # those kept after the opening's
    tails: int = 0  # the row that the last of them wrote
    solved: int = 0  # tokens


class _Work(NamedTuple):
    """A piece with new chunks. It solves `chunks` after the kept ones, up to token `stop`."""

    piece: FlowPiece
    stream: _Stream
    chunks: int
    stop: int


class FlowStreams:
    """`mels[slot + 1]` has the float32 frames that follow a segment's voice."""

    def __init__(self, flow: Flow, slots: int) -> None:
        self.flow, like = flow, flow.like
        self._page_kinds = {k: (flow.page_size(k), like.dtype, like.device) for k in (False, True)}
        self.noise = flow.noise.to(like.device)
        self.mels = self.noise.new_zeros(1 + slots, MOST_MEL_FRAMES, flow.bands)
        self.voices = VoiceTable(_voice_rows(flow), flow.bands, like, VOICES)
        # The rows after the slots' are the openings', which need only one each.
        self.tails = Tails(slots + VOICES // 2, flow.tail_size, like)
        self._last_slot_row = 2 * slots
        self.openings = Openings(_voice_chunks(flow))
        self.streams: WeakKeyDictionary[object, dict[int, _Stream]] = WeakKeyDictionary()
        self._owners: dict[int, ref[object]] = {}  # of the streams, by slot
        self._stage = Stage(self._solve, BUCKETS, blank)
        self.stages = self._stage, self.voices.stage

    @staticmethod
    def slot_bytes(flow: Flow) -> int:
        return Tails.slot_bytes(flow.tail_size, flow.like) + 4 * MOST_MEL_FRAMES * flow.bands

    @staticmethod
    def fixed_bytes(flow: Flow) -> int:
        """The noise, the pools' scratch rows, and the most that is kept for voices not in use."""
        voices = (1 + VOICES) * (_voice_rows(flow) * flow.bands + flow.tail_size)
        pages = flow.page_bytes(_voice_chunks(flow))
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

            if piece.first:  # The slot's last segment may have been retried, and so live on.
                self._end(piece.slot)
            stream = self.streams.get(piece.owner, {}).get(piece.slot, _Stream())
            if stop > max(stream.solved, voiced):
                known = len(stream.pages) + settled_chunks(voiced) * piece.causal
                due.append(_Work(piece, stream, -(-stop // CHUNK_TOKENS) - known, stop))
            if piece.last:
                program.commits.append(partial(self._end, piece.slot))

        planned: dict[int, Opening] = {}
        for group in self._stage.cut([work.chunks for work in due], VOICES):
            self._plan_group(due[group], planned, program)
        return np.array(frames, np.int64)

    def _plan_group(
        self, due: Sequence[_Work], planned: dict[int, Opening], program: Program
    ) -> None:
        """One call, after those that store its new voices and solve their openings."""
        voices = self.voices.indices([work.piece.voice.features for work in due], program).tolist()
        openings: list[Run] = []
        runs = []
        for (piece, (opening, own, read, _), chunks, stop), index in zip(due, voices, strict=True):
            voiced = len(piece.voice.tokens)
            if piece.causal and not own and settled_chunks(voiced):
                opening = self._opening(piece.voice, index, planned, openings)
                program.commits.append(partial(self.openings.keep, index, opening))
                read = self._last_slot_row + index
            old = (opening.pages if opening else ()) + own
            new = self._pages(0 if piece.last else min(chunks, piece.most_kept - len(own)), True)
            pages = old + new + self._pages(chunks - len(new), False)
            # Of the slot's two rows, the one that it does not read.
            write = 1 + 2 * piece.slot + (read == 1 + 2 * piece.slot) if new else 0
            if not piece.last:
                stream = _Stream(opening, own + new, write or read, stop)
                program.commits.append(partial(self._keep, piece, stream))
            tokens = np.concatenate([piece.voice.tokens, piece.tokens])
            facts = len(old) + len(new), read, write, index, voiced, piece.slot + 1
            runs.append(Run(tokens, pages, len(old), stop, piece.causal, *facts))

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
            chunks = settled_chunks(voiced := len(voice.tokens))
            opening = planned[index] = self.openings.of(voice, partial(self._pages, chunks, True))
            facts = chunks, 0, self._last_slot_row + index, index, voiced, 0
            runs.append(Run(voice.tokens, opening.pages, 0, _settled(voiced), True, *facts))
        return opening

    def _pages(self, count: int, kept: bool) -> tuple[Page, ...]:
        return tuple(Page(*self._page_kinds[kept]) for _ in range(count))

    def _add(self, runs: list[Run], program: Program) -> None:
        inputs = lay_out(runs)
        program.add(self._stage, len(inputs[0]), *inputs)
        program.commits.append(runs.clear)  # which holds their pages until the call has been made

    def _keep(self, piece: FlowPiece, stream: _Stream) -> None:
        self.streams.setdefault(piece.owner, {})[piece.slot] = stream
        self._owners[piece.slot] = ref(piece.owner)

    def _end(self, slot: int) -> None:
        if slot in self._owners and (owner := self._owners.pop(slot)()) is not None:
            del self.streams[owner][slot]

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


def settled_chunks(tokens: int) -> int:
    """The chunks that a stream's first tokens settle, whatever follows them."""
    return _settled(tokens) // CHUNK_TOKENS


def _voice_chunks(flow: Flow) -> int:
    if flow.like.is_cpu:
        return CPU_VOICE_CHUNKS
    card = torch.cuda.get_device_properties(flow.like.device)
    return int(VOICE_SHARE * card.total_memory / flow.page_bytes(1))


def _speaker_rows(flow: Flow) -> int:
    return -(-flow.speaker_width // flow.bands)


def _voice_rows(flow: Flow) -> int:
    """The last is zeros for every voice, and stands for all the frames after it."""
    return _speaker_rows(flow) + TOKEN_FRAMES * MOST_VOICE_TOKENS + 1


def _settled(tokens: int) -> int:
    """How many of a stream's tokens are in whole chunks that have their look-ahead."""
    return max(tokens - LOOKAHEAD, 0) // CHUNK_TOKENS * CHUNK_TOKENS
