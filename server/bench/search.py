"""Finds the most streams that a server carries."""

from __future__ import annotations

from collections.abc import Sequence

from stretto.server.bench.results import Result

PRECISION = 0.05


def bounds(results: Sequence[Result]) -> tuple[int, Result | None]:
    """The most streams that passed with no failure below them, and the first run that failed."""
    most = 0
    for result in sorted(results, key=lambda result: (result.load.level, result.passed)):
        if not result.passed:
            return most, result
        most = result.load.streams or 0
    return most, None


def next_streams(results: Sequence[Result], ceiling: int) -> int | None:
    """Double until a run fails, then bisect. None when the answer is known."""
    most, failed = bounds(results)
    if failed is None:
        return min(max(2 * most, 1), ceiling) if most < ceiling else None
    gap = int(failed.load.level) - most
    return most + gap // 2 if gap > max(1, PRECISION * most) else None
