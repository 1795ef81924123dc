"""The T2S decoder, run through the engine, against upstream's recordings."""

import asyncio

import numpy as np
import pytest
import torch
from standins import REFERENCE, TokenModel, hear, published_t2s, run, small_t2s, t2s_prompt

from stretto.engine import LoadError, Request
from stretto.kernels.sampling import probabilities, sample
from stretto.models.gpt_sovits import t2s

MODES = ("prompt", "no_prompt")


@pytest.fixture(scope="module", params=["tiny", pytest.param("v2", marks=pytest.mark.full)])
def case(request):
    recorded = np.load(REFERENCE / f"recorded/t2s_{request.param}.npz")
    bert = torch.from_numpy(recorded["bert"]).float().T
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
