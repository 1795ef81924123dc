"""Prometheus metrics. Every label is a route, a status, a model or a finding, so few can exist."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from stretto.engine import AudioStream, Engine

SECONDS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
ROWS = tuple(2**power for power in range(11))


class Metrics(Collector):
    """Requests are counted as they end. The engine is read when the metrics are."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "stretto", registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(
                name, meaning, ["model"], "stretto", registry=registry, buckets=SECONDS
            )

        self.requests = counter("requests", "Ended requests.", "route", "status", "outcome")
        self._first_audio = seconds("first_audio_seconds", "From the queue to the first audio.")
        self._queued = seconds("queue_seconds", "From the queue to the device.")
        self._audio = counter("audio_seconds", "Speech made.", "model")
        self._stalls = counter("stalls", "Times that a listener ran out of audio.", "model")
        self._guard = counter("guard_events", "Faults in the output.", "model", "finding", "action")

    def add(self, stream: AudioStream) -> None:
        model = stream.model
        if stream.first_audio_seconds is not None:
            self._first_audio.labels(model).observe(stream.first_audio_seconds)
        if stream.queued_seconds is not None:
            self._queued.labels(model).observe(stream.queued_seconds)
        self._audio.labels(model).inc(stream.audio_seconds)
        self._stalls.labels(model).inc(stream.events.get("stall", 0))
        for event, count in stream.events.items():
            finding, _, action = event.rpartition("_")
            if finding:
                self._guard.labels(model, finding, action).inc(count)

    def collect(self) -> Iterator[Metric]:
        health = self._engine.health()
        healthy = health["status"] == "ok"
        yield GaugeMetricFamily("stretto_healthy", "1 while the engine runs.", healthy)
        yield GaugeMetricFamily("stretto_running", "Requests under way.", health["running"])
        yield GaugeMetricFamily("stretto_queued", "Requests yet to start.", health["queued"])

        rows = GaugeMetricFamily("stretto_cache_rows", "Rows of the KV cache.", labels=["model"])
        used = GaugeMetricFamily("stretto_cache_rows_used", "Those in use.", labels=["model"])
        for name, model in health["models"].items():
            rows.add_metric([name], model["rows"])
            used.add_metric([name], model["rows"] - model["free_rows"])
        yield from (rows, used)

        steps = self._engine.batch_sizes
        buckets = [(f"{top}.0", sum(n for size, n in steps.items() if size <= top)) for top in ROWS]
        yield HistogramMetricFamily(
            "stretto_batch_size",
            "Rows in each step of the decoder.",
            [*buckets, ("+Inf", sum(steps.values()))],
            sum(size * n for size, n in steps.items()),
        )
