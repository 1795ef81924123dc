"""One client's socket, and the utterances that are being spoken on it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from stretto.server.errors import ProtocolError
from stretto.server.sockets.utterance import Utterance
from stretto.server.transport.admission import FULL, STOPPING, Door, Share
from stretto.server.transport.bodies import MARKS, MAX_MARKS

MAX_MESSAGE_CHARACTERS = 2 * 2**20  # the longest text fits, with every character escaped
MAX_UTTERANCES = 128  # Pipecat may open one for each sentence, as fast as a chat model writes them
UTTERANCE_BYTES, CHARACTER_BYTES = 2**14, 4  # what each counts for, until its last reply is sent

M = TypeVar("M", bound=BaseModel)
U = TypeVar("U", bound=Utterance)


class Channel(Generic[U]):
    def __init__(self, socket: WebSocket, noun: str) -> None:
        """`noun` is the protocol's own name for utterances."""
        self.scope, self._socket, self._noun = socket.scope, socket, noun
        self._door: Door = socket.app.state.door
        self._share = Share(self._door)
        self._active: dict[str, U] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, handle: Callable[[str | bytes], Awaitable[None]]) -> None:
        """Handle each message in turn. When the client leaves, cancel what is unfinished."""
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                await handle(frame.get("text") or frame.get("bytes") or "")
        finally:
            for utterance in self.active():
                utterance.cancel()
            await asyncio.gather(*self._tasks)

    async def write(self, line: str) -> None:
        """Nothing is queued. A full socket holds back the sender, and so its stream."""
        # Starlette raises these once the client has gone. `serve` learns of that by reading.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_text(line)

    def active(self) -> list[U]:
        return [utterance for utterance in self._active.values() if utterance.active]

    def find(self, identity: str) -> U | None:
        utterance = self._active.get(identity)
        return utterance if utterance and utterance.active else None

    def check_room(self, text: str) -> None:
        """For a new utterance that begins with this text."""
        if self._door.closed:
            raise ProtocolError("shutting_down", STOPPING, status=503)
        if len(self.active()) >= MAX_UTTERANCES:
            message = f"A socket can have {MAX_UTTERANCES} {self._noun} at once."
            raise ProtocolError(f"too_many_{self._noun}", f"{message} Wait for one to end.")
        self._check_share(UTTERANCE_BYTES + CHARACTER_BYTES * len(text))

    def append(self, utterance: U, text: str, *, last: bool, flush: bool) -> None:
        """To one that has begun."""
        if text:
            self._check_share(CHARACTER_BYTES * len(text))
        utterance.text.append(text, last=last, flush=flush)
        self._share.add(CHARACTER_BYTES * len(text))

    def begin(self, utterance: U) -> None:
        """A socket may idle for hours, so only its utterances delay a shutdown."""

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            self._door.live.remove(task)
            self._share.add(-_size(utterance))
            if self._active.get(utterance.id) is utterance:  # or its id has been used again
                del self._active[utterance.id]

        task = utterance.begin(self.scope)
        self._active[utterance.id] = utterance
        self._tasks.add(task)
        self._door.live.add(task)
        self._share.add(_size(utterance))
        task.add_done_callback(forget)

    def _check_share(self, size: int) -> None:
        if not self._share.fits(size):
            raise ProtocolError("server_full", FULL, status=503)


def _size(utterance: Utterance) -> int:
    return UTTERANCE_BYTES + CHARACTER_BYTES * len(utterance.text.text)


def decoded(frame: str | bytes) -> dict[str, Any]:
    if len(frame) > MAX_MESSAGE_CHARACTERS:
        raise ProtocolError("event_too_large", "The message is larger than the limit of 2 MiB.")
    if sum(map((frame.encode() if isinstance(frame, str) else frame).count, MARKS)) > MAX_MARKS:
        raise ProtocolError("event_too_large", f"The message has more than {MAX_MARKS:,} values.")
    try:
        message = json.loads(frame)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ProtocolError("invalid_json", "A message must be one JSON object.")
    return message


def validated(kind: type[M], message: dict[str, Any]) -> M:
    try:
        return kind.model_validate(message)
    except ValidationError as error:
        problem = error.errors()[0]
        param = ".".join(map(str, problem["loc"]))[:200]
        raise ProtocolError("invalid_value", f"{param}: {problem['msg']}.", param) from None
