"""One socket: its settings, and its responses."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from fastapi import WebSocket

from stretto.engine import AudioStream, Engine, InputError, Request
from stretto.server import events
from stretto.server.names import VoiceNames, check_model, model_named, start
from stretto.server.routes.realtime import messages
from stretto.server.routes.realtime.channel import Channel
from stretto.server.routes.realtime.messages import Output, ProtocolError
from stretto.server.routes.realtime.response import Response
from stretto.server.routes.realtime.text import GrowingText
from stretto.server.schemas import voice_name
from stretto.server.transport.observe import new_id
from stretto.server.voices.fields import DEFAULT

MAX_RESPONSES = 128  # Pipecat opens one for each sentence, as fast as a chat model writes them


class Session:
    """Events take effect in the order in which they came. Responses then run side by side."""

    def __init__(
        self, socket: WebSocket, engine: Engine, voices: VoiceNames, model: str | None
    ) -> None:
        self._socket, self._channel = socket, Channel(socket)
        self._engine, self._voices = engine, voices
        self._id, self._model = new_id("sess"), model
        self._output = Output(voice=DEFAULT, speed=1.0)
        self._responses: dict[asyncio.Task[None], Response] = {}
        self._newest = ""  # the id that the latest `response.create` was given, if any

    async def run(self) -> None:
        try:
            await self._announce("session.created")
            try:
                await check_model(self._engine, self._model)
            except InputError as error:
                await self._refuse(error, None)
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                await self._handle(frame.get("text") or frame.get("bytes") or "")
        finally:
            for response in self._active():
                response.cancel()
            await asyncio.gather(*self._responses)

    async def _handle(self, frame: str | bytes) -> None:
        event_id = None
        try:
            event = messages.decoded(frame)
            if isinstance(event.get("event_id"), str):
                event_id = event["event_id"][:512]
            if event.get("type") == "response.create":
                self._newest = ""  # The text meant for a refused response must reach no other.
            match messages.parsed(event):
                case messages.Update(session=session):
                    await self._update(session)
                case messages.Create(response=response):
                    await self._create(response, event_id)
                case messages.Append(response_id=wanted, text=text, last=last):
                    self._open_response(wanted).text.append(text, last=last)
                case messages.Cancel(response_id=wanted):
                    self._cancel(wanted)
        except InputError as error:
            await self._refuse(error, event_id)

    async def _refuse(self, error: InputError, event_id: str | None) -> None:
        problem = events.failure(error) | {"event_id": event_id}
        if isinstance(error, ProtocolError):
            problem["code"] = error.code
        await self._channel.send("error", error=problem)

    async def _update(self, options: messages.SessionOptions) -> None:
        await check_model(self._engine, options.model)
        output = self._output.changed_by(options.audio)
        if output.voice != self._output.voice:
            await self._voices.voice(voice_name(output.voice))
        self._output, self._model = output, options.model or self._model
        await self._announce("session.updated")

    async def _create(self, options: messages.ResponseOptions, event_id: str | None) -> None:
        if len(self._active()) >= MAX_RESPONSES:
            message = f"A socket can have {MAX_RESPONSES} responses at once. Wait for one to end."
            raise ProtocolError("too_many_responses", message)
        text = GrowingText()
        text.append(options.text, last=not options.open)
        if not (text.open or text.text.strip()):
            message = "Put the text in response.input. The instructions are never spoken."
            raise ProtocolError("invalid_value", message, "response.input")
        output = self._output.changed_by(options.audio)
        response = Response(self._channel, output, options.metadata, text)
        task = await response.begin(partial(self._start, self._model, output), event_id)
        self._responses[task], self._newest = response, response.id
        task.add_done_callback(self._responses.pop)

    async def _start(
        self, model: str | None, output: Output, text: str, more: AsyncIterator[str] | None
    ) -> AudioStream:
        request = Request(
            text=text,
            model=model_named(self._engine, model),
            voice=await self._voices.voice(voice_name(output.voice)),
            speed=output.speed or 1.0,
        )
        return await start(self._engine, request, more)

    def _open_response(self, wanted: str | None) -> Response:
        found = self._active(wanted or self._newest)
        if not found or not found[0].text.open:
            message = "The response is not open: it has ended, or was not created with open: true."
            raise ProtocolError("response_not_open", message, "response_id")
        return found[0]

    def _cancel(self, wanted: str | None) -> None:
        if not (responses := self._active(wanted)):
            message = "There is no such response in progress."
            raise ProtocolError("response_cancel_not_active", message, "response_id")
        for response in responses:
            response.cancel()

    def _active(self, wanted: str | None = None) -> list[Response]:
        return [r for r in self._responses.values() if wanted in (None, r.id) and r.active]

    async def _announce(self, kind: str) -> None:
        session = {
            "id": self._id,
            "object": "realtime.session",
            "type": "realtime",
            "model": self._model,
            "output_modalities": ["audio"],
            "audio": self._output.shown(),
        }
        await self._channel.send(kind, session=session)
