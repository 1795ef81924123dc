"""The starter's tokens to audio: refiner, then Piper's flow and generator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from stretto.models.contract import Audio, Chunk, Graphs
from stretto.models.gpt_sovits.t2s import T2SPrompt
from stretto.models.layers.padding import padded
from stretto.models.layers.vits import Vits
from stretto.models.layers.vits_streams import Piece, VitsStreams
from stretto.models.starter import tokens
from stretto.models.starter.refiner import WIDTH, Refiner
from stretto.models.starter.tokens import FRAMES_PER_TOKEN, PLACES


class StarterVocoder:
    """The contract's `Vocoder`. Its stream equals its whole audio, however it is chunked."""

    def __init__(self, refiner: Refiner, vits: Vits, slots: int, graphs: Graphs) -> None:
        self.refiner = refiner
        self.streams = VitsStreams(vits, slots, graphs)
        self.scripts = refiner.prior.weight.new_empty(slots, PLACES, WIDTH)

    @staticmethod
    def slot_bytes(vits: Vits) -> int:
        return (vits.tail_size + PLACES * WIDTH) * vits.pre.weight.element_size()

    def decode(self, chunks: Sequence[Chunk]) -> list[Audio]:
        if opening := [chunk for chunk in chunks if chunk.start == 0]:
            self._read_scripts(opening)
        timings = np.concatenate([_timings(chunk) for chunk in chunks], axis=1)
        slots, places, before, after = torch.from_numpy(timings).to(self.scripts.device)
        priors = self.refiner(self.scripts[slots, places], before, after)
        sizes = [FRAMES_PER_TOKEN * (chunk.stop - chunk.start) for chunk in chunks]
        return self.streams.decode(list(map(_at_speed, chunks, priors.split(sizes))))

    def _read_scripts(self, chunks: Sequence[Chunk]) -> None:
        phones = [cast(T2SPrompt, chunk.prompt).phones for chunk in chunks]
        read = self.refiner.read(*padded(phones, self.scripts.device, Graphs()))
        self.scripts[[chunk.slot for chunk in chunks], : read.shape[1]] = read


def _timings(chunk: Chunk) -> tokens.Ints:
    """Rows of slot, place, and tokens of that phone before and after, for each of the chunk's."""
    places, before, after = tokens.decode(chunk.tokens[: chunk.stop, 0])
    places = places.clip(max=len(cast(T2SPrompt, chunk.prompt).phones) - 1)
    return np.stack([np.full_like(places, chunk.slot), places, before, after])[:, chunk.start :]


def _at_speed(chunk: Chunk, prior: torch.Tensor) -> Piece:
    """Drop or repeat frames of the prior, which changes the pace and leaves the pitch."""
    speed = chunk.prompt.cadence.speed
    start, stop = FRAMES_PER_TOKEN * chunk.start, FRAMES_PER_TOKEN * chunk.stop
    first, end = math.ceil(start / speed), math.ceil(stop / speed)
    if speed != 1:
        sources = (np.arange(first, end) * speed).astype(np.int64).clip(start, stop - 1)
        prior = prior[torch.from_numpy(sources - start)]
    return Piece(chunk, prior, first)
