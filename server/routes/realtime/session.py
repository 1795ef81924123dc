"""One socket: its settings, and its responses."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial

from fastapi import WebSocket

from stretto.engine import AudioStream, Engine, InputError, Request
from stretto.server import events
from stretto.server.errors import ProtocolError
from stretto.server.names import VoiceNames, check_model, model_named, start
from stretto.server.routes.realtime import messages
from stretto.server.routes.realtime.messages import Output
from stretto.server.routes.realtime.response import Response
from stretto.server.routes.realtime.sender import Sender
from stretto.server.schemas import voice_name
from stretto.server.sockets.channel import Channel, decoded
from stretto.server.sockets.text import GrowingText
from stretto.server.transport.observe import new_id
from stretto.server.voices.fields import DEFAULT, plain_language


class Session:
    """Events take effect in the order in which they came. Responses then run side by side."""

    def __init__(
        self, socket: WebSocket, engine: Engine, voices: VoiceNames, model: str | None
    ) -> None:
        self._channel = Channel[Response](socket, "responses")
        self._sender = Sender(self._channel.write)
        self._engine, self._voices = engine, voices
        self._id, self._model = new_id("sess"), model
        self._output = Output(voice=DEFAULT, speed=1.0)
        self._newest = ""  # the id that the latest `response.create` was given, if any

    async def run(self) -> None:
        await self._announce("session.created")
        try:
            await check_model(self._engine, self._model)
        except InputError as error:
            await self._refuse(error, None)
        await self._channel.serve(self._handle)

    async def _handle(self, frame: str | bytes) -> None:
        event_id = None
        try:
            event = decoded(frame)
            if isinstance(event.get("event_id"), str):
                event_id = event["event_id"][:512]
            if event.get("type") == "response.create":
                self._newest = ""  # The text meant for a refused response must reach no other.
            match messages.parsed(event):
                case messages.Update(session=session):
                    await self._update(session)
                case messages.Create(response=response):
                    await self._create(response, event_id)
                case messages.Append(response_id=wanted, text=text, last=last, flush=flush):
                    self._channel.append(self._open_response(wanted), text, last=last, flush=flush)
                case messages.Cancel(response_id=wanted):
                    self._cancel(wanted)
        except InputError as error:
            await self._refuse(error, event_id)

    async def _refuse(self, error: InputError, event_id: str | None) -> None:
        await self._sender.send("error", error=events.failure(error) | {"event_id": event_id})

    async def _update(self, options: messages.SessionOptions) -> None:
        await check_model(self._engine, options.model)
        output = self._output.changed_by(options.audio)
        if output.voice != self._output.voice:
            await self._voices.voice(voice_name(output.voice))
        self._output, self._model = output, options.model or self._model
        await self._announce("session.updated")

    async def _create(self, options: messages.ResponseOptions, event_id: str | None) -> None:
        self._channel.check_room(options.text)
        text = GrowingText()
        text.append(options.text, last=not options.open)
        if not (text.open or text.text.strip()):
            message = "Put the text in response.input. The instructions are never spoken."
            raise ProtocolError("invalid_value", message, "response.input")
        output, speak = self._output.changed_by(options.audio), partial(self._start, self._model)
        response = Response(self._sender, speak, output, text, options.metadata, event_id)
        await response.announce()
        self._channel.begin(response)
        self._newest = response.id

    async def _start(
        self, model: str | None, output: Output, text: str, more: AsyncIterator[str] | None
    ) -> AudioStream:
        request = Request(
            text=text,
            model=model_named(self._engine, model),
            voice=await self._voices.voice(voice_name(output.voice)),
            language=plain_language(output.language),
            speed=output.speed or 1.0,
            timestamps=output.timestamps or "segment",
        )
        return await start(self._engine, request, more)

    def _open_response(self, wanted: str | None) -> Response:
        response = self._channel.find(wanted or self._newest)
        if not response or not response.text.open:
            message = "The response is not open: it has ended, or was not created with open: true."
            raise ProtocolError("response_not_open", message, "response_id")
        return response

    def _cancel(self, wanted: str | None) -> None:
        if not (responses := [r for r in self._channel.active() if wanted in (None, r.id)]):
            message = "There is no such response in progress."
            raise ProtocolError("response_cancel_not_active", message, "response_id")
        for response in responses:
            response.cancel()

    async def _announce(self, kind: str) -> None:
        session = {
            "id": self._id,
            "object": "realtime.session",
            "type": "realtime",
            "model": self._model,
            "output_modalities": ["audio"],
            "audio": self._output.shown(),
        }
        await self._sender.send(kind, session=session)
