"""What a model family gives the engine, and what the engine gives back.

A family turns text into one `Prompt` for each segment, extends every prompt by one token a step
(`Decoder`), and turns runs of tokens into audio (`Vocoder`). A token is one or more codes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stretto.kernels.cache import CacheShape
from stretto.models.errors import InputError
from stretto.models.program import Array, Ints, Program, Stage
from stretto.models.request import Request, Sampling
from stretto.models.text.words import Words
from stretto.models.voice import Voice

Audio = NDArray[np.float32]  # mono samples in [-1, 1]

# (layer, q, k, v) -> attention output, each [positions, heads, dim]. The engine binds it to the
# cache, so no decoder handles rows, padding or columns.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]

# Takes a segment's audio chunk by chunk, with whether each is the last, and gives what to send.
Filter = Callable[[Audio, bool], Audio]

WordWeights = Callable[[Array], tuple[Array, Ints]]  # see `Aligner`

MOST_GRAPHS = 96  # of one model
MOST_VOCODER_GRAPHS = 52  # which leaves enough for the step and the prefill


@dataclass(frozen=True)
class Spec:
    """The facts about a loaded model that the engine and the server act on."""

    sample_rate: int
    cache: CacheShape
    sampling: Sampling  # the defaults; `max_new_tokens` is the family's cap
    weight_bytes: int
    slot_bytes: int  # vocoder state for one segment
    device: torch.device
    dtype: torch.dtype
    codes: int = 1  # in each token
    clones: bool = False  # it takes a `Voice`
    clip_seconds: tuple[float, float] = (0, float("inf"))  # the shortest and longest that it clones
    elastic: bool = False  # its prompts have `state_bytes`, so the caches leave room for those
    languages: tuple[str, ...] = ("auto", "en")
    # Weights that other models may hold too, by the `id` of their owner.
    shared_bytes: Mapping[int, int] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # the checkpoints that are its own
    revision: str | None = None  # of the hub files in use
    family: str | None = None  # its name in the registry
    precision: Mapping[str, str] = field(default_factory=dict)  # each network's dtype, by name


class Span(NamedTuple):
    """The positions that a prompt puts in one cache row. The first `prefix` see each other."""

    length: int
    prefix: int = 0


@dataclass(frozen=True)
class Cadence:
    """Where a segment's tokens are cut into chunks. It never depends on load."""

    model_seconds: float  # of speech in a token
    sizes: tuple[int, ...]  # of a stream's chunks; the first has the look-ahead, the last repeats
    speed: float = 1.0
    piecemeal: bool = False  # chunks come as tokens do, even unstreamed: its segments are long
    context: int = 0  # tokens that the first chunk works through besides its own, such as a voice's
    whole: bool = False  # even a stream's chunks wait for the last token, and are given them all
    # A chunk that would hold the device for long is made in several plans, so that other work can
    # come between. Only the last pass gives audio.
    passes: int = 1
    effort: float = 1.0  # how many times, in all its passes, a chunk works through its tokens
    prompt_tokens: int = 0  # that every chunk works through besides its own

    def work(self, tokens: int, *, first: bool) -> float:
        """Of one pass over a chunk, in seconds of audio."""
        tokens += self.prompt_tokens + self.context * first
        return tokens * self.token_seconds * self.effort / self.passes

    @property
    def token_seconds(self) -> float:
        """Of audio in a token."""
        return self.model_seconds / self.speed


@dataclass(frozen=True, kw_only=True, eq=False)
class Prompt:
    """One segment, ready for the device. Each family adds the fields that its networks read.

    A prompt with several spans (a guided and an unguided branch, say) takes a cache row for each.
    They join and leave together, and the segment's tokens are those of the first.
    """

    spans: tuple[Span, ...]
    cadence: Cadence
    pause_samples: int = 0  # of silence after the segment
    most_tokens: int | None = None  # more than its text could need: the guard's bound
    fewest_tokens: int = 0  # that its text could be spoken in, not counting `silent_tokens`
    silent_tokens: tuple[int, ...] = ()  # first codes whose long runs the vocoder cuts short
    text_span: tuple[int, int] = (0, 0)  # where it is in the request's text
    words: Words | None = None  # if the request asks for their times, and the family has phones
    volume: float = 1.0  # the engine sets it, and applies it
    state_bytes: int = 0  # of vocoder state beyond `Spec.slot_bytes`, set aside while it is seated
    # State that other segments may hold too, by the `id` of its owner. It is set aside once.
    shared_bytes: Mapping[int, int] = field(default_factory=dict)
    sequel: Sequel | None = None
    filter: Callable[[], Filter] | None = None  # starts one, which runs off the device's threads
    draws: bool = True  # false if the sequel's next part comes before any token


