"""Streams signals through a packed convolution, and compares that with one pass of `conv1d`."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.testing import assert_close

from stretto.models.layers.packed_conv import Activation, PackedConv, lay_out_tails
from stretto.models.layers.packing import UNENDED, Layout, Packing
from support.kernel_cases import TOLERANCES, randn

CALLS, POISONED = 4, 1  # the signal that is all NaN
SLOPE = 0.1


@dataclass(frozen=True)
class Case:
    inputs: int
    outputs: int
    taps: int
    dilation: int = 1
    rate: int = 3  # positions to a frame
    up: int = 1
    lag: int = 0
    delay: int = 0
    residual: int | None = None  # its delay
    ahead: int | None = None  # each signal is then one chunk
    snaked: int = 0
    biases: bool = False  # one for each chunk
    raw: bool = False
    frames: tuple[int, ...] = (31, 9, 1, 14)  # of each signal

    def __str__(self) -> str:
        changed = (
            field.name for field in fields(self) if getattr(self, field.name) != field.default
        )
        return "-".join(f"{name}{getattr(self, name)}" for name in changed)

    def layer(self, dtype=torch.float32, device="cpu") -> PackedConv:
        conv = PackedConv(
            self.inputs, self.outputs, self.taps, self.dilation, up=self.up, lag=self.lag,
            delay=self.delay, residual_delay=self.residual or 0, ahead=self.ahead,
        ).requires_grad_(False)  # fmt: skip
        conv.weight[:], conv.bias[:] = self.weight(), self.bias(0)
        return conv.to(device, dtype)

    def weight(self) -> Tensor:
        scale = (self.inputs * self.taps) ** -0.5
        return exact(scale * randn(self.up * self.outputs, self.taps, self.inputs, seed=99))

    def bias(self, signal: int) -> Tensor:
        return exact(randn(self.up * self.outputs, seed=50 + signal * self.biases))

    def snake(self) -> Tensor:
        return exact(torch.linspace(0, 1.5, self.snaked))

    def signal(self, signal: int) -> Tensor:
        """Inputs beside the residual, with the frames that flush the lag and one more."""
        flush = 0 if self.ahead is not None else 1 + -(-self.lag // (self.rate * self.up))
        shape = (self.frames[signal] + flush) * self.rate, self.inputs + self.up * self.outputs
        return exact(randn(*shape, seed=signal)) * (torch.nan if signal == POISONED else 1)

    def cuts(self, signal: int) -> list[int]:
        """Frames at random, so some chunks are empty and some are shorter than the history."""
        frames, random = len(self.signal(signal)) // self.rate, np.random.default_rng(signal)
        if self.ahead is not None:
            return [0] * CALLS + [frames]
        one, other = random.integers(frames, size=2).tolist()
        return sorted([0, one, one + 1, other, frames])

    def stream(self, conv: PackedConv, only: int | None = None) -> dict[int, Tensor]:
        """Each signal's results, stacked. Padding, unused tails and one signal are NaN."""
        like, signals = conv.weight, range(len(self.frames)) if only is None else [only]
        pool = like.new_full((1 + 2 * len(self.frames), lay_out_tails(conv) + 8), torch.nan)
        pool[0] = 0
        activation = Activation(SLOPE, self.snake().to(like) if self.snaked else None)
        results = {signal: [] for signal in signals}
        for call in range(CALLS):
            pieces, facts = [], []
            for signal in signals:
                first, end = self.cuts(signal)[call : call + 2]
                pieces.append(self.signal(signal)[first * self.rate : end * self.rate])
                length = self.frames[signal] if end >= self.frames[signal] else UNENDED
                rows = 1 + 2 * signal + call % 2, 2 + 2 * signal - call % 2
                facts.append((first, length, rows[0] if call else 0, rows[1]))
            sizes = [len(piece) for piece in pieces]
            spare = 50 if call % 2 or not any(sizes) else 0
            padding = torch.full((spare * self.rate, pieces[0].shape[1]), torch.nan)
            x, residual = torch.cat([*pieces, padding]).to(like).tensor_split([self.inputs], 1)
            counts = torch.tensor([*sizes, 0, 0], device=like.device) // self.rate
            table = torch.tensor(facts + [(0, 0, 0, 0)] * 2, device=like.device)
            layout = Layout.streamed(Packing.of(counts, len(x) // self.rate), table, pool)
            residual = None if self.residual is None else residual
            if self.raw:
                y = torch.stack(conv.both(x, layout, activation, residual))
            else:
                biases = torch.stack([self.bias(signal) for signal in (*signals, 0, 0)]).to(like)
                y = conv(x, layout, activation, residual, biases if self.biases else None)[None]
            *parts, rest = y.cpu().split([n * self.up for n in (*sizes, len(padding))], 1)
            assert not rest.any()
            for signal, part in zip(signals, parts, strict=True):
                results[signal].append(part)
        assert not pool[0].any() and pool[1:, -8:].isnan().all()
        return {signal: torch.cat(parts, 1) for signal, parts in results.items()}

    def whole(self, signal: int) -> Tensor:
        x, residual = self.signal(signal).double().tensor_split([self.inputs], 1)
        left = self.dilation * (self.taps - 1) + self.delay - (self.ahead or 0)
        weight, bias = self.weight().double().mT, self.bias(signal).double()
        y = F.conv1d(F.pad(x.T, (left, self.ahead or 0)), weight, bias, dilation=self.dilation)
        y = y.T[: len(x)]
        if self.residual is not None:
            y = y + F.pad(residual, (0, 0, self.residual, 0))[: len(x)]
        y = y.reshape(-1, self.outputs)
        y[: self.lag] = y[self.lag + self.frames[signal] * self.rate * self.up :] = 0
        activated, part, alpha = F.leaky_relu(y, SLOPE), y[:, : self.snaked], self.snake().double()
        activated[:, : self.snaked] = part + (alpha * part).sin() ** 2 / (alpha + 1e-9)
        return torch.stack([activated, y][: 1 + self.raw])

    def assert_whole(self, results: dict[int, Tensor]) -> None:
        for signal, actual in results.items():
            if signal != POISONED:
                bound = TOLERANCES.get(actual.dtype, 1e-12)
                assert_close(actual.double(), self.whole(signal), atol=bound, rtol=bound)


def exact(x: Tensor) -> Tensor:
    """Rounded to values that every dtype holds."""
    return x.bfloat16().half().float()


CASES = [
    Case(16, 16, 1, rate=1),
    Case(32, 48, 1, residual=0, biases=True),
    Case(16, 16, 3, lag=1, residual=2, raw=True, snaked=16),
    Case(48, 32, 11, 5, rate=7, lag=40, residual=30, raw=True, snaked=13),
    Case(32, 24, 2, up=4, lag=14, snaked=12, raw=True),
    Case(64, 80, 5, rate=1, lag=5, delay=3, biases=True),
    Case(16, 32, 7, 2, ahead=6, residual=0),
    Case(32, 16, 4, rate=1, ahead=3),
]
WIDE_CASES = [
    Case(128, 128, 11, 3, rate=80, lag=15, residual=15),
    Case(192, 384, 5, rate=2, lag=2, biases=True),
    Case(272, 144, 2, rate=5, up=4, lag=2, snaked=72, raw=True),
]
