"""Runs many streams through one `Vits`, batching the pieces that have the same shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stretto.kernels.noise import normal
from stretto.models.contract import Audio, Chunk, Graphs
from stretto.models.layers.padding import filled, stacked
from stretto.models.layers.streaming import Carry, Signal
from stretto.models.layers.vits import Vits

# Closing pieces are padded to a multiple of this many frames, so that they can share a batch and
# the convolution library meets few shapes.
BUCKET_FRAMES = 8
NO_END = -(2**30)


class Piece(NamedTuple):
    """The prior for one chunk. Unless it is also the last, a first piece covers the look-ahead."""

    chunk: Chunk
    prior: Tensor  # [frames, mean and log std]
    first_frame: int  # counted from the segment's start
    speaker: Tensor | None = None


class VitsStreams:
    """The carried state of every slot."""

    def __init__(self, network: Vits, slots: int, graphs: Graphs) -> None:
        self.network, self.graphs = network, graphs
        self.tails = network.pre.weight.new_empty(slots, network.tail_size)

    def decode(self, pieces: Sequence[Piece]) -> list[Audio]:
        groups = defaultdict(list)
        for index, (chunk, prior, *_) in enumerate(pieces):
            frames = len(prior)
            if chunk.last:
                frames += self.network.lookahead
                frames = self.graphs.bucket(frames + -frames % BUCKET_FRAMES)
            groups[chunk.start == 0, frames].append(index)

        audio: dict[int, Audio] = {}
        updates = []
        for (opening, frames), members in groups.items():
            samples, slots, tails = self._decode([pieces[i] for i in members], frames, opening)
            audio.update(zip(members, samples, strict=True))
            updates.append((slots, tails))
        for slots, tails in updates:  # only now, so that a failure leaves every slot as it was
            self.tails[slots] = tails
        return [audio[index] for index in range(len(pieces))]

    def _decode(
        self, pieces: Sequence[Piece], frames: int, opening: bool
    ) -> tuple[list[Audio], Tensor, Tensor]:
        """The audio of pieces of one shape, their slots, and the new state of those."""
        network, device, size = self.network, self.tails.device, len(pieces)
        pieces = filled(pieces, self.graphs)
        overruns = [frames - len(p.prior) if p.chunk.last else NO_END for p in pieces]
        facts = [
            (p.chunk.slot, p.chunk.key, p.first_frame, o)
            for p, o in zip(pieces, overruns, strict=True)
        ]
        slots, keys, firsts, overrun = torch.tensor(facts, device=device).T
        speakers = [piece.speaker for piece in pieces if piece.speaker is not None]
        samples, tails = self.graphs.run(
            self._voice,
            stacked([piece.prior for piece in pieces], frames),
            torch.tensor(
                [piece.chunk.noise_scale for piece in pieces], dtype=torch.float32, device=device
            ),
            keys,
            firsts,
            slots,
            overrun if max(overruns) > 0 else None,
            torch.stack(speakers) if speakers else None,
            opening,
        )
        surplus = [max(0, padding * network.hop - network.lag) for padding in overruns]
        rows = zip(samples[:size].cpu().numpy(), surplus, strict=False)
        return [row[: len(row) - extra] for row, extra in rows], slots[:size], tails[:size]

    def _voice(
        self,
        priors: Tensor,
        noise_scales: Tensor,
        keys: Tensor,
        firsts: Tensor,
        slots: Tensor,
        overrun: Tensor | None,
        speakers: Tensor | None,
        opening: bool,
    ) -> tuple[Tensor, Tensor]:
        mean, log_std = priors.chunk(2, dim=2)
        frames = firsts[:, None] + torch.arange(mean.shape[1], device=mean.device)
        noise = normal(keys, frames, mean.shape[2]) * noise_scales[:, None, None]
        latent = torch.addcmul(mean, noise.to(mean.dtype), log_std.exp())
        carry = Carry(self.tails[slots], opening)
        return self.network(Signal(latent, overrun), carry, speakers), carry.tails
