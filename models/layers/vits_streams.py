"""Runs many streams through one `Vits`, batching the pieces that have the same shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.kernels.noise import normal
from stretto.models.contract import Audio, Chunk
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

    def __init__(self, network: Vits, slots: int) -> None:
        self.network = network
        self.tails = network.pre.weight.new_empty(slots, network.tail_size)

    def decode(self, pieces: Sequence[Piece]) -> list[Audio]:
        groups = defaultdict(list)
        for index, (chunk, prior, *_) in enumerate(pieces):
            frames = len(prior)
            if chunk.last:
                frames += self.network.lookahead
                frames += -frames % BUCKET_FRAMES
            groups[chunk.start == 0, frames].append(index)

        audio: dict[int, Audio] = {}
        updates = []
        for (opening, frames), members in groups.items():
            group = [pieces[index] for index in members]
            slots = torch.tensor([piece.chunk.slot for piece in group], device=self.tails.device)
            carry = Carry(self.tails[slots], opening)
            audio.update(zip(members, self._decode(group, frames, carry), strict=True))
            updates.append((slots, carry.tails))
        for slots, tails in updates:  # only now, so that a failure leaves every slot as it was
            self.tails[slots] = tails
        return [audio[index] for index in range(len(pieces))]

    def _decode(self, pieces: Sequence[Piece], frames: int, carry: Carry) -> list[Audio]:
        network, device = self.network, self.tails.device
        chunks = [piece.chunk for piece in pieces]
        overruns = [frames - len(p.prior) if p.chunk.last else NO_END for p in pieces]
        keys, firsts, overrun = torch.tensor(
            [[c.key for c in chunks], [p.first_frame for p in pieces], overruns], device=device
        )
        priors = torch.stack([F.pad(p.prior, (0, 0, 0, frames - len(p.prior))) for p in pieces])
        mean, log_std = priors.chunk(2, dim=2)
        noise = normal(keys, firsts[:, None] + torch.arange(frames, device=device), mean.shape[2])
        noise *= torch.tensor([chunk.noise_scale for chunk in chunks], device=device)[:, None, None]
        latent = torch.addcmul(mean, noise.to(mean.dtype), log_std.exp())

        speakers = [piece.speaker for piece in pieces if piece.speaker is not None]
        signal = Signal(latent, overrun if max(overruns) > 0 else None)
        samples = network(signal, carry, torch.stack(speakers) if speakers else None).cpu().numpy()
        surplus = [max(0, padding * network.hop - network.lag) for padding in overruns]
        return [row[: len(row) - extra] for row, extra in zip(samples, surplus, strict=True)]
