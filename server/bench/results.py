"""The figures of one run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stretto.server.bench.listener import Listener
from stretto.server.bench.load import Load

PERCENT_GOOD = 99
SATURATED_LAG = 0.02
SATURATED_CPU = 0.9


def percentile(values: Iterable[float], percent: int) -> float | None:
    """By nearest rank, so it is always a value that was measured."""
    ordered = sorted(values)
    return ordered[(len(ordered) * percent - 1) // 100] if ordered else None


@dataclass(frozen=True)
class Result:
    """Times are in seconds. Only complete answers add to the timings and the audio."""

    load: Load
    seconds: float
    requests: int
    good: int  # complete, on time and with no stall
    late: int
    stalled: int
    refused: int
    errors: int
    passed: bool
    first_audio_p50: float | None
    first_audio_p99: float | None
    audio_seconds: float
    audio_per_second: float
    speed_p50: float | None  # one answer's audio over the time to its last byte
    stalls: int
    stall_seconds: float
    reasons: dict[str, int]  # the commonest, for refusals and errors
    client_lag_p99: float
    client_lag_max: float
    client_cpu: float  # share of one core
    client_saturated: bool


def summarize(
    load: Load, heard: Sequence[Listener], seconds: float, lags: Sequence[float], cpu: float
) -> Result:
    complete = [(one, one.first) for one in heard if one.outcome == "ok" and one.first is not None]
    firsts = [first for _, first in complete]
    good = sum(first <= load.limit and not one.stalls for one, first in complete)
    refused = sum(one.outcome == "refused" for one in heard)
    audio = sum(one.audio for one, _ in complete)
    lag = percentile(lags, 99) or 0.0
    return Result(
        load=load,
        seconds=seconds,
        requests=len(heard),
        good=good,
        late=sum(first > load.limit for first in firsts),
        stalled=sum(one.stalls > 0 for one, _ in complete),
        refused=refused,
        errors=len(heard) - len(complete) - refused,
        passed=good > 0 and 100 * good >= PERCENT_GOOD * len(heard),
        first_audio_p50=percentile(firsts, 50),
        first_audio_p99=percentile(firsts, 99),
        audio_seconds=audio,
        audio_per_second=audio / seconds,
        speed_p50=percentile((one.audio / one.last for one, _ in complete), 50),
        stalls=sum(one.stalls for one, _ in complete),
        stall_seconds=sum(one.stalled for one, _ in complete),
        reasons=dict(Counter(one.reason for one in heard if one.reason).most_common(5)),
        client_lag_p99=lag,
        client_lag_max=max(lags, default=0.0),
        client_cpu=cpu,
        client_saturated=lag > SATURATED_LAG or cpu > SATURATED_CPU,
    )
