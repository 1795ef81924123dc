"""Gepard's talker: text in, and a frame of codes a step out, until its stop head fires."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from stretto.kernels.sampling import sample
from stretto.models.checkpoints.weights import load_weights, tensor_in, under
from stretto.models.contract import Attend, Draw, Prompt, Spans
from stretto.models.layers.qwen import Qwen
from stretto.models.layers.voices import VoiceTable
from stretto.models.program import MOST_ITEMS, Array, Ints, Program, Stage, buckets, zeros

PENALTY_FRAMES = 32  # how long a code counts as seen
NEVER = -(2**30)
VOICE = -1  # among a prompt's ids, a position that takes the next row of the voice's prefix
# By a prompt's number of spans: how far from each are the spans with and without the text.
PAIRS = {1: [(0, 0)], 2: [(0, 1), (-1, 0)]}


@dataclass(frozen=True, kw_only=True, eq=False)
class TalkerPrompt(Prompt):
    """With guidance it has a second span, which has the same voice and no text."""

    ids: Ints  # the spans, end to end
    prefix: Array  # float32 [rows, width], which `VoiceTable` knows by its identity
    cfg_scale: float
    cfg_frames: int
    stop_threshold: float


class Frames(nn.Module):
    """The way from a frame's codes into the backbone, and from its output to the next frame.

    Every code is given as many levels as the one with most, so that all share one table, one
    matrix product and one call of the sampler.
    """

    unused: Tensor  # [codes, most levels]

    def __init__(self, levels: Sequence[int], code_width: int, width: int) -> None:
        super().__init__()
        unused = torch.arange(max(levels), device="cpu") >= torch.tensor([levels], device="cpu").T
        self.register_buffer("unused", unused, persistent=False)
        self.audio_embeddings = nn.Embedding.from_pretrained(
            torch.empty(unused.numel(), code_width)
        )
        self.audio_embed_proj = nn.Sequential(
            nn.Linear(len(levels) * code_width, width),
            nn.GELU(),
            nn.Linear(width, width),
            nn.LayerNorm(width, elementwise_affine=False),
        )
        self.audio_embed_scale = nn.Parameter(torch.ones(1))
        self.codebook_heads = nn.Linear(width, unused.numel())
        self.stop_head = nn.Linear(width, 1)

    @classmethod
    def load(
        cls, levels: Sequence[int], code_width: int, width: int, weights: Mapping[str, Tensor]
    ) -> Frames:
        tensors = under(weights, "audio_embed", "codebook_heads.", "stop_head.")
        for name, row in {
            "audio_embeddings.weight": (code_width,),
            "codebook_heads.weight": (width,),
            "codebook_heads.bias": (),
        }.items():
            joined = torch.zeros(len(levels), max(levels), *row)
            for code, count in enumerate(levels):
                part = name.replace(".", f".{code}.")
                joined[code, :count] = tensor_in(tensors, part, count, *row)
                del tensors[part]
            tensors[name] = joined.flatten(0, 1)
        return load_weights(lambda: cls(levels, code_width, width), tensors)

    def embed(self, codes: Tensor) -> Tensor:
        firsts = torch.arange(0, self.unused.numel(), self.unused.shape[1], device=codes.device)
        looked_up = self.audio_embeddings(codes + firsts).flatten(1)
        return self.audio_embed_proj(looked_up) * self.audio_embed_scale

    def logits(self, hidden: Tensor) -> Tensor:
        """Float32 [..., codes, most levels], with the unused levels not yet masked."""
        return self.codebook_heads(hidden).float().unflatten(-1, self.unused.shape)

    def stop_probability(self, hidden: Tensor) -> Tensor:
        return self.stop_head(hidden)[:, 0].float().sigmoid()


class TalkerDecoder:
    """The contract's `Decoder`.

    Both rows of a guided segment mix the same logits and use the same noise, so each draws the
    same frame with no exchange between them. An unguided row is paired with itself.
    """

    buckets: Sequence[int] = buckets(64, 8192)

    def __init__(
        self, words: Tensor, backbone: Qwen, frames: Frames, prefix_rows: int, rows: int
    ) -> None:
        self.words, self.backbone, self.frames = words, backbone, frames
        like = frames.audio_embed_scale
        self.voices = VoiceTable(prefix_rows, backbone.config.width, like)
        self.stages: Sequence[Stage] = [self.voices.stage]
        self.hidden = like.new_zeros(rows, backbone.config.width)
        # For each row: its voice's index; the rows with and without the text; the prompt's three
        # settings; and the frame at which each level of each code was last drawn.
        self.voice_indices = like.new_zeros(rows, dtype=torch.int64)
        self.pairs = torch.arange(rows, device=like.device)[:, None].repeat(1, 2)
        self.settings = like.new_ones(rows, 3, dtype=torch.float32)
        self.drawn_at = like.new_full((rows, *frames.unused.shape), NEVER, dtype=torch.int32)

    @staticmethod
    def voice_bytes(prefix: Array, dtype: torch.dtype) -> int:
        """The size of its table of voices."""
        return (1 + MOST_ITEMS) * prefix.size * dtype.itemsize

    def inputs(self, prompts: Sequence[Prompt], program: Program) -> Sequence[Array]:
        own = cast(Sequence[TalkerPrompt], prompts)
        by_span = [prompt for prompt in own for _ in prompt.spans]
        return (
            np.concatenate([prompt.ids for prompt in own]),
            self.voices.indices([prompt.prefix for prompt in by_span], program),
            np.array([pair for prompt in own for pair in PAIRS[len(prompt.spans)]]),
            np.array([(p.cfg_scale, p.cfg_frames, p.stop_threshold) for p in by_span], np.float32),
        )

    def blank(self, positions: int, spans: int) -> Sequence[Array]:
        return zeros(positions), zeros(spans), zeros(spans, 2), zeros(spans, 3, dtype=np.float32)

    def embed(self, spans: Spans, *inputs: Tensor) -> Tensor:
        (ids, voices, pairs, settings), rows = inputs, spans.rows
        self.voice_indices[rows] = voices
        self.pairs[rows] = rows[torch.arange(len(rows), device=rows.device)[:, None] + pairs]
        self.settings[rows] = settings
        self.drawn_at.index_fill_(0, rows, NEVER)

        in_prefix = ids == VOICE
        prefixes = self.voices.data[self.voice_indices[spans.owners], spans.positions * in_prefix]
        words = self.words.index_select(0, ids.clamp(min=0)).to(prefixes.dtype)
        return torch.where(in_prefix[:, None], prefixes, words)

    def layers(self, x: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return self.backbone(x, positions, attend)

    def step(self, rows: Tensor, draw: Draw, attend: Attend) -> tuple[Tensor, Tensor]:
        frames, counts, hidden = self.frames, draw.counts, self.hidden[self.pairs[rows]]
        scale, guided_frames, threshold = self.settings[rows].unbind(1)
        scale = torch.where(counts < guided_frames, scale, 1)
        with_text, without = frames.logits(hidden).unbind(1)
        logits = without.lerp(with_text, scale[:, None, None])

        codes = self._draw(logits.masked_fill_(frames.unused, -torch.inf), rows, draw)
        self.hidden[rows] = self.backbone(frames.embed(codes), draw.positions, attend)
        stops = frames.stop_probability(hidden[:, 0]) > threshold
        return codes, stops & draw.may_stop & (counts > 0)  # as upstream, never before a frame

    def _draw(self, logits: Tensor, rows: Tensor, draw: Draw) -> Tensor:
        """Every code of every row at once: to the sampler, each is a row of its own."""
        batch, codes, _ = logits.shape
        drawn_at, now = self.drawn_at[rows], draw.counts.int()[:, None, None]
        seen = drawn_at >= now - PENALTY_FRAMES
        settings = draw.temperature, draw.top_k, draw.top_p, draw.penalty, draw.keys
        places = codes * draw.counts[:, None] + torch.arange(codes, device=rows.device)
        each = [setting.repeat_interleave(codes) for setting in settings] + [places.flatten()]
        drawn, _ = sample(logits.flatten(0, 1), seen.flatten(0, 1), *each)
        drawn = drawn.view(batch, codes, 1)
        self.drawn_at[rows] = drawn_at.scatter_(2, drawn, now.expand(batch, codes, 1))
        return drawn[..., 0]
