"""Prompts and chunks for GPT-SoVITS v3 and v4, as the engine would make them."""

import numpy as np

from stretto.engine import Request
from stretto.models.contract import Chunk
from stretto.models.gpt_sovits.conditioning import Phones, Reference
from support.graphing import decode


def reference_with(timbre, frames):
    nothing = np.zeros(0, np.int64)
    return Reference(Phones(nothing), nothing, np.float32(timbre), np.float32(frames))


def prompt_for(model, phones, reference, **fields):
    return model.prompt(Phones(phones), reference, Request(text="prepared", **fields))


def segment(prompt, tokens, slot=0, noise_scale=0):
    """Every pass of every chunk."""
    [size], total = prompt.cadence.sizes, len(tokens)
    return [
        Chunk(
            slot, prompt, tokens[:, None], start, min(start + size, total), start + size >= total,
            total, noise_scale, number,
        )
        for start in range(0, total, size)
        for number in range(prompt.cadence.passes)
    ]  # fmt: skip


def audio_of(model, chunks):
    vocoder = model.vocoder(1)
    return np.concatenate([decode(vocoder, [chunk._replace(slot=0)])[0] for chunk in chunks])
