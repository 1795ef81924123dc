"""Gepard as the contract's `Model`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from stretto.kernels.linear import pack_linears
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Cadence, Graphs, Model, Span, Spec
from stretto.models.gepard.checkpoint import CodecParts, TalkerParts
from stretto.models.gepard.cloning import Cloner, check_clip
from stretto.models.gepard.script import MOST_TOKENS, Script
from stretto.models.gepard.talker import TalkerDecoder, TalkerPrompt
from stretto.models.gepard.vocoder import CodecVocoder
from stretto.models.layers.streaming import tile_convolutions
from stretto.models.request import Request, Sampling
from stretto.models.text.segment import size
from stretto.models.voice import Voice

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
# Few sizes, so that streams share batches. They grow no faster than a CPU gains on a listener.
CHUNK_FRAMES = (2, 2, 4, 6, 10, 16, 32)  # at normal speed
STRETCH_FRAMES = 2  # about what a change of speed holds back
# The guard's bound, in frames. Speech takes about 1.5 for a letter; a digit or a sign is a word.
FRAMES_TO_SPARE, MOST_FRAMES_PER_LETTER, MOST_FRAMES_PER_SIGN = 100, 4, 24


class Gepard(Model):
    def __init__(
        self,
        talker: TalkerParts,
        codec: CodecParts,
        script: Script,
        device: torch.device,
        dtype: torch.dtype,
        files: tuple[Path, ...] = (),
        revision: str | None = None,
    ) -> None:
        self.script, self.template = script, talker.template
        # Half of the talker, and read only for prompts: it stays on the host, as it was stored.
        self.words, self.null_prefix = talker.words, talker.null_prefix
        self.backbone = talker.backbone.to(device, dtype)
        self.frames = talker.frames.to(device, dtype)
        self.cloner = Cloner(codec.encoder, talker.compressor).to(device)
        # Bfloat16 has too few digits for a waveform.
        self.codec = codec.decoder.to(device, dtype if dtype == torch.float32 else torch.float16)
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
            + (self.words.nbytes if device.type == "cpu" else 0),
            slot_bytes=CodecVocoder.slot_bytes(self.codec),
            device=device,
            dtype=dtype,
            codes=len(self.codec.config.levels),
            clones=True,
            files=files,
            revision=revision,
        )

    def check_voice(self, voice: Voice) -> None:
        check_clip(voice.clip)

    def prompts(self, request: Request) -> Iterator[TalkerPrompt]:
        for text, ids, span in self.script.lines(request):
            prefix = self.cloner.prefix(request.voice.clip) if request.voice else self.null_prefix
            signs = sum(not (char.isalpha() or char in " ,.") for char in text)
            most = MOST_FRAMES_PER_LETTER * size(text) + MOST_FRAMES_PER_SIGN * signs
            prompt = self.prompt(ids, prefix, request)
            yield replace(prompt, text_span=span, most_tokens=FRAMES_TO_SPARE + most)

    def prompt(self, ids: Sequence[int], prefix: Tensor, request: Request) -> TalkerPrompt:
        """For a text's ids, and a voice's rows."""
        scale = 1 if request.cfg_scale is None else request.cfg_scale
        guided = DEFAULTS.max_new_tokens if request.cfg_frames is None else request.cfg_frames
        texts = [ids, []] if scale != 1 and guided else [ids]
        rows = [torch.cat([prefix, self.words[self.template(text)].float()]) for text in texts]

        rate, speed, threshold = self.spec.sample_rate, request.speed, request.stop_threshold
        first, *later = (frames * math.ceil(speed) for frames in CHUNK_FRAMES)
        sizes = (first + STRETCH_FRAMES * (speed != 1), *later)
        return TalkerPrompt(
            spans=tuple(Span(len(inputs)) for inputs in rows),
            cadence=Cadence(self.codec.config.hop / rate, sizes, speed),
            pause_samples=round(rate * (request.pause or 0)),
            inputs=torch.cat(rows).to(self.spec.dtype),
            cfg_scale=scale,
            cfg_frames=guided,
            stop_threshold=STOP_THRESHOLD if threshold is None else threshold,
        )

    def decoder(self, rows: int) -> TalkerDecoder:
        return TalkerDecoder(self.backbone, self.frames, rows)

    def vocoder(self, slots: int, graphs: Graphs) -> CodecVocoder:
        return CodecVocoder(self.codec, slots, graphs)
