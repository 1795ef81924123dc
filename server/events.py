"""The parts of events that SSE and Realtime share."""

from __future__ import annotations

import json
import logging
import math
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from stretto.engine import InputError, LoadError, OverloadedError, SynthesisError, Timestamp
from stretto.server.errors import openai_error

log = logging.getLogger(__name__)

Event = dict[str, Any]

DELTA_BYTES = 48_000  # keeps an event under 64 KiB, the longest line that some clients read
TOKEN_SECONDS = 0.05


def pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + DELTA_BYTES] for start in range(0, len(data), DELTA_BYTES))


def with_audio(event: Event, field: str, data: bytes) -> str:
    """The event as JSON. Base64 needs no escaping, so it is not searched for any."""
    return f'{json.dumps(event)[:-1]}, "{field}": "{b64encode(data).decode()}"}}'


def timing(timestamp: Timestamp, text: str) -> Event:
    start, end, text_start, text_end = timestamp
    return {
        "start": round(start, 3),
        "end": round(end, 3),
        "text_start": text_start,
        "text_end": text_end,
        "text": text[text_start:text_end],
    }


def usage(text: str, audio_seconds: float) -> Event:
    """Clients require the counts. These mean the same for every model."""
    read, spoken = len(text), math.ceil(audio_seconds / TOKEN_SECONDS)
    return {"input_tokens": read, "output_tokens": spoken, "total_tokens": read + spoken}


def failure(error: Exception) -> Event:
    """Log an error that came too late for a status, and return OpenAI's error object for it."""
    if isinstance(error, SynthesisError | LoadError):
        log.error("A stream was broken off: %s", error)
    elif not isinstance(error, InputError | OverloadedError):  # An InputError may quote the text.
        log.error("A stream was broken off.", exc_info=error)
    return json.loads(bytes(openai_error(error).body))["error"]