class Sequel(ABC):
    """The further parts of a prompt of one span, which is too long to read at once or is still
    being written. Between parts its row is parked outside the batch. Every call must be quick."""

    @abstractmethod
    def resumes_after(self, stop: NDArray[np.int64]) -> bool:
        """Whether these codes, drawn as the row stopped, only ask for the next part."""

    @abstractmethod
    def take(self, tokens: NDArray[np.int64]) -> Prompt | None:
        """The part to follow the tokens so far, or None if its text has not been written yet.

        The answer must depend on the text and the tokens alone, never on when it is asked for.
        """

    @abstractmethod
    def rewind(self) -> None:
        """The segment is starting again from its first part."""

    def preempt(self) -> None:  # noqa: B027
        """The segment has lost its row and its `state_bytes`, so free what those paid for."""

    def recompute(self, tokens: NDArray[np.int64]) -> Prompt:
        """Every part so far and the tokens between them, as one part like the last.

        A segment that has waited for text may have lost its row to another request. A sequel whose
        `take` never returns None is never asked.
        """
        raise NotImplementedError


class Draw(NamedTuple):
    """How each row of a step samples. Every field is a [batch] tensor."""

    temperature: Tensor
    top_k: Tensor
    top_p: Tensor
    penalty: Tensor
    keys: Tensor  # for the noise generator
    counts: Tensor  # tokens drawn so far
    may_stop: Tensor  # false until the segment has `min_new_tokens`
    positions: Tensor  # in its row, of the token being drawn


class Spans(NamedTuple):
    """A prefill's prompts, end to end. Padding names the cache's scratch row."""

    rows: Tensor  # [spans]
    owners: Tensor  # [positions]: the row of each
    positions: Tensor  # [positions]: the place of each in its row


class Chunk(NamedTuple):
    """A request for the audio of `tokens[start:stop]`. A segment's chunks come in order.

    The vocoder may hold back the audio that depends on later tokens until the `last` chunk.
    """

    slot: int
    prompt: Prompt
    tokens: NDArray[np.int64]  # [n, codes]: the whole segment, or a stream's up to `stop`
    start: int
    stop: int
    last: bool
    key: int  # for the noise generator
    noise_scale: float
    pass_number: int = 0  # below `Cadence.passes`


class Chunks(NamedTuple):
    """Chunks of different slots, as arrays with an element for each."""

    prompts: Sequence[Prompt]
    slots: Ints
    tokens: Ints  # [all chunks' tokens end to end, codes]
    offsets: Ints  # where each chunk's tokens begin among those
    counts: Ints  # how many it has there
    starts: Ints
    stops: Ints
    lasts: NDArray[np.bool_]
    keys: Ints
    noise_scales: NDArray[np.float32]
    speeds: NDArray[np.float64]
    pass_numbers: Ints

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> Chunks:
        columns = zip(*chunks, strict=True)
        slots, prompts, tokens, starts, stops, lasts, keys, scales, passes = columns
        counts = np.array([len(each) for each in tokens])
        return cls(
            prompts, np.array(slots), np.concatenate(tokens), counts.cumsum() - counts, counts,
            np.array(starts), np.array(stops), np.array(lasts), np.array(keys),
            np.array(scales, np.float32), np.array([p.cadence.speed for p in prompts], np.float64),
            np.array(passes),
        )  # fmt: skip


