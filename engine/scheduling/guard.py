"""The ways in which a model's output goes wrong without an exception."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stretto.engine.scheduling.jobs import Segment
from stretto.models.contract import Chunk

RETRIES = 2
LOOP_SECONDS = 3.0  # no speech repeats a cycle of tokens for this long ...
LONGEST_CYCLE_SECONDS = 1.0  # ... if the cycle is this short
SILENCE = 1e-4  # a peak below this is lost in 16 bits

_ADVICE = "With a cloned voice, check that the transcript is just what its clip says."
FAULTS = {
    "empty": "The model made no speech for a part of the text.",
    "runaway": f"The model went on far longer than the text could last. {_ADVICE}",
    "loop": f"The model was stuck in a loop. {_ADVICE}",
    "silence": "The model made only silence for a part of the text.",
    "nan": "The model's audio is not finite. In 16 bits, try --dtype float32.",
}


def fault_in_tokens(segment: Segment, chunk: Chunk) -> str | None:
    if not chunk.stop:
        return "empty"
    if not segment.job.guarded:
        return None
    if segment.complete and segment.drawn == segment.limit:
        return "runaway"
    seconds = chunk.prompt.cadence.model_seconds
    window, longest = round(LOOP_SECONDS / seconds), round(LONGEST_CYCLE_SECONDS / seconds)
    if chunk.stop >= window:
        recent = chunk.tokens[chunk.stop - window : chunk.stop]
        shifted = sliding_window_view(recent, window - longest, axis=0)
        if (shifted[:-1] == shifted[-1]).all(axis=(1, 2)).any():
            return "loop"
    return None


def fault_in_audio(segment: Segment, chunk: Chunk, peak: float) -> str | None:
    """Also notes whether the segment has been audible yet."""
    if not np.isfinite(peak):
        return "nan"
    segment.audible |= bool(peak >= SILENCE)
    return "silence" if segment.job.guarded and chunk.last and not segment.audible else None


def may_send(segment: Segment) -> bool:
    """Audio that nobody is waiting to hear is held back, so that a retry stays possible."""
    job = segment.job
    return not job.guarded or (job.streamed and segment.audible)
