"""One response: its text, spoken and sent as events."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable

from stretto.engine import AudioStream
from stretto.server import events
from stretto.server.encoders import Encoder
from stretto.server.routes.realtime.messages import Format, Output
from stretto.server.routes.realtime.sender import Sender
from stretto.server.sockets.text import GrowingText
from stretto.server.sockets.utterance import Utterance
from stretto.server.transport.observe import new_id

TIMED_OUT = {
    "type": "invalid_request_error",
    "code": "input_timeout",
    "message": "The response was left open with no new text. What had come was spoken.",
}

Start = Callable[[Output, str, AsyncIterator[str] | None], Awaitable[AudioStream]]


class Response(Utterance):
    def __init__(
        self,
        sender: Sender,
        start: Start,
        output: Output,
        text: GrowingText,
        metadata: dict[str, str] | None,
        event_id: str | None,
    ) -> None:
        """`event_id` is that of the client's `response.create`."""
        super().__init__(new_id("resp"), text)
        self._sender, self._start_stream, self._output = sender, start, output
        self._metadata, self._event_id = metadata, event_id
        self._place = {
            "response_id": self.id, "item_id": new_id("item"), "output_index": 0, "content_index": 0
        }  # fmt: skip
        self._seconds = 0.0

    async def announce(self) -> None:
        await self._sender.send("response.created", response=self._shown("in_progress"))

    async def _start(self, text: str, more: AsyncIterator[str] | None) -> AudioStream:
        return await self._start_stream(self._output, text, more)

    def _encoder(self, source_rate: int) -> Encoder:
        return (self._output.format or Format()).encoder(source_rate)

    async def _send(self, part: events.Part) -> None:
        sender, place = self._sender, self._place
        for word in part.words:
            await sender.send("response.output_audio.word", **place, **events.word_timing(word))
        await sender.send_audio(part.data, **place)
        self._seconds += part.seconds
        for timestamp in part.timestamps:
            timing = events.timing(timestamp, self.text.text)
            await sender.send("response.output_audio.timestamp", **place, **timing)

    async def _end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            problem = events.failure(error)
            await self._sender.send("error", error=problem | {"event_id": self._event_id})
            outcome = self._shown("failed", error=problem)
        elif error:
            outcome = self._shown("cancelled", reason="client_cancelled")
        elif self.text.timed_out:
            outcome = self._shown("incomplete", error=TIMED_OUT)
        else:
            outcome = self._shown("completed")
        await self._sender.send("response.output_audio.done", **self._place)
        outcome["usage"] = events.usage(self.text.text, self._seconds)
        await self._sender.send("response.done", response=outcome)

    def _shown(self, status: str, **details: object) -> events.Event:
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": {"type": status, **details} if details else None,
            "metadata": self._metadata,
            "output_modalities": ["audio"],
            "audio": self._output.shown(),
            "output": [],
        }
