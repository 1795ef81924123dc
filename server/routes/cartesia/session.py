"""One socket, and its contexts."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from fastapi import WebSocket

from stretto.engine import AudioStream, Engine, InputError
from stretto.server.errors import ProtocolError
from stretto.server.names import VoiceNames, start
from stretto.server.routes.cartesia.context import Context
from stretto.server.routes.cartesia.fields import MAX_NAME_CHARACTERS, Message
from stretto.server.routes.cartesia.replies import Replies
from stretto.server.sockets.channel import Channel, decoded, validated
from stretto.server.transport.observe import new_id

MAX_FAILED = 1024  # contexts remembered


class Session:
    """An error ends its context, as the clients assume. What was still to come for that context is
    dropped, or the rest of a turn would be spoken without its beginning, or fail once a token."""

    def __init__(self, socket: WebSocket, engine: Engine, voices: VoiceNames) -> None:
        self._channel = Channel[Context](socket, "contexts")
        self._engine, self._voices = engine, voices
        self._failed: deque[str] = deque(maxlen=MAX_FAILED)  # whose last message is yet to come

    async def run(self) -> None:
        await self._channel.serve(self._handle)

    async def _handle(self, frame: str | bytes) -> None:
        identity, event = None, {}
        try:
            event = decoded(frame)
            identity = _context_id(event)
            if identity not in self._failed:
                self._apply(identity, event)
            elif not event.get("continue"):
                self._failed.remove(identity)
        except InputError as error:
            if identity is not None:
                self._cancel(identity)
                if event.get("continue"):
                    self._failed.append(identity)
            await self._channel.write(Replies(self._channel.scope, identity).error(error))

    def _apply(self, identity: str, event: dict[str, Any]) -> None:
        if event.get("cancel"):
            return self._cancel(identity)
        message = validated(Message, event)
        text, last, flush = message.transcript, not message.continues, bool(message.flush)
        if not (context := self._channel.find(identity)):
            self._channel.check_room(text)
            context = Context(identity, self._channel, self._start, message, self._failed.append)
            context.text.append(text, last=last, flush=flush)
            self._channel.begin(context)
        elif context.text.open:
            self._channel.append(context, text, last=last, flush=flush)
        elif text.strip():
            problem = "This context's text has ended. Wait for its done, or use another context_id."
            raise ProtocolError("context_not_open", problem, "context_id")
        return None

    def _cancel(self, identity: str) -> None:
        if context := self._channel.find(identity):
            context.cancel()

    async def _start(
        self, settings: Message, text: str, more: AsyncIterator[str] | None
    ) -> AudioStream:
        words = bool(settings.add_timestamps)
        request = await settings.request(self._engine, self._voices, text, words=words)
        return await start(self._engine, request, more)


def _context_id(event: dict[str, Any]) -> str:
    identity = event.get("context_id")
    if identity is None and not (event.get("continue") or event.get("cancel")):
        return new_id("context")
    if not isinstance(identity, str) or len(identity) > MAX_NAME_CHARACTERS:
        problem = f"context_id must be a string of up to {MAX_NAME_CHARACTERS} characters."
        raise ProtocolError("invalid_value", problem, "context_id")
    return identity
