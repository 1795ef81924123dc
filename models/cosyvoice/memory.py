"""What a segment reserves of the device's memory. It follows the speech that is expected."""

from __future__ import annotations

import math
from itertools import accumulate, chain, repeat, takewhile
from typing import NamedTuple

from stretto.models.contract import Cadence
from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.cosyvoice.flow.layers import CHUNK_TOKENS, MOST_CHUNKS, TOKEN_FRAMES
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.cosyvoice.flow.streams import settled_chunks
from stretto.models.cosyvoice.hift.network import MOST_FRAMES, Hift


class Reservation(NamedTuple):
    """Fields of a `CosyPrompt`."""

    most_kept: int
    state_bytes: int
    shared_bytes: dict[int, int]


class Memory:
    def __init__(self, flow: Flow, hift: Hift) -> None:
        self._flow, self._hift = flow, hift
        # Calls take turns, so segments share the activations of the largest. On a GPU those are
        # in the graphs' pool.
        working = max(flow.working_bytes(MOST_CHUNKS), hift.working_bytes(MOST_FRAMES))
        self._working = {id(hift): working} if flow.like.is_cpu else {}

    def streamed(self, voice: FlowVoice, cadence: Cadence, expected: int, most: int) -> Reservation:
        """It keeps the pages of the pieces that would not be the last of `expected` tokens."""
        stops = accumulate(chain(cadence.sizes, repeat(cadence.sizes[-1])))
        stop = max(takewhile(lambda stop: stop < expected, stops), default=0)
        opening = settled_chunks(len(voice.tokens))
        kept = min(settled_chunks(len(voice.tokens) + stop) - opening, expected // CHUNK_TOKENS)
        own = self._flow.page_bytes(kept) + self._scratch_bytes(voice, most, opening + kept)
        return Reservation(kept, own, {id(voice): self._flow.page_bytes(opening)})

    def whole(self, voice: FlowVoice, cadence: Cadence, most: int) -> Reservation:
        samples = math.ceil(TOKEN_FRAMES * most / cadence.speed) * self._hift.hop
        return Reservation(0, self._scratch_bytes(voice, most, 0) + 2 * 4 * samples, self._working)

    def _scratch_bytes(self, voice: FlowVoice, tokens: int, kept: int) -> int:
        chunks = math.ceil((len(voice.tokens) + tokens) / CHUNK_TOKENS)
        return self._flow.page_bytes(chunks - kept, kept=False)
