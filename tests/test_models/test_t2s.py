"""The T2S decoder, run through the engine, against upstream's recordings."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.graphing import Ops, traced, watched
from support.standins import (
    REFERENCE,
    SAMPLING,
    TokenModel,
    hear,
    published_t2s,
    randomised,
    run,
    small_t2s,
    t2s_prompt,
)

from stretto.engine import LoadError, Request
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.plans import Admission
from stretto.kernels.cache import KVCache
from stretto.kernels.sampling import probabilities, sample
from stretto.models.layers import t2s
from stretto.models.program import Program

MODES = ("prompt", "no_prompt")


@pytest.fixture(scope="module", params=["tiny", pytest.param("v2", marks=pytest.mark.full)])
def case(request):
    recorded = np.load(REFERENCE / f"recorded/t2s_{request.param}.npz")
    bert = recorded["bert"].astype(np.float32).T
    prompts = {
        "prompt": t2s_prompt(recorded["prompt_phone_ids"], recorded["prompt_tokens"], bert),
        "no_prompt": t2s_prompt(recorded["no_prompt_phone_ids"], (), bert),
    }
    return TokenModel(published_t2s(request.param), prompts), recorded


@pytest.mark.parametrize("mode", MODES)
def test_forced_logits(case, mode, monkeypatch):
    model, recorded = case
    forced, logits = [*recorded["forced_tokens"].tolist(), 0], []

    def force(*_):
        token = torch.tensor([forced[len(logits) - 1]])
        return token, token

    async def scenario(engine):
        monkeypatch.setattr(t2s, "sample", force)
        with model.t2s.head.register_forward_hook(lambda *io: logits.append(io[2][0].clone())):
            await hear(engine, Request(text=mode, max_new_tokens=len(forced)))

    run(model, scenario)
    np.testing.assert_allclose(logits[0], recorded[f"{mode}_prefill_logits"], atol=2e-4, rtol=0)
    later = torch.stack(logits[1:])[:, ::4]
    np.testing.assert_allclose(later, recorded[f"{mode}_forced_logits"], atol=2e-4, rtol=0)


@pytest.mark.parametrize("greedy", [{"top_k": 1}, {"temperature": 0}])
def test_greedy_tokens_in_one_batch(case, greedy):
    model, recorded = case
    requests = [Request(text=mode, stream=False, **greedy) for mode in MODES]
    heard = run(model, lambda engine: asyncio.gather(*(hear(engine, r) for r in requests)))
    for mode, tokens in zip(MODES, heard, strict=True):
        assert tokens.tolist() == recorded[f"{mode}_greedy"].tolist()


def test_a_requests_settings_give_the_recorded_distributions(monkeypatch):
    recorded = np.load(REFERENCE / "recorded/sampling.npz")
    prompts = {str(i): t2s_prompt([1], row) for i, row in enumerate(recorded["previous_tokens"])}
    model, found = TokenModel(published_t2s("tiny"), prompts), []

    def spy(*args):
        found.append(probabilities(*args[:6])[0])
        return sample(*args)

    async def scenario(engine):
        monkeypatch.setattr(t2s, "sample", spy)
        names = ("top_k", "top_p", "temperature", "repetition_penalty")
        for case, row in np.ndindex(recorded["probs"].shape[:2]):
            logits = torch.from_numpy(recorded["logits"][row : row + 1])
            monkeypatch.setattr(model.t2s.head, "forward", lambda _, x=logits: x.clone())
            settings = {name: recorded[name][case].item() for name in names}
            await hear(
                engine, Request(text=str(row), min_new_tokens=0, max_new_tokens=1, **settings)
            )

    run(model, scenario)
    np.testing.assert_allclose(
        np.stack(found), recorded["probs"].reshape(18, -1), atol=1e-6, rtol=0
    )


def test_absent_bert_features_are_zeros():
    network, phones = published_t2s("tiny"), torch.arange(5)
    torch.testing.assert_close(
        network.embed_phones(phones), network.embed_phones(phones, torch.zeros(5, 1024))
    )


def with_features(seed, transcript, spoken, tokens, voice=None, bert=False):
    """A prompt for a network whose features are 8 wide. `voice` has the transcript's."""
    rng = np.random.default_rng(seed)
    prompt = t2s_prompt(rng.integers(32, size=transcript + spoken), rng.integers(39, size=tokens))
    features = rng.normal(size=(spoken, 8)).astype(np.float32) if bert else None
    return replace(prompt, bert=features, transcript_bert=voice)


