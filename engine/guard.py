"""The ways in which a model's output goes wrong without an exception."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from stretto.models.contract import Chunk, Prompt

RETRIES = 2
LOOP_SECONDS = 3.0  # no speech repeats a cycle of tokens for this long ...
LONGEST_CYCLE_SECONDS = 1.0  # ... if the cycle is this short
TRAILING_SECONDS = 1.0  # of silent tokens, after which the speech is taken to be over
SILENCE = 1e-4  # a peak below this is lost in 16 bits

_ADVICE = "With a cloned voice, check that the transcript is just what its clip says."
FAULTS = {
    "empty": "The model made no speech for a part of the text.",
    "runaway": f"The model went on far longer than the text could last. {_ADVICE}",
    "loop": f"The model was stuck in a loop. {_ADVICE}",
    "silence": "The model made only silence for a part of the text.",
    "nan": "The model's audio is not finite. In 16 bits, try --dtype float32.",
}


def fault_in_tokens(chunk: Chunk, *, overran: bool, guarded: bool) -> str | None:
    if not chunk.stop:
        return "empty"
    if not guarded:
        return None
    spoken = _without_silence(chunk.prompt, chunk.tokens[: chunk.stop])
    if chunk.last and not len(spoken):
        return "silence"
    return "runaway" if overran else "loop" if _loops(chunk.prompt, spoken) else None


def trails_off(prompt: Prompt, tokens: NDArray[np.int64]) -> bool:
    """Whether there is speech enough for the text, and then only silence: a limit cuts no word."""
    tail = tokens[-math.ceil(TRAILING_SECONDS / prompt.cadence.model_seconds) :]
    if len(_without_silence(prompt, tail)):
        return False
    return len(_without_silence(prompt, tokens)) >= prompt.fewest_tokens


def fault_in_audio(peak: float, *, ends_silent: bool, guarded: bool) -> str | None:
    if not math.isfinite(peak):
        return "nan"
    return "silence" if guarded and ends_silent else None


def _without_silence(prompt: Prompt, tokens: NDArray[np.int64]) -> NDArray[np.int64]:
    return tokens[~np.isin(tokens[:, 0], prompt.silent_tokens)] if prompt.silent_tokens else tokens


def _loops(prompt: Prompt, tokens: NDArray[np.int64]) -> bool:
    """Whether the latest tokens also occur up to a cycle earlier."""
    seconds = prompt.cadence.model_seconds
    window, longest = round(LOOP_SECONDS / seconds), round(LONGEST_CYCLE_SECONDS / seconds)
    if len(tokens) < window:
        return False
    recent = tokens[-window:]
    return recent[longest:].tobytes() in recent[:-1].tobytes()
