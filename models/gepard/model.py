"""Gepard as the contract's `Model`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from stretto.kernels.linear import pack_linears
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Cadence, Model, Reader, Span, Spec
from stretto.models.gepard.checkpoint import CodecParts, TalkerParts
from stretto.models.gepard.cloning import Cloner, check_clip
from stretto.models.gepard.script import MOST_TOKENS, Script
from stretto.models.gepard.stretch import Stretch
from stretto.models.gepard.talker import VOICE, TalkerDecoder, TalkerPrompt
from stretto.models.gepard.vocoder import CodecVocoder
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.precision import Need, allows_tf32, choose_dtype, dtype_names
from stretto.models.program import Array
from stretto.models.request import Request, Sampling
from stretto.models.text.segment import size
from stretto.models.voice import Voice, default_voice

DEFAULTS = Sampling(
    temperature=0.3,
    top_k=0,
    top_p=1.0,
    repetition_penalty=1.0,
    noise_scale=0.0,
    min_new_tokens=1,
    max_new_tokens=1000,
)
STOP_THRESHOLD = 0.5
# At normal speed, by the type of device. They grow no faster than it gains on a listener: on CUDA,
# with a step of 3 ms, each chunk is drawn 40 ms or more before it is due, even at speed 4.
CHUNK_FRAMES = {"cpu": (2, 2, 4, 6, 10, 16, 32), "cuda": (2, 4, 14, 48)}
STRETCH_FRAMES = 2  # about what a change of speed holds back
# The guard's bound, in frames. Speech takes about 1.5 for a letter, and 5 at 3 phones a second.
# A digit or a sign is a word.
FRAMES_TO_SPARE, MOST_FRAMES_PER_LETTER, MOST_FRAMES_PER_SIGN = 100, 6, 36


class Gepard(Model):
    def __init__(
        self,
        talker: TalkerParts,
        codec: CodecParts,
        script: Script,
        device: torch.device,
        asked: torch.dtype | None,
        files: tuple[Path, ...] = (),
        revision: str | None = None,
    ) -> None:
        self.script, self.template = script, talker.template
        dtype = choose_dtype(Need.RANGE, device, asked)  # it was trained in bfloat16
        # Half of the talker, and read only for prompts: it is never made wider than it was stored.
        self.words = talker.words.to(
            device, min(talker.words.dtype, dtype, key=lambda t: t.itemsize)
        )
        self.null_prefix: Array = talker.null_prefix.numpy().copy()
        self.backbone = talker.backbone.to(device, dtype)
        self.frames = talker.frames.to(device, dtype)
        self.cloner = Cloner(codec.encoder, talker.compressor).to(device)
        self.codec = codec.decoder.to(device, choose_dtype(Need.WAVEFORM, device, asked))
        self.codec.tf32 = allows_tf32(device, asked)
        pack_linears(self.backbone)
        pack_linears(self.frames)
        tile_convolutions(self.codec)

        longest = max(len(self.template([0] * tokens)) for tokens in range(MOST_TOKENS + 1))
        columns = len(self.null_prefix) + longest + DEFAULTS.max_new_tokens
        self.spec = Spec(
            sample_rate=self.codec.config.sample_rate,
            cache=self.backbone.config.cache_shape(columns),
            sampling=DEFAULTS,
            weight_bytes=weight_bytes(self.backbone, self.frames, self.cloner, self.codec)
            + self.words.nbytes
            + TalkerDecoder.voice_bytes(self.null_prefix, dtype),
            slot_bytes=CodecVocoder.slot_bytes(self.codec),
            device=device,
            dtype=dtype,
            codes=len(self.codec.config.levels),
            clones=True,
            files=files,
            revision=revision,
            family="gepard",
            precision=dtype_names(
                talker=dtype, codec=self.codec.pre_conv.bias.dtype, cloner=torch.float32
            ),
        )

    def check_voice(self, voice: Voice) -> None:
        check_clip(voice.clip)

    def prompts(self, request: Request) -> Iterator[TalkerPrompt]:
        """The null prefix leaves the speaker to chance, so it is only for a text of one segment."""
        lines = self.script.lines(request)
        opening = list(islice(lines, 2))
        voice = request.voice or (default_voice() if len(opening) > 1 else None)
        prefix = self.cloner.prefix(voice.clip) if voice else self.null_prefix
        for text, ids, span in chain(opening, lines):
            signs = sum(not (char.isalpha() or char in " ,.") for char in text)
            most = MOST_FRAMES_PER_LETTER * size(text) + MOST_FRAMES_PER_SIGN * signs
            prompt = self.prompt(ids, prefix, request)
            yield replace(prompt, text_span=span, most_tokens=FRAMES_TO_SPARE + most)

    def reader(self, request: Request) -> Reader:
        return Reader(self, replace(request, voice=request.voice or default_voice()))

    def prompt(self, ids: Sequence[int], prefix: Array, request: Request) -> TalkerPrompt:
        """For a text's ids, and a voice's rows."""
        scale = 1 if request.cfg_scale is None else request.cfg_scale
        guided = DEFAULTS.max_new_tokens if request.cfg_frames is None else request.cfg_frames
        texts = [ids, []] if scale != 1 and guided else [ids]
        rows = [[VOICE] * len(prefix) + self.template(text) for text in texts]

        rate, speed, threshold = self.spec.sample_rate, request.speed, request.stop_threshold
        first, *later = (
            frames * math.ceil(speed) for frames in CHUNK_FRAMES[self.spec.device.type]
        )
        sizes = (first + STRETCH_FRAMES * (speed != 1), *later)
        return TalkerPrompt(
            spans=tuple(Span(len(row)) for row in rows),
            cadence=Cadence(self.codec.config.hop / rate, sizes, speed),
            pause_samples=round(rate * (request.pause or 0)),
            filter=None if speed == 1 else partial(Stretch, rate, speed),
            ids=np.concatenate(rows),
            prefix=prefix,
            cfg_scale=scale,
            cfg_frames=guided,
            stop_threshold=STOP_THRESHOLD if threshold is None else threshold,
        )

    def decoder(self, rows: int) -> TalkerDecoder:
        return TalkerDecoder(self.words, self.backbone, self.frames, len(self.null_prefix), rows)

    def vocoder(self, slots: int) -> CodecVocoder:
        return CodecVocoder(self.codec, slots)
