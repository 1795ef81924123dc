"""Turns a recording into a prompt, a minute at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Audio, Prompt
from stretto.models.recognition import Checkpoint, Hints, Recogniser
from stretto.models.vibevoice_asr.decoding import Writer
from stretto.models.voice import Clip

LEVEL, EPS = 10 ** (-25 / 20), 1e-6  # the loudness that it was trained on


class VibeVoiceAsr(Recogniser):
    sample_rate = 24_000
    names_speakers = True
    decoding: Writer

    def __init__(self, encoders: list[Any], segment_samples: int, writer: Writer) -> None:
        """`encoders` are the acoustic and the semantic one."""
        self.encoders, self.segment_samples, self.decoding = encoders, segment_samples, writer
        self.device, self.dtype = writer.spec.device, writer.spec.dtype
        self.hop: int = encoders[0].config.hop_length
        # The first stages are the largest: an MLP's two wide tensors, and a few narrow ones.
        widths = (e.config.num_filters * (2 * e.config.ffn_expansion + 8) for e in encoders)
        self.working_bytes = segment_samples * max(widths) * self.dtype.itemsize
        moved = writer.spec.cache.row_bytes(self.dtype) // 2  # a prompt, as it joins the batch
        self.reserved_bytes = weight_bytes(*encoders) + self.working_bytes + moved

    def listen(self, clip: Clip, hints: Hints, checkpoint: Checkpoint) -> Prompt:
        latents = torch.cat(list(self.encode(clip.samples, checkpoint))).float().cpu().numpy()
        if not np.isfinite(latents).all():
            raise FloatingPointError("The encoded audio is not finite. Try --dtype float32.")
        return self.decoding.prompt(latents, clip.seconds, hints.prompt)

    def encode(self, samples: Audio, checkpoint: Checkpoint) -> Iterator[Tensor]:
        """Each segment's [tokens, both encoders' latents], without upstream's optional noise."""
        size = self.segment_samples
        segments = [samples[start : start + size] for start in range(0, len(samples), size)]
        energy = sum(np.square(segment).sum(dtype=np.float64) for segment in segments)
        gain = LEVEL / (float(energy / len(samples)) ** 0.5 + EPS)
        if (peak := gain * float(max(samples.max(), -samples.min()))) > 1:
            gain /= peak + EPS

        states = [None] * len(self.encoders)  # each convolution's last inputs
        for segment in segments:
            audio = F.pad(torch.from_numpy(segment * gain), (0, -len(segment) % self.hop))
            audio, latents = audio.to(self.device, self.dtype)[None, None], []
            for index, encoder in enumerate(self.encoders):
                checkpoint()
                output = encoder(audio, padding_cache=states[index], use_cache=True)
                states[index] = output.padding_cache
                latents.append(output.latents[0])
            yield torch.cat(latents, dim=1)