@pytest.mark.parametrize("recorder", [None, watched, traced])
@torch.inference_mode()
def test_a_packed_prefill_embeds_each_prompt_as_the_network_does_alone(recorder, monkeypatch):
    monkeypatch.setattr(t2s, "BERT_ROWS", 8)  # so that the features take several calls
    network = randomised(t2s.T2S(t2s.T2SConfig(1, 32, 1, 32, 40, 8, 64)))
    batch = ActiveBatch(TokenModel(network), KVCache(network.cache_shape, 3, torch.float32, "cpu"))
    decoder, embedded = batch.decoder, torch.zeros(64, 32)
    decoder.bert.texts[1:] = decoder.bert.transcripts.data[1:] = torch.nan

    def layers(x, *_):
        embedded[: len(x)] = x
        return x

    monkeypatch.setattr(decoder, "layers", layers)
    if recorder:
        batch.capture_graphs(recorder)
    ann, bob = (np.full((n, 8), n / 4, np.float32) for n in (5, 3))
    batches = [
        [(5, 11, 4, ann, True), (4, 6, 9), (0, 7, 0, None, True)],
        [(3, 2, 1, bob), (5, 9, 0, ann, True)],
        [(2, 3, 5)],
    ]
    for sizes in batches:
        prompts = [with_features(seed, *each) for seed, each in enumerate(sizes)]
        admissions = [Admission(p, (row,), SAMPLING, 0) for row, p in enumerate(prompts)]
        batch.prefill(admissions, alone=True)
        expected = []
        for row, prompt in enumerate(prompts):
            phones, tokens = torch.tensor(prompt.phones), torch.tensor(prompt.tokens)
            bert = np.zeros((len(phones), 8), np.float32)
            if prompt.transcript_bert is not None:
                bert[: len(prompt.transcript_bert)] = prompt.transcript_bert
            if prompt.bert is not None:
                bert[-len(prompt.bert) :] = prompt.bert
            expected.append(network.embed_phones(phones, torch.tensor(bert)))
            expected.append(network.embed_tokens(tokens, torch.arange(len(tokens))))
            assert decoder.seen[row].nonzero().flatten().tolist() == tokens.unique().tolist()
            assert decoder.prompt_tokens[row] == len(tokens)
        expected = torch.cat(expected)
        torch.testing.assert_close(embedded[: len(expected)], expected)
        assert embedded.isfinite().all()


def test_features_are_uploaded_only_if_there_are_any_and_a_voices_only_once():
    decoder = t2s.T2SDecoder(t2s.T2S(t2s.T2SConfig(1, 32, 1, 32, 40, 8, 64)), 4)
    voice = np.ones((5, 8), np.float32)

    def calls(*prompts):
        program = Program()
        with Ops() as ops:
            inputs = decoder.inputs(prompts, program)
        assert not ops.counts and all(array.dtype == np.int64 for array in inputs)
        for commit in program.commits:
            commit()
        return [call.size for call in program.calls]

    assert calls(with_features(0, 5, 7, 3)) == []
    assert calls(with_features(0, 5, 7, 3, voice), with_features(1, 5, 9, 3, voice, True)) == [5, 9]
    assert calls(with_features(0, 5, 7, 3, voice)) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("head.weight"), "lacks the tensor head.weight"),
        (lambda w: w.update(extra=torch.ones(1)), "unexpected tensor, extra"),
        (lambda w: w.update(phone_alpha=torch.ones(2)), r"phone_alpha has shape \[2\], not \[1\]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(change, message):
    network = small_t2s()
    weights = network.state_dict()
    change(weights)
    with pytest.raises(LoadError, match=message):
        t2s.T2S.load(network.config, weights)
