"""One response: its text, spoken and sent as events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from stretto.engine import AudioStream
from stretto.server import events
from stretto.server.encoders.streaming import encoded
from stretto.server.routes.realtime.channel import Channel
from stretto.server.routes.realtime.messages import Format, Output
from stretto.server.routes.realtime.text import GrowingText
from stretto.server.transport.observe import new_id, observed

TIMED_OUT = {
    "type": "invalid_request_error",
    "code": "input_timeout",
    "message": "The response was left open with no new text. What had come was spoken.",
}

# Given the first piece of text and the later ones, if there can be any.
Start = Callable[[str, AsyncIterator[str] | None], Awaitable[AudioStream]]


class Response:
    def __init__(
        self, channel: Channel, output: Output, metadata: dict[str, str] | None, text: GrowingText
    ) -> None:
        self.id, self.text = new_id("resp"), text
        self._channel, self._output, self._metadata = channel, output, metadata
        self._place = {
            "response_id": self.id, "item_id": new_id("item"), "output_index": 0, "content_index": 0
        }  # fmt: skip
        self._seconds = 0.0

    async def begin(self, start: Start, event_id: str | None) -> asyncio.Task[None]:
        """The task ends once `response.done` is sent."""
        await self._channel.send("response.created", response=self._shown("in_progress"))
        self._speaking = asyncio.create_task(self._speak(start))
        return asyncio.create_task(self._finish(event_id))

    @property
    def active(self) -> bool:
        return not (self._speaking.done() or self._speaking.cancelling())

    def cancel(self) -> None:
        """Does not wait for the socket, so a client that is behind with reading frees its row."""
        self._speaking.cancel()

    async def _speak(self, start: Start) -> None:
        channel, pieces, told = self._channel, self.text.pieces(), 0
        first = await anext(pieces)
        is_whole = not self.text.open and first == self.text.text
        with observed(channel.scope, await start(first, None if is_whole else pieces)) as stream:
            encoder = (self._output.format or Format()).encoder(stream.sample_rate)
            async for data in encoded(stream, encoder):
                await channel.send_audio(data, **self._place)
                self._seconds = encoder.samples / encoder.rate
                for timestamp in stream.timestamps[told:]:
                    fields = self._place | events.timing(timestamp, self.text.text)
                    await channel.send("response.output_audio.timestamp", **fields)
                told = len(stream.timestamps)

    async def _finish(self, event_id: str | None) -> None:
        await asyncio.wait([self._speaking])
        if self._speaking.cancelled():
            outcome = self._shown("cancelled", reason="client_cancelled")
        elif isinstance(error := self._speaking.exception(), Exception):
            problem = events.failure(error)
            await self._channel.send("error", error=problem | {"event_id": event_id})
            outcome = self._shown("failed", error=problem)
        elif self.text.timed_out:
            outcome = self._shown("incomplete", error=TIMED_OUT)
        else:
            outcome = self._shown("completed")
        await self._channel.send("response.output_audio.done", **self._place)
        outcome["usage"] = events.usage(self.text.text, self._seconds)
        await self._channel.send("response.done", response=outcome)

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
