"""Runs many streams through one `Hift`, batching the pieces that pad to the same shape.

Until its last piece a stream is `OVERLAP_FRAMES` behind its mel, as upstream's is. CosyVoice 3
carries on from its state. CosyVoice 2 makes those frames again, and fades from the old to the new.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stretto.models.contract import Audio, Graphs
from stretto.models.cosyvoice.hift.network import Carries, Hift, Noise
from stretto.models.cosyvoice.hift.source import OVERLAP_FRAMES
from stretto.models.layers.padding import SHORTEST_BUCKET, filled, stacked
from stretto.models.layers.streaming import Carry, Signal

BATCH_FRAMES = 4096  # bounds the memory of a batch; a longer piece runs alone
NO_AUDIO: Audio = np.zeros(0, np.float32)


class HiftPiece(NamedTuple):
    """The next frames of a slot's stream: any number, or none."""

    slot: int
    mel: Tensor  # [frames, bands]
    first: bool
    last: bool
    key: int  # for the noise generator
    noise_scale: float


class _Stream(NamedTuple):
    """A slot between runs of the network."""

    mel: Tensor  # for the next run
    start: int = 0  # of `mel`, in the stream
    held: Audio = NO_AUDIO  # made but not yet given out
    opening: bool = True  # the network has not run yet


class HiftStreams:
    """The carried state of every slot."""

    def __init__(self, hift: Hift, slots: int, graphs: Graphs) -> None:
        self.hift, self.graphs = hift, graphs
        self.tails = hift.new_tails(slots)
        self.device = self.tails[0].device
        self.streams: dict[int, _Stream] = {}
        self.overlap = 0 if hift.causal else OVERLAP_FRAMES
        self.fade = np.hamming(2 * self.overlap * hift.hop).astype(np.float32).reshape(2, -1)

    def decode(self, pieces: Sequence[HiftPiece]) -> list[Audio]:
        """Each piece's samples. The pieces are of different slots."""
        streams = {piece.slot: self._extended(piece) for piece in pieces}
        audio = dict.fromkeys(streams, NO_AUDIO)
        updates = []
        for frames, batch in list(self._batches(pieces, streams)):
            rows, slots, tails = self._run(batch, streams, frames)
            updates.append((slots, tails))
            for piece, row in zip(batch, rows, strict=True):
                audio[piece.slot], streams[piece.slot] = self._join(piece, streams[piece.slot], row)
        for slots, tails in updates:  # only now, so that a failure leaves every slot as it was
            for pool, new in zip(self.tails, tails, strict=True):
                pool[slots] = new[: len(slots)]
        self.streams |= streams
        return [audio[piece.slot] for piece in pieces]

    def _extended(self, piece: HiftPiece) -> _Stream:
        mel = piece.mel.to(self.device, torch.float32, copy=True)
        if piece.first:
            return _Stream(mel)
        stream = self.streams[piece.slot]
        return stream._replace(mel=torch.cat([stream.mel, mel]))

    def _batches(
        self, pieces: Sequence[HiftPiece], streams: dict[int, _Stream]
    ) -> Iterator[tuple[int, list[HiftPiece]]]:
        """The pieces that are ready to run, with the frames that each batch is padded to."""
        groups = defaultdict(list)
        for piece in pieces:
            mel, _, _, opening = streams[piece.slot]
            frames = len(mel)
            if piece.last and (frames or not opening):
                frames += -(-self.hift.lag // self.hift.hop)  # to flush the lag
                frames += -frames % OVERLAP_FRAMES  # so that a CPU's batches form too
            elif frames < OVERLAP_FRAMES + (0 if opening else self.overlap):
                continue  # too few to cover the look-ahead, or to keep two fades apart
            groups[opening, self.graphs.bucket(frames, SHORTEST_BUCKET)].append(piece)
        for (_, frames), members in groups.items():
            size = max(1, BATCH_FRAMES // frames)
            yield from ((frames, members[i : i + size]) for i in range(0, len(members), size))

    def _run(
        self, pieces: list[HiftPiece], streams: dict[int, _Stream], frames: int
    ) -> tuple[list[Audio], Tensor, tuple[Tensor, Tensor]]:
        """The new samples of pieces of one shape, their slots, and the new tails of those."""
        hift, size, opening = self.hift, len(pieces), streams[pieces[0].slot].opening
        pieces = filled(pieces, self.graphs)
        mels = [streams[piece.slot].mel for piece in pieces]
        facts = [
            (piece.slot, piece.key, streams[piece.slot].start, frames - len(mel))
            for piece, mel in zip(pieces, mels, strict=True)
        ]
        slots, keys, starts, padding = torch.tensor(facts, device=self.device).T
        scales = [piece.noise_scale for piece in pieces]
        samples, tails = self.graphs.run(
            self._speak,
            stacked(mels, frames),
            padding if min(map(len, mels)) < frames else None,
            keys,
            starts,
            torch.tensor(scales, dtype=torch.float32, device=self.device),
            slots,
            opening,
        )
        rows = [
            row[: len(mel) * hift.hop + hift.lag * (piece.last - opening)]
            for piece, mel, row in zip(pieces, mels, samples[:size].cpu().numpy(), strict=False)
        ]
        return rows, slots[:size], tails

    def _speak(
        self,
        mels: Tensor,
        padding: Tensor | None,
        keys: Tensor,
        starts: Tensor,
        scales: Tensor,
        slots: Tensor,
        opening: bool,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        carries = Carries(*(Carry(pool[slots], opening) for pool in self.tails))
        samples = self.hift(Signal(mels, padding), Noise(keys, starts, scales), carries)
        return samples, (carries.exact.tails, carries.decoder.tails)

    def _join(self, piece: HiftPiece, stream: _Stream, samples: Audio) -> tuple[Audio, _Stream]:
        """The audio to give out after a run, and what then remains of the stream."""
        hift, held = self.hift, stream.held
        if self.overlap and not stream.opening:
            fade_in, fade_out = self.fade
            # The two halves of a Hamming window add up to 1.08.
            held = (held * fade_out + samples[: len(held)] * fade_in).clip(-1, 1)
            samples = samples[len(held) :]
        samples = np.concatenate([held, samples])
        cut = len(samples) - (0 if piece.last else OVERLAP_FRAMES * hift.hop - hift.lag)
        used = max(0, len(stream.mel) - self.overlap)
        rest = _Stream(stream.mel[used:].clone(), stream.start + used, samples[cut:].copy(), False)
        return samples[:cut], rest
