"""The search for words, on planted attention, and GPT-SoVITS's stage that gives the attention."""

import asyncio
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from support.graphing import padded, traced, watched
from support.standins import noise_sovits, run
from support.standins_flow import noise_flow

from stretto.engine import Request
from stretto.engine.alignment import _viterbi, gather, search
from stretto.engine.device.vocoding import VocoderRunner
from stretto.models.contract import Chunk
from stretto.models.gpt_sovits.prior import CROSS_HEADS, own_spans
from stretto.models.layers.packing import Layout, Packing

# Each token's word; 0 is silence.
SAID = np.repeat([0, 1, 2, 0, 3, 4, 0], [4, 8, 3, 6, 12, 7, 3])
STRETCHES = [(4, 12), (12, 15), (21, 33), (33, 40)]


def planted(said, noise=0.5, seed=0):
    weights = np.eye(5)[said] + noise * np.random.default_rng(seed).dirichlet([1] * 5, len(said))
    return weights / weights.sum(1, keepdims=True)


def found_in(weights, *, whole):
    """Among other segments of a batch."""
    batch = np.concatenate([planted(SAID), weights, planted(SAID[:9])])
    _, nothing, evidence, _ = gather(batch, np.array([len(SAID), 0, len(weights), 9]))
    assert nothing is None
    return search(evidence, 0, [1, 2, 3, 4], [4, 2, 6, 3], 0.04, whole=whole)


@pytest.mark.parametrize("whole", [True, False])
def test_the_path_is_the_best_of_all(whole):
    for scores in np.random.default_rng(0).normal(size=(30, 4, 7)):
        paths = [
            [0, *c] for n in ([3] if whole else range(4)) for c in combinations(range(1, 7), n)
        ]
        totals = [scores[np.searchsorted(p, range(7), "right") - 1, range(7)].sum() for p in paths]
        assert _viterbi(scores, whole=whole) == paths[np.argmax(totals)]


def test_planted_words_are_found_despite_stray_peaks():
    assert found_in(planted(SAID), whole=True) == STRETCHES
    strayed = SAID.copy()
    strayed[[6, 9, 25, 29, 36]] = 4, 3, 1, 0, 2
    for seed in range(10):
        assert found_in(planted(strayed, seed=seed), whole=True) == STRETCHES
    begun = found_in(planted(strayed[:28]), whole=False)
    assert begun == [*STRETCHES[:2], (21, 28)]
    assert found_in(planted(SAID[:3]), whole=False) == []


@pytest.mark.parametrize(
    ("weights", "whole"),
    [
        (planted(SAID[::-1]), True),
        (planted(SAID, noise=100), True),
        (planted(SAID[:14]), True),
        (planted(0 * SAID), True),
        (np.full((40, 5), np.nan), True),
        (planted(np.full(40, 4)), False),
        (planted(np.full(90, 1)), False),
        (planted(np.full(90, 0)), False),
    ],
    ids=["backwards", "noise", "cut short", "silent", "nan", "leaping", "stuck", "resting"],
)
def test_implausible_attention_is_refused(weights, whole):
    assert found_in(weights, whole=whole) is None


@pytest.fixture(scope="module")
def sovits():
    return noise_sovits()


