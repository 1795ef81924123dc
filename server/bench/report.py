"""The results as a headline, a table and JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from stretto.server.bench.results import PERCENT_GOOD, Result
from stretto.server.bench.search import bounds
from stretto.server.bench.target import Target

LONGEST_FIELD = 200  # a clip sent as a data URI does not belong in a report


def headline(results: Sequence[Result]) -> str:
    load = results[0].load
    rule = f"{PERCENT_GOOD}% start within {1000 * load.limit:g} ms and never stall"
    most, failed = bounds(results)
    if load.streams is None:
        rates = [r.load.level for r in results if not failed or r.load.level < failed.load.level]
        found = f"{max(rates):g} requests a second" if rates else ""
    else:
        found = f"{most} stream{'s' * (most > 1)}" if most else ""
    if not found:
        return f"The lightest load missed the goal that {rule}"
    certain = failed is not None and not failed.client_saturated
    return f"{'' if certain else 'At least '}{found}: {rule}"


def table(results: Sequence[Result]) -> str:
    """Aligned for a terminal, and valid Markdown."""
    rows = [_cells(result) for result in sorted(results, key=lambda result: result.load.level)]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    rule = {name: "-" * (width - 1) + ":" for name, width in widths.items()}
    return "\n".join(
        f"| {' | '.join(row[name].rjust(width) for name, width in widths.items())} |"
        for row in ({name: name for name in widths}, rule, *rows)
    )


def notes(results: Sequence[Result]) -> list[str]:
    """Why requests failed, and which runs say more about the client than the server."""
    reasons = sum((Counter(result.reasons) for result in results), Counter[str]())
    return [f"{count} x {reason}" for reason, count in reasons.most_common(5)] + [
        f"At {result.load.level:g} the client fell behind ({result.client_cpu:.0%} of a core, "
        f"up to {_ms(result.client_lag_max)} ms late), so the server may be better than it shows."
        for result in results
        if result.client_saturated
    ]


def as_json(target: Target, results: Sequence[Result]) -> str:
    """Holds neither the key nor the URL's query."""
    report = {
        "url": target.endpoint().partition("?")[0],
        "api": target.api,
        "request": {
            name: value if len(str(value)) <= LONGEST_FIELD else f"{str(value)[:40]}..."
            for name, value in target.settings().items()
        },
        "texts": len(target.texts),
        "headline": headline(results),
        "most_streams": bounds(results)[0] if results[0].load.streams else None,
        "runs": [asdict(result) for result in results],
    }
    return json.dumps(report, indent=2) + "\n"


def _cells(result: Result) -> dict[str, str]:
    return {
        "streams" if result.load.streams else "rate": f"{result.load.level:g}",
        "sent": str(result.requests),
        "p50 ms": _ms(result.first_audio_p50),
        "p99 ms": _ms(result.first_audio_p99),
        "audio/s": f"{result.audio_per_second:.2f}",
        "speed": "-" if result.speed_p50 is None else f"{result.speed_p50:.2f}",
        "late": str(result.late),
        "stalled": str(result.stalled),
        "refused": str(result.refused),
        "errors": str(result.errors),
        "lag ms": _ms(result.client_lag_p99),
        "passed": "yes" if result.passed else "no",
    }


def _ms(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1000 * seconds:.0f}"
