"""Changes the sample rate of a stream, holding back only a few milliseconds of it.

soxr filters in blocks, and so would hold back 40 to 115 ms.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np

from stretto.models.contract import Audio

TAPS = 64  # at the lower of the two rates; half of them is the delay
CUTOFF = 0.94  # of the Nyquist frequency, which keeps a telephone's band flat to 3,400 Hz
KAISER_BETA = 9

LEAST_BLOCK = 48  # output samples from each row of a matrix product
LEAST_ROWS = 6  # a product with fewer is no faster than FFmpeg
MOST_PRODUCT = 2**18  # multiplications; OpenBLAS wakes its threads for more


class Resampler:
    """A windowed sinc filter, whose output does not depend on how its input is cut."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self._source_rate, self._rate = source_rate, rate
        self._taken = self._given = 0
        bank = _filter_bank(source_rate, rate)
        self._filter = _Polyphase(bank) if bank else _Swresample(source_rate, rate)

    def push(self, audio: Audio) -> Audio:
        if not len(audio):
            return audio
        result = self._filter.push(audio)
        self._taken += len(audio)
        self._given += len(result)
        return result

    def finish(self) -> Audio:
        """The rest, to the exact length. Silence drives it out: a flush loses very short input."""
        owed = round(self._taken * self._rate / self._source_rate) - self._given
        silence = np.zeros(2 * TAPS * (1 + self._source_rate // self._rate), np.float32)
        return self.push(silence)[:owed]


class _FilterBank(NamedTuple):
    weights: Audio  # [window, block]: from a window of input to a block of output
    hop: int  # input samples from one window to the next
    taps: int


@lru_cache(maxsize=64)
def _filter_bank(source_rate: int, rate: int) -> _FilterBank | None:
    """FFmpeg's filter as a matrix, or None if the two rates' ratio has too many phases."""
    common = math.gcd(source_rate, rate)
    periods = math.ceil(LEAST_BLOCK / (rate // common))
    hop, block = periods * source_rate // common, periods * rate // common
    band = min(CUTOFF * rate / source_rate, 1)
    taps = 2 * math.ceil(TAPS / band / 2)
    if LEAST_ROWS * (hop + taps) * block > MOST_PRODUCT:
        return None
    offsets = np.arange(hop + taps)[:, None] - (taps // 2 - 1) - np.arange(block) * hop / block
    window = np.i0(KAISER_BETA * np.sqrt(np.maximum(1 - (2 * offsets / taps) ** 2, 0)))
    inside = (-taps / 2 < offsets) & (offsets <= taps / 2)
    weights = np.sinc(band * offsets) * window * inside
    return _FilterBank((weights / weights[:, 0].sum()).astype(np.float32), hop, taps)


class _Polyphase:
    """The filter as matrix products, for simple ratios such as 4 to 3.

    Rounding depends on a product's shape and on a sample's place in it. So the stream is cut into
    equal tiles from its start, and a tile that is not yet full is filtered again by the next push.
    """

    def __init__(self, bank: _FilterBank) -> None:
        self._bank = bank
        self._held: Audio = np.zeros(0, np.float32)  # the input from the unfinished tile on
        self._given = 0  # of that tile's output
        self._started = False

    def push(self, audio: Audio) -> Audio:
        weights, hop, taps = self._bank
        window, block = weights.shape
        held = self._held
        if not self._started:
            audio = np.concatenate([held, audio])
            if len(audio) <= taps:
                self._held = audio
                return audio[:0]
            held, self._started = audio[taps // 2 - 1 : 0 : -1], True  # a mirror is its past

        # BLAS takes no overlapping rows, so neighbouring windows go to different products.
        products, rows = math.ceil(window / hop), MOST_PRODUCT // weights.size
        tile = rows * products  # in windows
        length = len(held) + len(audio)
        ready = -(-(length - taps + 1) * block // hop)
        whole, given = divmod(ready, tile * block)
        tiles = whole + 1
        padding = np.zeros(tiles * tile * hop + taps - length, np.float32)
        signal = np.concatenate([held, audio, padding], dtype=np.float32)
        strides = [signal.itemsize * step for step in (tile * hop, hop, products * hop, 1)]
        windows = np.ndarray((tiles, products, rows, window), np.float32, signal, strides=strides)
        output = np.empty((tiles, rows, products, block), np.float32)
        np.matmul(windows, weights, out=output.swapaxes(1, 2))

        result = output.ravel()[self._given : ready]
        self._held, self._given = signal[whole * tile * hop : length].copy(), given
        return result


class _Swresample:
    """FFmpeg's own code takes any ratio, at about twice the cost."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self._source_rate = source_rate
        options = {"filter_size": TAPS, "cutoff": CUTOFF, "kaiser_beta": KAISER_BETA}
        # By default every stream would start a thread for each core.
        self._filter = av.AudioResampler(
            rate=rate, options={name: str(value) for name, value in options.items()}, threads=1
        )

    def push(self, audio: Audio) -> Audio:
        frame = av.AudioFrame("flt", "mono", len(audio))
        frame.sample_rate = self._source_rate
        frame.planes[0].update(audio.tobytes())
        pieces = [piece.to_ndarray()[0] for piece in self._filter.resample(frame)]
        return np.concatenate(pieces) if pieces else audio[:0]