def plain_weights(encoder, prompt, tokens):
    """From the whole matrix of attention, [frames, heads, phones]."""
    phones, frames = (
        Packing.of(torch.tensor([n]), n) for n in (len(prompt.spoken), 2 * len(tokens))
    )
    keys = encoder.read(torch.from_numpy(prompt.spoken), phones).unflatten(1, (2, CROSS_HEADS, -1))
    x = encoder.frames(torch.from_numpy(tokens[:, 0]), own_spans(frames), Layout.whole(frames))
    queries = encoder.cross_attention.query(x).unflatten(1, (CROSS_HEADS, -1))
    scores = torch.einsum("fhd,phd->fhp", queries, keys[:, 0]) / queries.shape[2] ** 0.5
    attention = scores.softmax(2).numpy()
    words = attention[..., :-1] @ np.eye(1 + len(prompt.words.spans))[prompt.words.of_phones[:-1]]
    words *= words.max(2, keepdims=True) >= attention[..., -1:]
    weights = words.reshape(len(tokens), -1, words.shape[2]).sum(1)
    weights[:, 0] += 1e-6
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("recorder", [None, watched, pytest.param(traced, marks=pytest.mark.full)])
@torch.inference_mode()
def test_the_stage_gives_each_words_attention_to_those_who_ask(sovits, recorder):
    runner, rng = VocoderRunner(sovits, 3), np.random.default_rng(0)
    if recorder:
        runner.capture_graphs(recorder)
    for texts in (("Oh, I see.", "Not me.", "It is $5."), ("So.", "Nor me.", "A cat, a dog.")):
        chunks = []
        for slot, text in enumerate(texts):
            request = Request(text=text, timestamps="segment" if slot == 1 else "word")
            tokens = rng.integers(1024, size=(3 + slot, 1))
            chunks.append(
                Chunk(slot, next(sovits.prompts(request)), tokens, 0, len(tokens), False, 0, 0)
            )
        vocoded = runner.launch(chunks)
        found, counts = vocoded.weights(vocoded.rows)
        assert list(vocoded.evidence()) == [0, 2] and counts.tolist() == [3, 5]
        for weights, chunk in zip(np.split(found, [3]), chunks[::2], strict=True):
            wanted = plain_weights(sovits.encoder, chunk.prompt, chunk.tokens)
            np.testing.assert_allclose(weights[:, : wanted.shape[1]], wanted, atol=1e-4)
    assert len(runner.plan(chunks)[0].calls) == len(runner.plan(chunks[1:2])[0].calls) + 1


@pytest.mark.full
@pytest.mark.parametrize("version", ["v2", "v4"])
def test_attention_planted_in_the_network_becomes_word_times(sovits, version, monkeypatch):
    """Each phone has a direction, and lasts two tokens. Two heads rest on the last phone."""
    model = sovits if version == "v2" else noise_flow()
    encoder, lead = (model if version == "v2" else model.networks).encoder, 3
    attention, directions = encoder.cross_attention, 30 * torch.eye(128)

    def read(phones, packing):
        return directions[packing.places].repeat(1, 2 * CROSS_HEADS)

    def heads(x, texts, spans, real=attention.heads):
        frames = Packing.of(spans[:, 0], len(x))
        last = (spans[frames.owners, 2] - 1).clamp(min=0)
        said = torch.where(frames.places < 2 * lead, last, (frames.places - 2 * lead) // 4)
        own, resting = directions[said.minimum(last)], directions[last]
        return real(torch.cat([own, resting, own, resting], 1), texts, spans)

    monkeypatch.setattr(encoder, "read", read)
    monkeypatch.setattr(attention, "heads", heads)
    monkeypatch.setattr(attention, "query", torch.nn.Identity())
    monkeypatch.setattr(
        "stretto.engine.engine.PROBE", Request(text="Hi.", max_new_tokens=1, sample_steps=1)
    )
    # The phones of "Well , it is five dollars now ."
    edges = lead + 2 * np.array([[0, 3], [4, 6], [6, 8], [8, 16], [16, 18]])
    request = Request(
        text="Well, it is $5 now.",
        timestamps="word",
        min_new_tokens=48,
        max_new_tokens=48,
        sample_steps=2,
    )

    async def scenario(engine):
        async def check(request):
            stream = await engine.stream(request)
            async for _ in stream:
                pass
            assert [(w.text, w.estimated) for w in stream.words] == [
                (word, False) for word in request.text.split()
            ]
            np.testing.assert_allclose([w[:2] for w in stream.words], edges * 0.04 / request.speed)

        await asyncio.gather(check(request), check(replace(request, stream=False, speed=2)))

    run(model, scenario, recorder=padded)
