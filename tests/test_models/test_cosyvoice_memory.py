"""What CosyVoice's segments reserve: enough for what they hold, and little enough for a card."""

from functools import cache

import numpy as np
import pytest
import torch
from support.graphing import executor_for, skipped
from support.real_sizes import sized_cosyvoice
from support.standins_cosyvoice import noise_cosyvoice

from stretto.engine import Request, memory
from stretto.kernels import paged
from stretto.models.contract import Chunk, Chunks
from stretto.models.program import Program
from stretto.models.voice import Clip, Voice

GIB = 2**30
L4 = 22 * GIB  # what the smallest of the 24 GB cards leaves to a process
SENTENCE = "The train for the coast leaves from the second platform."  # 4 s
sized = cache(sized_cosyvoice)


def reserved(prompts):
    shared = {owner: size for prompt in prompts for owner, size in prompt.shared_bytes.items()}
    return sum(prompt.state_bytes for prompt in prompts) + sum(shared.values())


def voice(seconds):
    return Voice(Clip(np.zeros(round(16_000 * seconds), np.float32), 16_000), "Good day.")


def budget_for(spec, total_bytes, monkeypatch):
    """The cache's size, and the bytes left for vocoder state."""
    monkeypatch.setattr(memory, "device_bytes", lambda _: total_bytes)
    budget = memory.Budget(spec, None, None)
    budget.fit([spec], 1)
    return budget.caches[spec.cache], budget.limit - budget.used([spec])


@pytest.mark.parametrize("stream", [True, False])
def test_a_24_gb_card_holds_32_sentences_or_the_longest_segment(stream, monkeypatch):
    model = sized("v3", L4)
    size, room = budget_for(model.spec, L4, monkeypatch)
    for clip in [None, *(voice(5 + tokens / 25) for tokens in range(25))]:
        [prompt] = model.prompts(Request(text=SENTENCE, voice=clip, stream=stream))
        assert reserved([prompt] * 32) <= room
        assert size.rows >= 64 and size.cells >= 64 * (prompt.spans[0].length + 100)
    longest = Request(text=SENTENCE, voice=voice(30), stream=stream, min_new_tokens=1500)
    assert reserved([*model.prompts(longest)]) <= room


@pytest.mark.full
@pytest.mark.parametrize("name", ["v2", "v3"])
@pytest.mark.parametrize(("total_bytes", "bfloat16"), [(7.5 * GIB, True), (14.5 * GIB, False)])
def test_an_8_gb_card_and_a_t4_hold_a_few(name, total_bytes, bfloat16, monkeypatch):
    model = sized(name, total_bytes, bfloat16)
    _, room = budget_for(model.spec, total_bytes, monkeypatch)
    assert reserved([*model.prompts(Request(text=SENTENCE))] * 3) <= room


@pytest.mark.parametrize(
    "tokens", [*(pytest.param(n, marks=pytest.mark.full) for n in (20, 100)), 200]
)
@torch.inference_mode()
def test_a_stream_of_any_length_holds_no_more_pages_than_it_reserved(tokens):
    model = noise_cosyvoice()
    vocoder, others = model.vocoder(2), set(paged._pages.values())
    executor = executor_for(vocoder, skipped)
    prompts = [next(model.prompts(Request(text=SENTENCE))) for _ in range(2)]
    first, second, third = np.cumsum(prompts[0].cadence.sizes).tolist()
    assert second < 100 < third < 200 <= prompts[0].stop_at
    stops = [*(stop for stop in (first, second, third) if stop < tokens), tokens]
    held = []
    for start, stop in zip([0, *stops], stops, strict=False):
        speech, last, program = np.full((stop, 1), 7), stop == tokens, Program()
        chunks = [Chunk(n, p, speech, start, stop, last, 0, 1) for n, p in enumerate(prompts)]
        vocoder.plan(Chunks.of(chunks), program)
        held.append(sum(page.nbytes for page in {*paged._pages.values()} - others))
        executor.run(program)
    assert max(held) <= reserved(prompts)
    assert tokens != 200 or max(held) == reserved(prompts)
