"""CosyVoice's flow, from speech tokens to mel, for many streams at once.

A chunk of 25 tokens sees itself and the chunks before it, so each is solved once, from what those
left in the cache. The chunks that lie wholly within a voice are solved once for all its streams.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stretto.models.contract import Graphs
from stretto.models.cosyvoice.flow.batch import Run
from stretto.models.cosyvoice.flow.cache import FlowState, FlowVoice, Openings, Solved
from stretto.models.cosyvoice.flow.encoders import LOOKAHEAD
from stretto.models.cosyvoice.flow.layers import (
    CHUNK_FRAMES,
    CHUNK_TOKENS,
    MOST_CHUNKS,
    TOKEN_FRAMES,
)
from stretto.models.cosyvoice.flow.solver import BRANCHES, STEPS, Solver
from stretto.models.errors import InputError, LoadError

Tokens = Tensor | NDArray[np.integer] | Sequence[int]
MOST_TOKENS = MOST_CHUNKS * CHUNK_TOKENS  # of a voice and its speech together
VOICE_CHUNKS = {"cpu": 12, "cuda": 60}  # kept of the voices heard last; a chunk is a second
WORKING_PAGES = 16  # a chunk's activations, as a multiple of its keys and values in one layer


class Flow(nn.Module):
    """Tokens are those that follow the voice's. Mel is float32 [frames, bands], on the device."""

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.solver, self._openings = solver, Openings()

    @classmethod
    def load(cls, version: int, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Flow:
        try:
            fixed = [
                (config, "token_mel_ratio", TOKEN_FRAMES),
                (config, "pre_lookahead_len", LOOKAHEAD),
                (config["decoder"]["estimator"], "static_chunk_size", CHUNK_FRAMES),
            ]
            for settings, name, value in fixed:
                if settings[name] != value:
                    raise LoadError(f"The flow's {name} must be {value}, not {settings[name]}.")
            return cls(Solver(version, config, weights))
        except KeyError as error:
            raise LoadError(f"The flow's settings lack {error}.") from error
        except (TypeError, ValueError) as error:
            raise LoadError(
                f"The flow's settings are not CosyVoice {version}'s: {error}"
            ) from error

    @property
    def bytes_per_token(self) -> int:
        """Of a stream's cache, which grows by whole chunks."""
        return self.solver.page_size(True) * self.solver.estimator.times.itemsize // CHUNK_TOKENS

    def stream_bytes(self, tokens: int) -> int:
        """The most that a stream holds, with the voice's tokens counted among `tokens`."""
        encoder, estimator = self.solver.tail_sizes
        tails = (encoder + STEPS * BRANCHES * estimator) * self.solver.estimator.times.itemsize
        return (tokens + -tokens % CHUNK_TOKENS) * self.bytes_per_token + 2 * tails

    def whole_bytes(self, tokens: int) -> int:
        """The most that `whole` works in, for an utterance of `tokens` with its voice's."""
        page = self.solver.page_size(False) * self.solver.estimator.times.itemsize
        return -(-tokens // CHUNK_TOKENS) * WORKING_PAGES * page

    @property
    def voice_bytes(self) -> int:
        """The most that is kept for voices that no stream is using."""
        return self._voice_chunks * self.stream_bytes(CHUNK_TOKENS)

    def start(self, voice: FlowVoice) -> FlowState:
        """This does no work. The first `advance` solves a new voice, even if it has no tokens."""
        return FlowState(voice)

    @torch.inference_mode()
    def advance(
        self, streams: Sequence[tuple[FlowState, Tokens, bool]], graphs: Graphs
    ) -> list[Tensor]:
        """For each (state, all its tokens so far, last), the frames that it has not yet given.

        They are those of the whole chunks that have their look-ahead, or all if it is the last
        call, so there may be none. If this raises, no state has changed.
        """
        states = [state for state, _, _ in streams]
        if len(set(states)) < len(states) or any(state.ended for state in states):
            raise ValueError("A stream has ended, or is listed twice.")
        joined = [_joined(state.voice, tokens) for state, tokens, _ in streams]
        openings = self._open([state.voice for state in states if not state.solved], graphs)
        runs = []
        for (state, _, last), tokens in zip(streams, joined, strict=True):
            stop = len(tokens) if last else _settled(len(tokens))
            runs.append(Run(state.voice, tokens, state.solved or openings[state.voice], stop))
        results = self._solve(runs, True, graphs)
        for (state, _, last), (_, solved) in zip(streams, results, strict=True):
            opening = state.opening or openings[state.voice]
            state.opening, state.solved = (None, None) if last else (opening, solved)
            state.ended = last
        return [mel for mel, _ in results]

    @torch.inference_mode()
    def whole(self, utterances: Sequence[tuple[FlowVoice, Tokens]], graphs: Graphs) -> list[Tensor]:
        """Each utterance's mel, with every frame seeing every other. Nothing is kept."""
        joined = [(voice, _joined(voice, tokens)) for voice, tokens in utterances]
        runs = [Run(voice, tokens, self.solver.nothing(), len(tokens)) for voice, tokens in joined]
        return [mel for mel, _ in self._solve(runs, False, graphs)]

    @property
    def _voice_chunks(self) -> int:
        return VOICE_CHUNKS[self.solver.estimator.times.device.type]

    def _open(self, voices: Sequence[FlowVoice], graphs: Graphs) -> dict[FlowVoice, Solved]:
        """The chunks of each voice that do not depend on what it goes on to say."""
        openings = {voice: found for voice in voices if (found := self._openings.find(voice))}
        runs = [
            Run(voice, _joined(voice, []), self.solver.nothing(), _settled(len(voice.tokens)))
            for voice in dict.fromkeys(voices)
            if voice not in openings
        ]
        for run, (_, solved) in zip(runs, self._solve(runs, True, graphs), strict=True):
            openings[run.voice] = solved
        for voice, opening in openings.items():
            self._openings.keep(voice, opening, self._voice_chunks)
        return openings

    def _solve(
        self, runs: Sequence[Run], causal: bool, graphs: Graphs
    ) -> list[tuple[Tensor, Solved]]:
        """Each run's frames after those of its voice, and what it has then solved."""
        nothing = self.solver.estimator.times.new_empty(0, self.solver.bands, dtype=torch.float32)
        solutions = iter(self.solver.solve([run for run in runs if run.chunks], causal, graphs))
        results = []
        for run in runs:
            mel, solved = next(solutions) if run.chunks else (nothing, run.solved)
            voiced = TOKEN_FRAMES * len(run.voice.tokens) - CHUNK_FRAMES * run.chunks.start
            results.append((mel[max(voiced, 0) :], solved))
        return results


def _joined(voice: FlowVoice, tokens: Tokens) -> Tensor:
    if (count := len(voice.tokens) + len(tokens)) > MOST_TOKENS:
        raise InputError(
            f"A voice and one segment of speech can last {MOST_CHUNKS} s together, and these last "
            f"{count / CHUNK_TOKENS:g} s. Leave split on, or send less.",
            "split",
        )
    parts = (voice.tokens, tokens)
    return torch.cat([torch.as_tensor(part, dtype=torch.int64).cpu() for part in parts])


def _settled(tokens: int) -> int:
    """How many of a stream's tokens are in whole chunks that have their look-ahead."""
    return max(tokens - LOOKAHEAD, 0) // CHUNK_TOKENS * CHUNK_TOKENS
