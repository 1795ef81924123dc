"""The results as an SVG: first audio, throughput and good streams, each against the load."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from stretto.server.bench.report import headline
from stretto.server.bench.results import PERCENT_GOOD, Result

# Mid-tones on no background: an image cannot know whether its page is light or dark.
INK, BLUE, ORANGE, RED = "#737c87", "#2f7de1", "#c26a12", "#e0444a"
PANEL, LEFT, RIGHT, TOP, BOTTOM, HEIGHT = 300, 52, 282, 78, 268, 340


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    start: float
    end: float
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        share = (scale(value) - low) / (high - low) if high > low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def plot(results: Sequence[Result]) -> str:
    runs = sorted(results, key=lambda result: result.load.level)
    limit = 1000 * runs[0].load.limit
    p50 = [run.first_audio_p50 and 1000 * run.first_audio_p50 for run in runs]
    p99 = [run.first_audio_p99 and 1000 * run.first_audio_p99 for run in runs]
    audio = [run.audio_per_second for run in runs]
    good = [100 * run.good / run.requests for run in runs]
    waits = Axis(_powers([limit, *filter(None, p50 + p99)], 10), BOTTOM, TOP, logarithmic=True)
    speeds, shares = Axis(_steps(max(audio)), BOTTOM, TOP), Axis(range(0, 101, 25), BOTTOM, TOP)
    panels = [
        [
            *_frame(runs, "First audio, ms", waits),
            _rule(waits(limit), 'stroke-dasharray="5 4"'),
            _text(LEFT + 4, waits(limit) + (14 if waits(limit) < TOP + 16 else -5), "limit"),
            _text(RIGHT - 34, TOP - 16, "p50", "end", f'fill="{BLUE}" font-weight="600"'),
            _text(RIGHT, TOP - 16, "p99", "end", f'fill="{ORANGE}" font-weight="600"'),
            *_series(runs, p50, waits, BLUE),
            *_series(runs, p99, waits, ORANGE),
        ],
        [*_frame(runs, "Audio seconds per second", speeds), *_series(runs, audio, speeds, BLUE)],
        [*_frame(runs, "On time with no stall, %", shares), *_series(runs, good, shares, BLUE)],
    ]
    title, width = headline(runs), 3 * PANEL
    key = f"A cross marks a load at which under {PERCENT_GOOD}% were on time with no stall."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" '
        f'viewBox="0 0 {width} {HEIGHT}" role="img" fill="{INK}" font-size="13" '
        'font-family="Helvetica, Arial, DejaVu Sans, sans-serif">',
        f"<title>{escape(title)}</title>",
        _text(12, 26, title, style='font-size="18" font-weight="600"'),
        *(
            "\n".join([f'<g transform="translate({PANEL * n})">', *panel, "</g>"])
            for n, panel in enumerate(panels)
        ),
        _text(12, HEIGHT - 8, "" if all(run.passed for run in runs) else key),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _loads(runs: Sequence[Result]) -> Axis:
    return Axis(_powers([run.load.level for run in runs], 2), LEFT, RIGHT, logarithmic=True)


def _frame(runs: Sequence[Result], title: str, y: Axis) -> Iterator[str]:
    yield _text(LEFT, TOP - 16, title, style='font-weight="600"')
    for tick in y.ticks:
        yield _rule(y(tick), 'stroke-opacity="0.3"')
        yield _text(LEFT - 8, y(tick) + 4, f"{tick:g}", "end")
    x = _loads(runs)
    for tick in x.ticks[:: math.ceil(len(x.ticks) / 6)]:
        yield _text(x(tick), BOTTOM + 19, f"{tick:.5g}", "middle")
    label = "streams" if runs[0].load.streams else "requests a second"
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 38, label, "middle")


def _series(
    runs: Sequence[Result], values: Sequence[float | None], y: Axis, colour: str
) -> Iterator[str]:
    x = _loads(runs)
    points = [
        (x(run.load.level), y(value), run.passed)
        for run, value in zip(runs, values, strict=True)
        if value is not None
    ]
    line = " ".join(f"{across},{down}" for across, down, _ in points)
    yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
    for across, down, passed in points:
        if passed:
            yield f'<circle cx="{across}" cy="{down}" r="3.5" fill="{colour}"/>'
        else:
            cross = f"M{across} {down}m-4 -4l8 8m0 -8l-8 8"
            yield f'<path d="{cross}" stroke="{RED}" stroke-width="2"/>'


def _powers(values: Sequence[float], base: int) -> list[float]:
    """The powers of `base` that span the values."""
    low, high = (round(math.log(value, base), 9) for value in (min(values), max(values)))
    return [base**power for power in range(math.floor(low), math.ceil(high) + 1)]


def _steps(most: float) -> list[float]:
    """Round ticks from 0 to `most` or just past it."""
    most = most or 1
    unit = 10 ** math.floor(math.log10(most / 5))
    step = next(unit * n for n in (1, 2, 5, 10, 20) if 5 * unit * n >= most)
    return [step * n for n in range(math.ceil(most / step) + 1)]


def _rule(y: float, style: str) -> str:
    return f'<path d="M{LEFT} {y}H{RIGHT}" stroke="{INK}" {style}/>'


def _text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" {style}>{escape(words)}</text>'
