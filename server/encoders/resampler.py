"""Changes the sample rate of a stream, holding back only a few milliseconds of it."""

from __future__ import annotations

import av
import numpy as np

from stretto.models.contract import Audio

TAPS = 64  # at the lower of the two rates; half of them is the delay
CUTOFF = 0.94  # of the Nyquist frequency, which keeps a telephone's band flat to 3,400 Hz


class Resampler:
    """FFmpeg's polyphase filter. soxr filters in blocks, and so holds back 40 to 115 ms."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self._source_rate, self._rate = source_rate, rate
        self._taken = self._given = 0
        options = {"filter_size": str(TAPS), "cutoff": str(CUTOFF)}
        # By default every stream would start a thread for each core.
        self._filter = av.AudioResampler(rate=rate, options=options, threads=1)

    def push(self, audio: Audio) -> Audio:
        if not len(audio):
            return audio
        frame = av.AudioFrame("flt", "mono", len(audio))
        frame.sample_rate = self._source_rate
        frame.planes[0].update(audio.tobytes())
        pieces = [piece.to_ndarray()[0] for piece in self._filter.resample(frame)]
        result = np.concatenate(pieces) if pieces else audio[:0]
        self._taken += len(audio)
        self._given += len(result)
        return result

    def finish(self) -> Audio:
        """The rest, to the exact length. Silence drives it out: a flush loses very short input."""
        owed = round(self._taken * self._rate / self._source_rate) - self._given
        silence = np.zeros(2 * TAPS * (1 + self._source_rate // self._rate), np.float32)
        return self.push(silence)[:owed]