class Decoder(Protocol):
    """A model's autoregressive half, with its state for each cache row."""

    hidden: Tensor  # [rows, width]: the layers' last output, which the next token is drawn from
    buckets: Sequence[int]  # of a prefill's positions; the largest holds the longest prompt
    stages: Sequence[Stage]  # those that `inputs` adds to a program

    def inputs(self, prompts: Sequence[Prompt], program: Program) -> Sequence[Array]:
        """What `embed` needs for these prompts. This runs on the host, and makes no tensor.

        Calls that it adds to the program, to store a new voice for instance, come before `embed`.
        """

    def blank(self, positions: int, spans: int) -> Sequence[Array]:
        """The shapes of `inputs` in a bucket, as in `Stage.blank`."""

    def embed(self, spans: Spans, *inputs: Tensor) -> Tensor:
        """Set the state of the spans' rows, and return [positions, width]. It is part of a graph.

        Set all of it, for a sequel's part too: a row that has stopped may be stepped a few times.
        """

    def layers(self, x: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """The network, on inputs that each have a position in their span."""

    def step(self, rows: Tensor, draw: Draw, attend: Attend) -> tuple[Tensor, Tensor]:
        """Draw each row's next token and feed it to the network.

        Returns the tokens, [batch, codes], and which rows have stopped; their token is dropped.
        This is recorded as a CUDA graph: it must not read a tensor on the host, and may change
        state only in place. `rows` can repeat the cache's scratch row.
        """


class Vocoder(Protocol):
    """A model's audio half, with its state for each slot."""

    hop: int  # samples in a row of output; its stages return float32 [size, hop]
    stages: Sequence[Stage]  # with at most `MOST_VOCODER_GRAPHS` buckets in all

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        """Add the calls that make the chunks' audio. This runs on the host, and makes no tensor.

        Returns the samples of the program's output at which each chunk's audio begins and ends.
        No row holds audio of two chunks. A chunk that starts at 0 starts its slot afresh.
        """


@runtime_checkable
class Aligner(Protocol):
    """A vocoder that can tell which word each token says. Other families' times are estimated."""

    def align(self, chunks: Chunks, program: Program) -> WordWeights:
        """Called after `plan`, for the chunks whose prompts have `words`. It may add calls.

        The result takes the program's output. It gives weights, [tokens, 1 + most words], and how
        many rows of them each chunk has: one for each of its `tokens`, or none if it has nothing
        new. A token's weights add up to 1, and the first is that of silence.
        """


class Reader:
    """Speaks each piece of a text by itself. A family that can read on through them subclasses it.

    `write` is run off the device's thread, and gives the segments that it begins.
    """

    def __init__(self, model: Model, request: Request) -> None:
        self.model, self.request = model, request

    def write(self, text: str, offset: int) -> Iterator[Prompt]:
        """`offset` is the piece's place in the whole text."""
        for prompt in self.model.prompts(replace(self.request, text=text)):
            start, end = prompt.text_span
            yield replace(prompt, text_span=(offset + start, offset + end))

    def close(self) -> None:
        """No more text will come."""


class Model(ABC):
    """Loaded weights and a text front end. It holds no state, so engines can share one."""

    spec: Spec

    @abstractmethod
    def prompts(self, request: Request) -> Iterator[Prompt]:
        """Prepare the request's segments, lazily and off the device's thread.

        Raises `InputError` before the first prompt if the text cannot be spoken.
        """

    def reader(self, request: Request) -> Reader:
        """For a request whose text comes in pieces. `request.text` is the first."""
        return Reader(self, request)

    def check_text(self, text: str, request: Request) -> str:
        """Raise the `InputError` that any part of a text would, before its parts are read apart.

        Returns the language to read them in.
        """
        return request.language

    def check_voice(self, voice: Voice) -> None:  # noqa: B027
        """Raise `InputError` if a model that clones could not use this voice."""

    def phonemes(self, text: str, language: str) -> tuple[str, list[str]]:
        """The normalised text and its phones."""
        raise InputError("This model reads text without turning it into phones.", "model")

    @abstractmethod
    def decoder(self, rows: int) -> Decoder:
        """A decoder for the cache rows below `rows`."""

    @abstractmethod
    def vocoder(self, slots: int) -> Vocoder:
        """A vocoder for the slots below `slots`."""
