"""The parts of events that SSE and the WebSockets share."""

from __future__ import annotations

import json
import logging
import math
from base64 import b64encode
from collections.abc import Iterator
from typing import Any, NamedTuple

from stretto.engine import (
    AudioStream,
    InputError,
    LoadError,
    OverloadedError,
    SynthesisError,
    Timestamp,
    Word,
)
from stretto.server.encoders import Encoder
from stretto.server.errors import openai_error

log = logging.getLogger(__name__)

Event = dict[str, Any]

DELTA_BYTES = 48_000  # keeps an event under 64 KiB, the longest line that some clients read
TOKEN_SECONDS = 0.05


class Part(NamedTuple):
    """What to send next, in this order. An encoder only delays audio, so no word comes late."""

    words: list[Word]
    data: bytes
    timestamps: list[Timestamp]
    seconds: float  # of audio that the encoder has taken since the last part


class Progress:
    """How much of a stream has been sent."""

    def __init__(self, stream: AudioStream, encoder: Encoder) -> None:
        self._stream, self._encoder = stream, encoder
        self._words = self._timestamps = self._samples = 0

    def part(self, data: bytes) -> Part:
        words, timestamps, encoder = self._stream.words, self._stream.timestamps, self._encoder
        seconds = (encoder.samples - self._samples) / encoder.rate
        part = Part(words[self._words :], data, timestamps[self._timestamps :], seconds)
        self._words, self._timestamps, self._samples = len(words), len(timestamps), encoder.samples
        return part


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


def word_timing(word: Word) -> Event:
    return word._asdict() | {"start": round(word.start, 3), "end": round(word.end, 3)}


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
