"""Draws a token for each row of logits, by that row's own settings, in GPT-SoVITS's order.

1. Penalty: a seen token's logit is divided by it if positive, and multiplied if negative.
2. Top-p: going from the best token down, equal ones by id, drop each whose inclusive cumulative
   probability exceeds `top_p`. The best always stays.
3. Temperature.
4. Top-k: drop what is below the k-th best, so that ties stay.
5. Draw: the argmax after adding Gumbel noise. Unlike a search of the cumulative distribution, this
   changes with the rounding of the logits only when the two leaders all but tie.

The twin works in NumPy: it is dozens of small operations, each of which costs more in torch.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stretto.kernels import backend, noise

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

MIN_TEMPERATURE = 1e-5
MAX_SCORE = float(np.finfo(np.float32).max)


def sample(
    logits: Tensor,
    seen: Tensor,
    temperature: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    penalty: Tensor,
    keys: Tensor,
    positions: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each row's drawn token, and its best token after the penalty, as int64 `[batch]`.

    `logits` (any float dtype) and `seen` (bool) are `[batch, vocabulary]`; the rest are `[batch]`.
    Temperature 0 draws the best token. Top-k is off at 0, and top-p and the penalty at 1. A logit
    of -inf or NaN is never drawn, unless the whole row is such, which gives token 0.
    """
    return _sample_op(logits, seen, temperature, top_k, top_p, penalty, keys, positions)


@np.errstate(all="ignore")
def probabilities(
    logits: Tensor, seen: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, penalty: Tensor
) -> Tensor:
    """The distribution that `sample` draws from, as float32 `[batch, vocabulary]`."""
    _, _, _, odds = _log_odds(logits, seen, temperature, top_k, top_p, penalty)
    return torch.from_numpy(odds).double().softmax(-1).to(logits.device, torch.float32)


@np.errstate(all="ignore")
def _sample_twin(
    logits: Tensor,
    seen: Tensor,
    temperature: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    penalty: Tensor,
    keys: Tensor,
    positions: Tensor,
) -> tuple[Tensor, Tensor]:
    best, rows, tokens, odds = _log_odds(logits, seen, temperature, top_k, top_p, penalty)
    row_keys, row_positions = keys.numpy(force=True)[rows], positions.numpy(force=True)[rows]
    odds[rows, tokens] += noise.gumbel(row_keys, row_positions, tokens)
    drawn = odds.argmax(axis=1)
    return torch.from_numpy(drawn).to(logits.device), torch.from_numpy(best).to(logits.device)


def _log_odds(
    logits: Tensor, seen: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, penalty: Tensor
) -> tuple[Integers, Integers, Integers, Floats]:
    """Steps 1 to 4: the best tokens, the row and id of each token in play, and all the log odds.

    Odds are against the row's best token. Few tokens are in play as a rule, so only they are
    scaled here, and only they need noise.
    """
    scores = _penalise(_floats(logits), seen.numpy(force=True), _floats(penalty))
    best = scores.argmax(axis=1)
    temperatures = _floats(temperature)

    in_play = scores >= _top_k_floor(scores, top_k.numpy(force=True))[:, None]
    for row, limit in enumerate(top_p.float().tolist()):
        if temperatures[row] <= 0:
            in_play[row] = False
        elif limit < 1:
            in_play[row] &= _nucleus(scores[row], limit)
    rows, tokens = np.divmod(np.flatnonzero(in_play), scores.shape[1])

    every_row = np.arange(len(scores))
    gaps = scores[rows, tokens] - scores[every_row, best][rows]
    odds = np.full(scores.shape, -np.inf, np.float32)
    odds[rows, tokens] = gaps / np.maximum(temperatures, MIN_TEMPERATURE)[rows]
    odds[every_row, best] = 0
    return best, rows, tokens, odds


def _penalise(logits: Floats, seen: Flags, penalty: Floats) -> Floats:
    """A copy of the logits after the penalty, with NaN as -inf and +inf as the largest float."""
    scores = logits.copy()
    if (penalty != 1).any():
        rows, tokens = np.divmod(np.flatnonzero(seen), seen.shape[1])
        repeats, factors = scores[rows, tokens], penalty[rows]
        scores[rows, tokens] = np.where(repeats < 0, repeats * factors, repeats / factors)
    if not scores.max() <= MAX_SCORE:
        np.nan_to_num(scores, copy=False, nan=-np.inf, neginf=-np.inf, posinf=MAX_SCORE)
    return scores


def _top_k_floor(scores: Floats, top_k: Integers) -> Floats:
    """The lowest score that each row's top-k keeps. It is finite, so masked tokens stay out."""
    vocabulary = scores.shape[1]
    limits = [k if 0 < k < vocabulary else 0 for k in top_k.tolist()]
    floor = np.full(len(scores), -MAX_SCORE, np.float32)
    if widest := max(limits):
        leaders = np.sort(np.partition(scores, -widest, axis=1)[:, -widest:], axis=1)
        for row, k in enumerate(limits):
            if k:
                floor[row] = max(leaders[row, -k], -MAX_SCORE)
    return floor


def _nucleus(scores: Floats, top_p: float) -> Flags:
    """Which of one row's tokens top-p keeps."""
    ranked = np.sort(scores)[::-1]
    mass = np.exp(ranked - ranked[0]).cumsum(dtype=np.float64).astype(np.float32)
    count = max(1, int(np.count_nonzero(mass <= top_p * mass[-1])))
    kept = scores > ranked[count - 1]
    ties = np.flatnonzero(scores == ranked[count - 1])
    kept[ties[: count - np.count_nonzero(kept)]] = True
    return kept


def _floats(tensor: Tensor) -> Floats:
    return tensor.float().numpy(force=True)


def _two_tokens_per_row(logits: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    drawn = logits.new_empty(logits.shape[0], dtype=torch.int64)
    return drawn, torch.empty_like(drawn)


_sample_op = backend.define(
    "sample(Tensor logits, Tensor seen, Tensor temperature, Tensor top_k, Tensor top_p,"
    " Tensor penalty, Tensor keys, Tensor positions) -> (Tensor, Tensor)",
    twin=_sample_twin,
    fake=_two_tokens_per_row,
    triton_module="sampling_triton",
)
