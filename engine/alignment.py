"""Finds which tokens say which word, from a model's own evidence."""

from __future__ import annotations

import numpy as np

from stretto.models.program import Array, Ints

LEAST_WEIGHT = 1e-3  # so that one token cannot outweigh the rest
SILENT_WEIGHT = 0.5
# Speech is never this slow, at normal speed, nor this fast.
SECONDS_TO_SPARE, MOST_SECONDS_PER_PHONE, MOST_PHONES_PER_TOKEN = 1.5, 0.3, 3

Stretches = list[tuple[int, int]]


def search(
    weights: Array, columns: Ints, phones: list[int], token_seconds: float, *, whole: bool
) -> Stretches | None:
    """The first and the end token of each word that has begun, or None if they are implausible.

    `weights` are an `Aligner`'s. The words have these columns in it, and this many phones. If the
    tokens are the `whole` rest of the segment, they must say every word.
    """
    (voiced,) = (~(weights[:, 0] >= SILENT_WEIGHT)).nonzero()
    if whole and len(voiced) < len(columns):
        return None
    stretches: Stretches = []
    if len(voiced):
        heard = weights[voiced]
        starts = _viterbi(np.log(np.fmax(heard.T[columns], LEAST_WEIGHT)), whole=whole)
        stops = [*starts[1:], len(voiced)]
        sizes = [stop - start for start, stop in zip(starts, stops, strict=True)]
        agreeing = np.count_nonzero(heard.argmax(1) == columns[: len(sizes)].repeat(sizes))
        ended = zip(sizes if whole else sizes[:-1], phones, strict=False)
        cramped = sum(count >= MOST_PHONES_PER_TOKEN * size for size, count in ended)
        if 2 * agreeing < len(voiced) or 2 * cramped >= len(sizes):
            return None
        tokens = voiced.tolist()
        stretches = [(tokens[a], tokens[b - 1] + 1) for a, b in zip(starts, stops, strict=True)]
    longest = SECONDS_TO_SPARE + MOST_SECONDS_PER_PHONE * sum(phones[: len(stretches)])
    return stretches if len(weights) * token_seconds <= longest else None


def _viterbi(scores: Array, *, whole: bool) -> list[int]:
    """Where each word starts, on the best path through [words, tokens] that stays on a word or
    goes to the next. It ends on the last word if `whole`, and else on any."""
    sums = scores.cumsum(1)
    gains = (sums[:-1] - sums[1:])[:, :-1]
    # A path that enters a word at a token scores its entry, and the word's sum to where it leaves.
    entries = np.full(sums.shape, -np.inf, sums.dtype)
    entries[0, 0] = 0
    for earlier, later, gain in zip(entries[:, :-1], entries[1:, 1:], gains, strict=False):
        np.add(np.maximum.accumulate(earlier), gain, out=later)
    last = len(sums) - 1 if whole else int((entries.max(1) + sums[:, -1]).argmax())
    starts = [sums.shape[1]]
    for word in range(last, -1, -1):
        starts.append(int(entries[word, : starts[-1]].argmax()))
    return starts[:0:-1]
