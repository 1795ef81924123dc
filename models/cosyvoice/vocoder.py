"""The flow and HiFT as the contract's `Vocoder`.

A stream's mel is solved chunk by chunk. An unstreamed segment is made in one pass, with every frame
seeing every other, and all its audio comes with its first chunk.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from stretto.models.contract import Audio, Chunk, Graphs, Prompt
from stretto.models.cosyvoice.flow.cache import FlowState, FlowVoice
from stretto.models.cosyvoice.flow.streams import Flow
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.hift.streams import NO_AUDIO, HiftPiece, HiftStreams
from stretto.models.cosyvoice.llm import LmPrompt
from stretto.models.layers.positions import interpolated

SILENT_TOKENS = {2: (), 3: (1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323)}  # by version
LONGEST_SILENCE = 5  # in tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class CosyPrompt(LmPrompt):
    voice: FlowVoice
    streamed: bool


@dataclass
class _Progress:
    """A segment's. The flow's share is apart from HiFT's, so a chunk can be sent again."""

    flow: FlowState
    mel: Tensor | None = None  # all of it so far
    solved: int = 0  # tokens
    spoken: int = 0  # frames, after stretching


def without_long_silences(tokens: Iterable[int], version: int) -> list[int]:
    runs = groupby(tokens, SILENT_TOKENS[version].__contains__)
    return [t for silent, run in runs for t in islice(run, LONGEST_SILENCE if silent else None)]


def stretched(mel: Tensor, speed: float, *, streamed: bool, last: bool) -> Tensor:
    """The frames at this speed, as far as later mel cannot change them."""
    known = len(mel)
    if speed == 1 or not known:
        return mel
    total = max(1, int(known / speed)) if last else int((known - 1) / speed)
    # Upstream's grid depends on the segment's length, which a stream does not know yet.
    step = speed if streamed else known / total
    return interpolated(mel, 0, total, step)


class CosyVocoder:
    def __init__(self, version: int, flow: Flow, hift: Hift, slots: int, graphs: Graphs) -> None:
        self.version, self.flow, self.graphs = version, flow, graphs
        self.streams = HiftStreams(hift, slots, graphs)
        self.segments: WeakKeyDictionary[Prompt, dict[int, _Progress]] = WeakKeyDictionary()

    def decode(self, chunks: Sequence[Chunk]) -> list[Audio]:
        due = {c: self._progress(c) for c in chunks if _prompt(c).streamed or not c.start}
        self._solve({chunk: each for chunk, each in due.items() if each.solved < chunk.stop})
        pieces = [_piece(chunk, progress) for chunk, progress in due.items()]
        audio = dict(zip(due, self.streams.decode(pieces), strict=True))
        for (chunk, progress), piece in zip(due.items(), pieces, strict=True):
            progress.spoken += len(piece.mel)
            if piece.last:
                del self.segments[chunk.prompt][chunk.slot]
        return [audio.get(chunk, NO_AUDIO) for chunk in chunks]

    def _progress(self, chunk: Chunk) -> _Progress:
        slots = self.segments.setdefault(chunk.prompt, {})
        if not chunk.start:
            slots[chunk.slot] = _Progress(self.flow.start(_prompt(chunk).voice))
        return slots[chunk.slot]

    def _solve(self, due: dict[Chunk, _Progress]) -> None:
        def tokens(chunk: Chunk) -> list[int]:
            return without_long_silences(chunk.tokens[:, 0].tolist(), self.version)

        def keep(chunks: list[Chunk], mels: list[Tensor]) -> None:
            for chunk, mel in zip(chunks, mels, strict=True):
                progress = due[chunk]
                progress.mel = mel if progress.mel is None else torch.cat([progress.mel, mel])
                progress.solved = chunk.stop

        if streams := [chunk for chunk in due if _prompt(chunk).streamed]:
            calls = [(due[chunk].flow, tokens(chunk), chunk.last) for chunk in streams]
            keep(streams, self.flow.advance(calls, self.graphs))
        if wholes := [chunk for chunk in due if not _prompt(chunk).streamed]:
            utterances = [(_prompt(chunk).voice, tokens(chunk)) for chunk in wholes]
            keep(wholes, self.flow.whole(utterances, self.graphs))


def _prompt(chunk: Chunk) -> CosyPrompt:
    return cast(CosyPrompt, chunk.prompt)


def _piece(chunk: Chunk, progress: _Progress) -> HiftPiece:
    assert progress.mel is not None
    streamed = _prompt(chunk).streamed
    last = chunk.last or not streamed
    mel = stretched(progress.mel, chunk.prompt.cadence.speed, streamed=streamed, last=last)
    return HiftPiece(
        chunk.slot, mel[progress.spoken :], not chunk.start, last, chunk.key, chunk.noise_scale
    )
