"""v3 and v4 as the contract's `Vocoder`, which plans a segment's windows in turn.

A window is a prompt and a chunk of new frames. The first prompt is the voice's, and each later one
is the end of the chunk before, as in upstream's sequential mode. A window takes several passes of a
few Euler steps, and its audio comes with the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from stretto.models.contract import Cadence, Chunks
from stretto.models.gpt_sovits.attention import WordAttention
from stretto.models.gpt_sovits.flow.formats import Format
from stretto.models.gpt_sovits.flow.networks import Networks
from stretto.models.gpt_sovits.flow.streams import MOST_WINDOWS, READ, WRITE, FlowStreams
from stretto.models.gpt_sovits.flow.tiles import tiled
from stretto.models.gpt_sovits.prior import FRAMES_PER_TOKEN
from stretto.models.gpt_sovits.vocoder import Priors, SovitsPrompt
from stretto.models.program import Array, Ints, Program, Stage, zeros

ROUNDING_FRAMES = 3  # the most by which a run of tokens can have more frames than its share


@dataclass(frozen=True, kw_only=True, eq=False)
class FlowPrompt(SovitsPrompt):
    frames: Array  # the voice's `Reference.frames`
    steps: int


@lru_cache(256)
def cadence(format: Format, prompt: int, speed: float, steps: int, pass_steps: int) -> Cadence:
    """For a voice of `prompt` frames. No two windows begin within one of its chunks."""
    tokens_per_frame = speed / format.token_frames
    return Cadence(
        format.token_frames * format.hop / format.sample_rate,
        (int((format.window - prompt - ROUNDING_FRAMES) * tokens_per_frame),),
        speed,
        whole=True,
        passes=-(-steps // pass_steps),
        effort=steps + 1,  # The features and the vocoder cost about as much as a step.
        prompt_tokens=round(prompt * tokens_per_frame),
    )


class Windows(NamedTuple):
    """The windows of a plan, with an element for each. Frames are counted in their segments."""

    chunks: Ints  # its index among the plan's
    prompts: Ints  # frames of prompt
    starts: Ints  # of its new frames
    stops: Ints
    totals: Ints  # of its segment
    featured: Ints  # how many of those have features
    stretches: Array  # of the prior: the step of its linear resampling
    earlier: Ints  # the size of the window before

    @property
    def sizes(self) -> Ints:
        return self.prompts + self.stops - self.starts

    def where(self, chosen: Array) -> Windows:
        return Windows(*(column[chosen] for column in self))


class FlowVocoder:
    def __init__(self, networks: Networks, slots: int) -> None:
        self.networks, self.hop = networks, networks.format.hop
        timbre_width = networks.features.cond.in_features
        self.priors = Priors(networks.encoder, timbre_width, slots, _few_buckets)
        self.streams = FlowStreams(networks, self.priors, slots)
        attention = WordAttention(self.priors, self.hop)
        self.align = attention.align
        self.stages: Sequence[Stage] = [*self.streams.stages, *self.priors.stages, attention.stage]

    @staticmethod
    def slot_bytes(networks: Networks) -> int:
        priors = Priors.slot_bytes(networks.encoder, networks.features.cond.in_features)
        return priors + FlowStreams.slot_bytes(networks)

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        prompts, window = cast(Sequence[FlowPrompt], chunks.prompts), self.networks.format.window
        opening = (chunks.starts == 0) & (chunks.pass_numbers == 0)
        priors = self.priors.plan(chunks, opening, opening, program)

        windows = self._windows(chunks, np.array([len(prompt.frames) for prompt in prompts]))
        own = windows.chunks
        slots, numbers = chunks.slots[own], chunks.pass_numbers[own]
        steps, passes = np.array([(p.steps, p.cadence.passes) for p in prompts])[own].T
        reads, writes = self.streams.banks.rows(slots, opening[own], program)
        columns = windows.sizes, windows.prompts, window * reads, window * writes
        table = np.stack([*columns, 1 + window * slots], 1)

        if (new := numbers == 0).any():
            self._prepare(chunks, windows.where(new), table[new], priors[own[new]], program)
            table[new, READ] = table[new, WRITE]
        step, stop = steps * numbers // passes, steps * (numbers + 1) // passes
        while (going := step < stop).any():
            rows = np.column_stack([table, step, steps])[going]
            for part in self.streams.step.cut(room := tiled(windows.sizes[going]), MOST_WINDOWS):
                program.add(self.streams.step, int(room[part].sum()), rows[part])
            table[:, READ], step = table[:, WRITE], step + 1

        begins, ends, done = zeros(len(prompts)), zeros(len(prompts)), numbers + 1 == passes
        begins[own[done]], ends[own[done]] = self._vocode(
            windows.where(done), table[done, WRITE], program
        )
        return begins, ends

    def _windows(self, chunks: Chunks, voices: Ints) -> Windows:
        """The window that begins among each chunk's frames, if one does."""
        format = self.networks.format
        priors, totals, featured = format.lengths(chunks.counts, chunks.speeds)
        edges = np.array([chunks.starts, chunks.stops]) * format.token_frames / chunks.speeds
        firsts, ends = edges.astype(np.int64)
        size = format.window - voices
        numbers = -(-firsts // size)
        starts, later = numbers * size, np.minimum(voices, size)
        windows = Windows(
            np.arange(len(voices)),
            prompts=np.where(numbers > 0, later, voices),
            starts=starts,
            stops=np.minimum(starts + size, totals),
            totals=totals,
            featured=featured,
            stretches=(FRAMES_PER_TOKEN * chunks.counts / priors).astype(np.float32),
            earlier=np.where(numbers > 1, later, voices) + size,
        )
        return windows.where((starts < totals) & (chunks.lasts | (starts < ends)))

    def _prepare(
        self, chunks: Chunks, windows: Windows, table: Ints, priors: Ints, program: Program
    ) -> None:
        streams, own = self.streams, windows.chunks
        frames = [cast(FlowPrompt, chunks.prompts[index]).frames for index in own.tolist()]
        firsts, voices = windows.starts - windows.prompts, streams.voices.indices(frames, program)
        low = np.maximum(firsts - streams.margin, 0)
        features = np.minimum(windows.stops + streams.margin, windows.featured) - low
        table = np.column_stack([table, firsts, low, features, voices, chunks.keys[own]])
        table[:, READ] += windows.earlier - windows.prompts
        inputs = table, chunks.noise_scales[own], priors, windows.stretches
        room = tiled(windows.sizes) + 2 * streams.margin
        for part in streams.prepare.cut(room, MOST_WINDOWS):
            program.add(streams.prepare, int(room[part].sum()), *(each[part] for each in inputs))

    def _vocode(self, windows: Windows, rows: Ints, program: Program) -> tuple[Ints, Ints]:
        """As `plan`, for windows at these rows of the mels.

        The audio of a window's last frames depends on the next window, and comes with that.
        """
        vocoder, stage = self.networks.vocoder, self.streams.vocode
        firsts = np.maximum(windows.starts - 2 * vocoder.reach, 0)
        lengths = windows.stops - firsts
        rows, sizes = rows + windows.sizes - lengths, lengths + vocoder.spare
        places = program.output_rows + sizes.cumsum() - sizes
        for part in stage.cut(sizes, MOST_WINDOWS):
            program.add(stage, int(sizes[part].sum()), rows[part], lengths[part])
        begins = np.maximum(windows.starts - vocoder.reach, 0)
        ends = windows.stops - vocoder.reach * (windows.stops < windows.totals)
        origins = (places - firsts) * self.hop + vocoder.lag
        return origins + begins * self.hop, origins + ends * self.hop


def _few_buckets(least: int, most: int) -> list[int]:
    """The prior runs once for a segment and costs little, so the flow gets most of the graphs."""
    sizes = (4 * least << 2 * power for power in range(most.bit_length()))
    return [*(size for size in sizes if size < most), most]
