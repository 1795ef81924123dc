"""What each request did, for its log line and for the metrics."""

from __future__ import annotations

from starlette.types import Scope

from stretto.engine import AudioStream

RECORD = "stretto.record"  # its key in the scope


def report(scope: Scope, stream: AudioStream) -> None:
    """Call this once for each stream, when it has ended in whatever way."""
    if record := scope.get(RECORD):
        record.add(stream)
