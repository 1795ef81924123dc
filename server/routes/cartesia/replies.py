"""What the socket and SSE send, each as a line of JSON."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus

from starlette.types import Scope

from stretto.engine import Word
from stretto.server import events
from stretto.server.errors import openai_error
from stretto.server.transport.observe import request_id

MAX_WORDS = 500  # in one message, which keeps it far below the clients' limit of 1 MiB


class Replies:
    """For one context. Pipecat's reader breaks on a message that has no `context_id`."""

    def __init__(self, scope: Scope, context_id: str | None) -> None:
        self._request_id, self._context_id = request_id(scope), context_id
        self._flush_id = 1  # of the next flush, which the audio until then also carries
        self._chunk_at = time.monotonic()

    def timestamps(self, words: Sequence[Word], delay: float = 0.0) -> Iterator[str]:
        for first in range(0, len(words), MAX_WORDS):
            some = words[first : first + MAX_WORDS]
            times = {
                "words": [word.text for word in some],
                "start": [round(word.start + delay, 3) for word in some],
                "end": [round(word.end + delay, 3) for word in some],
            }
            yield json.dumps(self._partial("timestamps", word_timestamps=times))

    def chunk(self, data: bytes) -> str:
        before, self._chunk_at = self._chunk_at, time.monotonic()
        step_time = round(1000 * (self._chunk_at - before), 1)
        return events.with_audio(self._partial("chunk", step_time=step_time), "data", data)

    def flush_done(self) -> str:
        reply = self._partial("flush_done", flush_done=True)
        self._flush_id += 1
        return json.dumps(reply)

    def done(self) -> str:
        return json.dumps(self._reply("done", HTTPStatus.OK, done=True))

    def error(self, error: Exception) -> str:
        """LiveKit would take an error with `done: true` for a normal end."""
        problem, status = events.failure(error), HTTPStatus(openai_error(error).status_code)
        cause = {
            "title": status.phrase,
            "message": problem["message"],
            "error_code": problem["code"],
        }
        return json.dumps(self._reply("error", status, **cause, request_id=self._request_id))

    def _partial(self, kind: str, **fields: object) -> events.Event:
        return self._reply(kind, HTTPStatus.PARTIAL_CONTENT, flush_id=self._flush_id, **fields)

    def _reply(self, kind: str, status: HTTPStatus, **fields: object) -> events.Event:
        shared = {"context_id": self._context_id, "status_code": status.value, "done": False}
        return {"type": kind, **shared, **fields}
