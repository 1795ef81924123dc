"""What a recogniser gives the engine: a clip in, a transcript out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from stretto.models.contract import Chunks, Model, Prompt, Vocoder
from stretto.models.layers.packing import ranges
from stretto.models.program import Ints, Program, Stage, zeros
from stretto.models.voice import Clip

Checkpoint = Callable[[], None]  # raises once the work is no longer wanted


@dataclass(frozen=True)
class Passage:
    """About a sentence. Times are in seconds."""

    start: float
    end: float
    text: str
    speaker: str | None = None
    details: Mapping[str, object] = field(default_factory=dict, repr=False)  # the model's scores


@dataclass(frozen=True)
class Transcript:
    text: str
    seconds: float  # of the recording
    passages: tuple[Passage, ...] = ()
    language: str | None = None  # its name in English, if the model tells
    warnings: tuple[str, ...] = ()  # what may be missing from it, and why


class Hints(NamedTuple):
    language: str | None  # one of the recogniser's `languages`
    prompt: str  # names and terms to expect


class Recogniser(ABC):
    """It holds no state, so engines can share one."""

    device: torch.device
    dtype: torch.dtype
    sample_rate: int  # of the clips that it is given
    reserved_bytes: int  # weights outside its `decoding`, and the most that `listen` works in
    languages: Collection[str] | None = None  # the codes that it can be told; None if it needs none
    names_speakers = False
    decoding: Decoding | None = None

    @abstractmethod
    def listen(self, clip: Clip, hints: Hints, checkpoint: Checkpoint) -> Transcript | Prompt:
        """The heavy work, run off the device's thread for one clip at a time.

        The result is a prompt, with `most_tokens`, if `decoding` is to write the transcript.
        """


class Decoding(Model):
    """The half of a recogniser that runs in the engine's batch. Its `prompts` serve the self-test.

    In place of audio, its streams carry the tokens themselves.
    """

    @abstractmethod
    def transcript(self, tokens: Sequence[int], seconds: float) -> Transcript:
        """From all that was drawn for a recording of this length."""

    def vocoder(self, slots: int) -> Vocoder:
        return _Verbatim()


class _Verbatim:
    """Each token is a sample. Float32 is exact for every id below 2**24."""

    hop = 1

    def __init__(self) -> None:
        self.stages: Sequence[Stage] = [
            Stage(lambda _, ids: ids.float(), [256], lambda n: [zeros(n, 1)], True)
        ]

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        [stage], sizes = self.stages, chunks.stops - chunks.starts
        firsts = chunks.offsets + chunks.starts
        for part in stage.cut(sizes):
            ids = chunks.tokens[ranges(firsts[part], sizes[part])]
            program.add(stage, len(ids), ids)
        return sizes.cumsum() - sizes, sizes.cumsum()
