"""Prompts that are read in parts, their rows parked between; and memory set aside for state."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.standins import (
    HostDecoder,
    TokenModel,
    hear,
    noted,
    randomised,
    run,
    small_t2s,
    t2s_prompt,
    watch_plans,
)

from stretto.engine import Request
from stretto.engine.plans import Prefill, Step
from stretto.kernels.sampling import sample
from stretto.models.contract import Reader, Sequel, Span
from stretto.models.layers.qwen import Qwen, QwenConfig

CONFIG = QwenConfig(2, 64, 96, heads=4, kv_heads=2, head_dim=32, rope_theta=1e4)
PAUSE, BLOCK = 0, 5  # the code that asks for more text, after this many tokens
STATE_BYTES = 2**20


def part(text, drawn=0, **fields):
    return noted(t2s_prompt(list(text.encode())), drawn, spans=(Span(len(text)),), **fields)


class Parts(Sequel):
    """A part that ends in "+" draws nothing, and one that ends in "." is the last."""

    def __init__(self):
        self.texts, self.taken = [], 1

    def first(self):
        draws = not self.texts[0].endswith("+")
        return part(self.texts[0], sequel=self, draws=draws, state_bytes=STATE_BYTES)

    def resumes_after(self, stop):
        return stop[0] == PAUSE and not self.texts[self.taken - 1].endswith(".")

    def take(self, tokens):
        if self.taken == len(self.texts):
            return None
        text, self.taken = self.texts[self.taken], self.taken + 1
        return part(text, draws=not text.endswith("+"), drawn=len(tokens))

    def recompute(self, tokens):
        ids, blocks = [], iter(tokens.reshape(-1, BLOCK).tolist())
        for text in self.texts[: self.taken]:
            ids += [*text.encode(), *next(blocks, [])]
        return noted(t2s_prompt(ids), len(tokens), spans=(Span(len(ids)),))

    def rewind(self):
        self.taken = 1


class Interleaving(TokenModel):
    def __init__(self):
        super().__init__(small_t2s())
        self.network = randomised(Qwen(CONFIG))
        self.table = torch.randn(256, 64, generator=torch.Generator().manual_seed(0))
        self.spec = replace(self.spec, cache=CONFIG.cache_shape(64), elastic=True)

    def prompts(self, request):
        parts = Parts()
        parts.texts = request.text.split("|")
        yield parts.first()

    def reader(self, request):
        parts = Parts()

        class Pieces(Reader):
            def write(self, text, offset):
                parts.texts.append(text)
                yield from () if offset else [parts.first()]

        return Pieces(self, request)

    def decoder(self, rows):
        return InterleavingDecoder(self.network, self.table, rows)


class InterleavingDecoder(HostDecoder):
    def __init__(self, network, table, rows):
        self.layers, self.table = network, table
        self.hidden, self.pause_at = torch.zeros(rows, 64), torch.zeros(rows, dtype=torch.int64)

    def inputs(self, prompts, program):
        pauses = [[prompt.note + BLOCK] for prompt in prompts]
        return np.concatenate([prompt.phones for prompt in prompts]), np.array(pauses)

    def embed(self, spans, ids, pauses):
        self.pause_at[spans.rows] = pauses[:, 0]
        return self.table[ids]

    def step(self, rows, draw, attend):
        logits = self.hidden[rows] @ self.table[1:].T / 4
        drawn = 1 + sample(logits, logits > torch.inf, *draw[:6])[0]
        drawn = torch.where(draw.counts == self.pause_at[rows], PAUSE, drawn)
        self.hidden[rows] = self.layers(self.table[drawn], draw.positions, attend)
        return drawn[:, None], drawn == PAUSE


def greedy(text, **fields):
    return Request(text=text, temperature=0, **fields)


@torch.inference_mode()
def expected_tokens(model, texts):
    """With no cache: the whole sequence again for every token."""

    def attend(_, *operands):
        heads = (x.transpose(0, 1) for x in operands)
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(*heads, is_causal=True, enable_gqa=True).transpose(0, 1)

    ids, tokens = [], []
    for text in texts:
        ids += text.encode()
        for _ in range(0 if text.endswith("+") else BLOCK):
            state = model.network(model.table[ids], torch.arange(len(ids)), attend)[-1]
            tokens.append(1 + int((model.table[1:] @ state).argmax()))
            ids.append(tokens[-1])
    return tokens


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr("stretto.engine.engine.PROBE", greedy("warm."))
    monkeypatch.setattr("stretto.engine.scheduler.PREEMPT_SECONDS", 0.01)
    return Interleaving()


@pytest.mark.parametrize("overlaps", [False, True])
def test_parts_give_what_one_sequence_would_while_others_move_the_column(model, overlaps):
    texts = ["long+|er+|text.", "a|bc|def|g.", "one.", "x+|y|z+|end.", "more|of|it|and|more."] * 4
    requests = [greedy(text, stream=index % 3 > 0) for index, text in enumerate(texts)]

    async def scenario(engine):
        return await asyncio.gather(*(hear(engine, request) for request in requests))

    for text, tokens in zip(texts, run(model, scenario, overlaps, max_batch=3), strict=True):
        assert tokens.tolist() == expected_tokens(model, text.split("|"))


def test_a_row_that_waits_for_text_holds_nobody_up(model):
    async def scenario(engine):
        async def more():
            yield "two"
            await anext(chunks_seen)
            await hear(engine, greedy("until|it is parked."))
            plans = watch_plans(engine)
            for _ in range(15):  # round the columns
                await hear(engine, greedy("other|text.", stream=False))
            assert {len(plan.rows) for plan in plans if isinstance(plan, Step)} == {1}
            yield "three."

        async def first_audio():
            while stream.first_audio_seconds is None:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            yield

        chunks_seen, stream = first_audio(), await engine.stream(greedy("one"), more())
        return np.concatenate([chunk async for chunk in stream])

    assert run(model, scenario).tolist() == expected_tokens(model, ["one", "two", "three."])


def test_segments_wait_for_the_memory_that_their_state_needs(model):
    async def scenario(engine):
        memory, taken = engine._models._memory, []
        memory.size, run_plan = int(2.5 * STATE_BYTES), engine._worker.run

        def watched(plan):
            if isinstance(plan, Prefill):
                taken.append(memory.taken // STATE_BYTES)
            return run_plan(plan)

        engine._worker.run = watched
        await asyncio.gather(*(hear(engine, greedy("a|b|c.")) for _ in range(8)))
        return max(taken)

    assert run(model, scenario) == 2


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_paused_segment_gives_way_and_goes_on_as_if_it_had_not(model, overlaps):
    texts = ["one", "two", "three", "four."]

    async def scenario(engine):
        async def more():
            for text in texts[1:]:
                await hear(engine, greedy("other|text."))  # which needs the only row
                yield text

        stream = await engine.stream(greedy(texts[0]), more())
        await asyncio.sleep(0.05)
        return np.concatenate([chunk async for chunk in stream])

    assert run(model, scenario, overlaps, max_batch=1).tolist() == expected_tokens(model, texts)


def test_a_piece_that_ends_a_paused_segment_may_bring_any_number_of_others(model):
    parts = Parts()

    class Long(Reader):
        def write(self, text, offset):
            parts.texts.append(text)
            yield from (
                [next(model.prompts(greedy("more."))) for _ in range(4)]
                if offset
                else [parts.first()]
            )

    async def scenario(engine):
        async def more():
            await asyncio.sleep(0.2)  # until it is paused
            yield "two."

        stream = await engine.stream(greedy("one"), more())
        async with asyncio.timeout(30):
            return np.concatenate([chunk async for chunk in stream]).tolist()

    model.reader = lambda request: Long(model, request)
    expected = expected_tokens(model, ["one", "two."]) + 4 * expected_tokens(model, ["more."])
    assert run(model, scenario) == expected
