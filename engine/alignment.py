"""Finds which tokens say which word, from a model's own weights.

`gather` works on a whole batch. `search` runs on the event loop for each chunk, so it avoids NumPy
where it can.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stretto.models.program import Array, Ints

LEAST_WEIGHT = 1e-3  # so that one token cannot outweigh the rest
SILENT_WEIGHT = 0.5
# Speech is never this slow, at normal speed, nor this fast.
SECONDS_TO_SPARE, MOST_SECONDS_PER_PHONE, MOST_PHONES_PER_TOKEN = 1.5, 0.3, 3

Stretches = list[tuple[int, int]]


class Evidence(NamedTuple):
    """Of a segment's tokens so far. Words are counted from 1."""

    tokens: int
    voiced: list[int]  # the tokens that are not silent
    peaks: list[int]  # the likeliest word for each of those
    weights: Array  # [voiced, 1 + words]


def gather(weights: Array, counts: Ints) -> list[Evidence | None]:
    """From an `Aligner`'s result."""
    (voiced,) = (~(weights[:, 0] >= SILENT_WEIGHT)).nonzero()
    heard, firsts = weights[voiced], counts.cumsum() - counts
    edges = [*voiced.searchsorted(firsts).tolist(), len(voiced)]
    places, peaks = (voiced - firsts.repeat(counts)[voiced]).tolist(), heard.argmax(1).tolist()
    return [
        Evidence(count, places[a:b], peaks[a:b], heard[a:b]) if count else None
        for count, (a, b) in zip(counts.tolist(), pairwise(edges), strict=True)
    ]


def search(
    evidence: Evidence,
    first: int,
    words: list[int],
    phones: Sequence[int],
    token_seconds: float,
    *,
    whole: bool,
) -> Stretches | None:
    """The first and the end token of each word that has begun, or None if they are implausible.

    The words, which have this many phones each, follow the `first` token. If the evidence is of
    the `whole` segment, they must all be said.
    """
    skipped = bisect_left(evidence.voiced, first)
    voiced, peaks = evidence.voiced[skipped:], evidence.peaks[skipped:]
    if whole and len(voiced) < len(words):
        return None
    stretches: Stretches = []
    if voiced:
        if not whole:  # The path has no reason to pass the furthest peak.
            words = words[: min(bisect_left(words, max(peaks)) + 1, len(voiced))]
        if peaks == sorted(peaks) and list(dict.fromkeys(peaks)) == words:  # No path is better.
            starts = [bisect_left(peaks, word) for word in words]
        else:
            weights = np.fmax(evidence.weights[skipped:].T[words], LEAST_WEIGHT)
            starts = _viterbi(np.log(weights), whole=whole)
        agreeing = cramped = 0
        for word, count, (a, b) in zip(
            words, phones, pairwise([*starts, len(voiced)]), strict=False
        ):
            agreeing += peaks[a:b].count(word)
            cramped += count >= MOST_PHONES_PER_TOKEN * (b - a) and (whole or b < len(voiced))
            stretches.append((voiced[a], voiced[b - 1] + 1))
        if 2 * agreeing < len(voiced) or 2 * cramped >= len(stretches):
            return None
    longest = SECONDS_TO_SPARE + MOST_SECONDS_PER_PHONE * sum(phones[: len(stretches)])
    return stretches if (evidence.tokens - first) * token_seconds <= longest else None


def _viterbi(scores: Array, *, whole: bool) -> list[int]:
    """Where each word starts, on the best path through [words, tokens] that stays on a word or
    goes to the next. It ends on the last word if `whole`, and else on any."""
    sums = scores.cumsum(1)
    gains = sums[:-1] - sums[1:]
    # best[w][i]: of the paths that enter word w by token w + i, less that word's sum on entering
    best = [np.zeros_like(sums[0])]
    for word, gain in enumerate(gains):
        best.append(np.maximum.accumulate(best[-1][:-1] + gain[word:-1]))
    last = len(sums) - 1
    if not whole:
        last = max(range(len(sums)), key=lambda word: best[word][-1] + sums[word, -1])
    starts = [sums.shape[1]]
    for word in range(last, 0, -1):
        starts.append(word + bisect_left(best[word], best[word][starts[-1] - 1 - word]))
    return [0, *starts[:0:-1]]
