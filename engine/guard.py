"""The ways in which a model's output goes wrong without an exception."""

from __future__ import annotations

import math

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


def fault_in_tokens(chunk: Chunk, *, at_limit: bool, guarded: bool) -> str | None:
    if not chunk.stop:
        return "empty"
    if not guarded:
        return None
    return "runaway" if at_limit else "loop" if _loops(chunk) else None


def fault_in_audio(peak: float, *, ends_silent: bool, guarded: bool) -> str | None:
    if not math.isfinite(peak):
        return "nan"
    return "silence" if guarded and ends_silent else None


def _loops(chunk: Chunk) -> bool:
    """Whether the latest tokens also occur up to a cycle earlier."""
    seconds = chunk.prompt.cadence.model_seconds
    window, longest = round(LOOP_SECONDS / seconds), round(LONGEST_CYCLE_SECONDS / seconds)
    if chunk.stop < window:
        return False
    recent = chunk.tokens[chunk.stop - window : chunk.stop]
    return recent[longest:].tobytes() in recent[:-1].tobytes()
