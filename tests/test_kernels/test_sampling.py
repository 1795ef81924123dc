"""The sampler's twin, against GPT-SoVITS's recordings and a plain statement of its rules."""

import pytest
import torch
from support.kernel_cases import (
    DTYPES,
    Rows,
    assert_frequencies,
    assert_identical,
    broken_rows,
    mixed_rows,
    recorded_rows,
    repeated_row,
)

from stretto.kernels.sampling import probabilities, sample


def by_the_rules(logits, seen, temperature, top_k, top_p, penalty):
    """One row's best token and distribution, a rule at a time."""
    scores = logits.float()
    scores = torch.where(seen, torch.where(scores < 0, scores * penalty, scores / penalty), scores)
    best, scores = scores.argmax(), scores.double()
    if temperature == 0:
        return best, (torch.arange(len(scores)) == best).float()
    if top_p < 1:
        ranked, order = scores.sort(descending=True, stable=True)
        dropped = ranked.softmax(0).cumsum(0) > top_p
        scores[order[1:][dropped[1:]]] = -torch.inf
    scores /= temperature
    if 0 < top_k < len(scores):
        scores[scores < scores.topk(top_k).values[-1]] = -torch.inf
    return best, scores.softmax(0).float()


def test_probabilities_match_gpt_sovits():
    rows, expected = recorded_rows()
    actual = probabilities(*rows.settings())
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)
    assert_identical(actual > 0, expected > 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("vocabulary", [8, 1025, 3073])
def test_mixed_settings_follow_the_rules(vocabulary, dtype):
    rows = mixed_rows(64, vocabulary, dtype)
    each_row = [by_the_rules(*row) for row in zip(*rows.settings(), strict=True)]
    expected_best, expected = map(torch.stack, zip(*each_row, strict=True))
    torch.testing.assert_close(probabilities(*rows.settings()), expected, atol=1e-6, rtol=0)

    drawn, best = sample(*rows.arguments())
    assert_identical(best, expected_best)
    assert (expected.gather(1, drawn[:, None]) > 0).all()


def test_top_k_keeps_ties_and_top_p_cuts_them_by_id():
    logits = torch.tensor([-torch.inf, 2, 2, 2, 2]).repeat(4, 1)
    rows = Rows.of(logits, top_k=[2, 0, 0, 0], top_p=[1, 0.5, 0.74, 0.01])
    kept = [row.nonzero().flatten().tolist() for row in probabilities(*rows.settings())]
    assert kept == [[1, 2, 3, 4], [1, 2], [1, 2], [1]]


def test_draws_follow_the_probabilities():
    rows = repeated_row(20_000)
    assert_frequencies(sample(*rows.arguments())[0], probabilities(*rows.settings())[0])


def test_a_row_draws_the_same_alone_as_in_a_batch():
    arguments = mixed_rows(64, 1025).arguments()
    alone = [sample(*(x[row : row + 1] for x in arguments))[0] for row in range(64)]
    assert_identical(torch.cat(alone), sample(*arguments)[0])


def test_nan_and_infinities_give_a_token_in_range():
    rows, expected = broken_rows()
    drawn, best = sample(*rows.arguments())
    assert drawn.tolist() == best.tolist() == expected
