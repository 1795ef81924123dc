"""Finds which tokens say which word, from a model's own weights.

`gather` works on a whole batch. `search` runs on the event loop for each chunk, so it keeps to
Python and to short vectors, for which NumPy does not give up the GIL.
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
SCORE_SCALE = 256  # Scores are whole numbers, so their sums do not depend on the batch.
# Speech is never this slow, at normal speed, nor this fast.
SECONDS_TO_SPARE, MOST_SECONDS_PER_PHONE, MOST_PHONES_PER_TOKEN = 1.5, 0.3, 3

Stretches = list[tuple[int, int]]


class Evidence(NamedTuple):
    """Of a segment's tokens so far. Words are counted from 1."""

    tokens: int
    voiced: list[int]  # the tokens that are not silent
    peaks: list[int]  # the likeliest word for each of those
    sums: Ints  # [1 + words, voiced + 1]: the running sum of their log weights


def gather(weights: Array, counts: Ints) -> list[Evidence | None]:
    """From an `Aligner`'s result."""
    (voiced,) = (~(weights[:, 0] >= SILENT_WEIGHT)).nonzero()
    heard, firsts = np.fmax(weights[voiced], LEAST_WEIGHT), counts.cumsum() - counts
    sums = np.zeros((heard.shape[1], len(heard) + 1), np.int64)
    (SCORE_SCALE * np.log(heard.T)).astype(np.int64).cumsum(1, out=sums[:, 1:])
    edges = [*voiced.searchsorted(firsts).tolist(), len(voiced)]
    places, peaks = (voiced - firsts.repeat(counts)[voiced]).tolist(), heard.argmax(1).tolist()
    return [
        Evidence(count, places[a:b], peaks[a:b], sums[:, a : b + 1]) if count else None
        for count, (a, b) in zip(counts.tolist(), pairwise(edges), strict=True)
    ]


def search(
    evidence: Evidence,
    first: int,
    words: Sequence[int],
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
        starts = _viterbi([evidence.sums[word, skipped:] for word in words], whole=whole)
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


def _viterbi(sums: Sequence[Array], *, whole: bool) -> list[int]:
    """Where each word starts, on the best path that at each token stays on a word or goes to the
    next. `sums` are each word's running scores. It ends on the last word if `whole`, else on any.
    """
    # best[w][i]: of the paths that enter word w by token w + i, less that word's sum on entering
    best = [np.full(len(sums[0]) - 1, -sums[0][0])]
    for word, (earlier, later) in enumerate(pairwise(sums), 1):
        best.append(np.maximum.accumulate(best[-1][:-1] + (earlier - later)[word:-1]))
    last = len(sums) - 1
    if not whole:
        last = max(range(len(sums)), key=lambda word: best[word][-1] + sums[word][-1])
    starts = [len(sums[0]) - 1]
    for word in range(last, 0, -1):
        starts.append(word + bisect_left(best[word], best[word][starts[-1] - 1 - word]))
    return [0, *starts[:0:-1]]
