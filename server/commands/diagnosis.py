"""What `stretto check` finds out about a model on this machine."""

from __future__ import annotations

import asyncio
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stretto.engine import LOGIT_TOLERANCES, Engine, plain_logits, served_logits
from stretto.models.contract import Audio, Model
from stretto.models.recognition import Recogniser
from stretto.models.registry import Loader
from stretto.models.request import Request
from stretto.models.voice import Clip, default_voice
from stretto.server.wer import word_error_rate

TEXTS = (
    "The train leaves from the second platform.",
    "Thank you.",
    "If you keep walking down this street you will see the post office on your left.",
)
REQUESTS = [
    Request(text=text, seed=seed, max_new_tokens=100, sample_steps=2)
    for seed, text in enumerate(TEXTS)
]
AUDIO_TOLERANCE = 1e-3
MOST_WORD_ERRORS = 0.3  # clear speech stays well under this, and a broken model far over


class Finding(NamedTuple):
    subject: str
    detail: str
    passed: bool | None = None  # None for a plain fact


def diagnose(source: str, device: str, dtype: str, others: Sequence[str] = ()) -> Iterator[Finding]:
    yield Finding(
        "Software",
        f"Stretto {version('stretto')}, Python {platform.python_version()}, "
        f"torch {torch.__version__}, {platform.system()} {platform.machine()}",
    )
    loader = Loader(device, dtype)
    models = {name: loader.load(name) for name in (source, *others)}
    recognisers = {name: each for name, each in models.items() if isinstance(each, Recogniser)}
    for name, recogniser in recognisers.items():
        yield Finding("Recogniser", f"{name}; {recogniser.device}, {recogniser.dtype}")
        yield asyncio.run(_word_errors(recogniser, None))
    for name, model in models.items():
        if not isinstance(model, Recogniser):
            yield from _examine(name, model)
            for recogniser in recognisers.values():
                yield asyncio.run(_word_errors(recogniser, model))


def _examine(source: str, model: Model) -> Iterator[Finding]:
    spec = model.spec
    card = torch.cuda.get_device_name(spec.device) if spec.device.type == "cuda" else "CPU"
    yield Finding("Device", f"{card}, {torch.get_num_threads()} threads")
    yield Finding("Precision", ", ".join(map(" in ".join, spec.precision.items())))
    names = ", ".join([source, *(file.name for file in spec.files if file.name not in source)])
    yield Finding("Model", f"{names}; {spec.sample_rate} Hz; revision {spec.revision or 'local'}")
    yield from asyncio.run(_listen(model))

    prompts = [next(model.prompts(request)) for request in REQUESTS]
    alone = served_logits(model, prompts[:1])
    yield _compare("Logits: batched, alone", served_logits(model, prompts), alone, spec.dtype)
    yield _compare("Logits: fast, plain", alone, plain_logits(model, prompts[0]), spec.dtype)


async def _listen(model: Model) -> list[Finding]:
    async def hear(request: Request) -> Audio:
        return np.concatenate([chunk async for chunk in await engine.stream(request)])

    async with Engine(model, max_batch=8) as engine:
        health, began = engine.health(), time.perf_counter()
        alone = [await hear(replace(request, stream=False)) for request in REQUESTS]
        took = time.perf_counter() - began
        together = await asyncio.gather(*(hear(replace(r, stream=False)) for r in REQUESTS))
        streamed = await hear(REQUESTS[0])

    seconds, peak = sum(map(len, alone)) / model.spec.sample_rate, np.abs(alone[0]).max()
    path = (
        health["fallback"] or f"{health['kernels']}, {'with' if health['graphs'] else 'no'} graphs"
    )
    apart = _distance(streamed, alone[0])
    findings = [
        Finding("Kernels", path, health["fallback"] is None),
        Finding(
            "Synthesis", f"{seconds:.1f} s in {took:.1f} s, peak {peak:.2f}", bool(peak > 1e-3)
        ),
        Finding("Audio: streamed, whole", f"differ by {apart:.1e} (only some models can agree)"),
    ]
    if model.spec.dtype == torch.float32:
        gap = max(map(_distance, together, alone))
        findings.append(
            Finding("Audio: batched, alone", f"differ by {gap:.1e}", gap <= AUDIO_TOLERANCE)
        )
    return findings


async def _word_errors(recogniser: Recogniser, model: Model | None) -> Finding:
    """In a model's speech, or else in a known clip, which tests the recogniser itself."""
    models: dict[str, Model | Recogniser] = {"recogniser": recogniser}
    if model:
        models["model"] = model
    async with Engine(models, max_batch=1, guard=False) as engine:
        clips = {} if model else {default_voice().text: default_voice().clip}
        for seed, text in enumerate(TEXTS if model else ()):
            speech = await engine.synthesize(Request(text=text, seed=seed))
            clips[text] = Clip(speech.samples, speech.sample_rate)
        heard = " ".join([(await engine.transcribe(clip)).text for clip in clips.values()])
    rate = word_error_rate(" ".join(clips), heard)
    subject = f"Word errors: {'speech' if model else 'known clip'}"
    return Finding(subject, f"{rate:.1%}; heard {heard[:300]!r}", rate <= MOST_WORD_ERRORS)


def _distance(first: Audio, second: Audio) -> float:
    return float(np.abs(first - second).max()) if len(first) == len(second) else np.inf


def _compare(subject: str, found: Tensor, expected: Tensor, dtype: torch.dtype) -> Finding:
    gap, limit = float((found - expected).abs().max() / expected.std()), LOGIT_TOLERANCES[dtype]
    return Finding(subject, f"differ by {gap:.1e} of their spread (limit {limit:g})", gap <= limit)
