"""Prompts and chunks for GPT-SoVITS v3 and v4, as the engine would make them."""

import numpy as np

from stretto.engine import Request
from stretto.models.contract import Chunk
from stretto.models.gpt_sovits.conditioning import Phones, Reference
from support.graphing import decode, executor_for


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
    executor = executor_for(vocoder, device=model.spec.device)
    return np.concatenate([decode(vocoder, [c._replace(slot=0)], executor)[0] for c in chunks])


def random_segment(model, seed, slot, tokens, prompt=90, **fields):
    """Its passes, with a voice of its own and with noise."""
    rng, width = np.random.default_rng(seed), model.networks.features.width + 100
    reference = reference_with(rng.normal(size=(1, 512)), rng.normal(size=(prompt, width)) / 2)
    prompt = prompt_for(model, rng.integers(700, size=9), reference, **fields)
    return segment(prompt, rng.integers(1024, size=tokens), slot, noise_scale=1)
