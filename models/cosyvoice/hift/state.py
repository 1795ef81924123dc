"""What HiFT's streams keep on the device between pieces."""

from __future__ import annotations

import torch
from torch import Tensor

from stretto.models.cosyvoice.hift.runs import Frames, Runs
from stretto.models.layers.packing import Tails

OVERLAP_FRAMES = 8  # that a stream is behind its mel, and that CosyVoice 2 makes twice


class Overlap:
    """The samples of a piece's last frames, which are mixed into the first frames of the next.

    `fade` has the weights of the new samples and then of the old. Without it the old are repeated.
    """

    def __init__(self, rows: int, hop: int, device: torch.device, fade: Tensor | None) -> None:
        self.data = torch.empty(rows, OVERLAP_FRAMES, hop, dtype=torch.float32, device=device)
        self.fade = None if fade is None else fade.view(2, OVERLAP_FRAMES, hop).to(self.data)

    def join(self, x: Tensor, runs: Runs, frames: Frames, lag: int = 0) -> Tensor:
        """`x` is [frames, samples], and `lag` frames late."""
        rows, places = runs.reads[frames.owners], frames.places - lag
        nearest = places.clamp(0, OVERLAP_FRAMES - 1)
        mixed = self.data[rows, nearest]
        if self.fade is not None:
            new, old = self.fade[:, nearest]
            # The two halves of a Hamming window add up to 1.08.
            mixed.mul_(old).addcmul_(x, new).clamp_(-1, 1)
        x = torch.where(((rows > 0) & (places == nearest))[:, None], mixed, x)
        last = torch.arange(lag - OVERLAP_FRAMES, lag, device=x.device)
        kept = ((frames.zeros + runs.lengths)[:, None] + last).clamp_(0, len(x) - 1)
        self.data.index_copy_(0, runs.writes, x[kept])
        return x


class State:
    """Pools that share the rows of `tails`: two for each slot, and two `relays`.

    A piece that takes several calls passes its state from one to the next through the relays, and
    so leaves the row that it started from as it was.
    """

    def __init__(
        self, slots: int, causal: bool, hop: int, tail_sizes: tuple[int, int], like: Tensor
    ) -> None:
        self.tails = Tails(slots + 1, tail_sizes[0], like)
        rows, device = len(self.tails.data), like.device
        self.relays = rows - 2, rows - 1
        self.istft_tails = like.new_zeros(rows, tail_sizes[1], dtype=torch.float32)
        self.phases = like.new_zeros(rows, dtype=torch.int64)
        self.source = self.audio = None
        if not causal:
            fade = torch.hamming_window(2 * OVERLAP_FRAMES * hop, periodic=False)
            self.source = Overlap(rows, hop, device, None)
            self.audio = Overlap(rows, hop, device, fade)

    @staticmethod
    def slot_bytes(causal: bool, hop: int, tail_sizes: tuple[int, int], like: Tensor) -> int:
        floats = tail_sizes[1] + (0 if causal else 2 * OVERLAP_FRAMES * hop)
        return Tails.slot_bytes(tail_sizes[0], like) + 2 * (4 * floats + 8)
