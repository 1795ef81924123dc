"""Turns each request's text into prompts, a few at a time, away from the event loop."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from math import inf
from random import Random
from typing import NamedTuple
from weakref import ref

import torch

from stretto.engine import playback
from stretto.engine.errors import SynthesisError
from stretto.engine.model_manager import Lease, ModelManager
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import RequestState, SegmentStatus
from stretto.kernels.noise import derive_key
from stretto.models.contract import Prompt, Reader
from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text.clean import has_speech
from stretto.models.threads import DeviceThreads

log = logging.getLogger(__name__)

SEGMENTS_IN_FLIGHT = 3  # prepared and not yet spoken, for each running request
TEXT_THREADS = 4  # more would take the GIL from the event loop
VOICE_THREADS = 64  # started as needed; most are then waiting their turn to encode a voice
KNOWN_VOICES = 64  # fewer than any family keeps encoded
IDLE_WRITER_SECONDS = 1.0  # a request that has waited this long for text lets its model be unloaded

_seeds = Random()


class Position(NamedTuple):
    """Of a segment in a request's text."""

    piece: int
    segment: int  # within that piece


class SuspendedError(Exception):
    """The request's model is being unloaded."""


class TextInput:
    """One request's text, which may still be arriving, and how far it has been read."""

    def __init__(self, state: RequestState, request: Request, more: AsyncIterable[str] | None):
        self.state, self.request = state, request
        self.seed = _seeds.getrandbits(63) if request.seed is None else request.seed
        self.in_pieces = more is not None
        self.more = None if more is None else aiter(more)  # until it has ended
        self.pieces = [(request.text, 0)]  # each with its offset in the whole text
        self.length = len(request.text)
        self.coming: asyncio.Future[str | None] | None = None  # the next piece
        self.waiting_since = inf  # for that
        self.segments = 0  # given to the scheduler
        self.position = Position(0, 0)  # of the next one
        self.recent: deque[Position] = deque(maxlen=SEGMENTS_IN_FLIGHT)  # of the last ones
        self.suspended = False

    async def until(self, condition: Callable[[], bool]) -> None:
        """Also returns once the request has ended."""
        while not (self.suspended or self.state.ended or condition()):
            self.state.progressed.clear()
            await self.state.progressed.wait()
        if self.suspended:
            raise SuspendedError

    async def has_piece(self, clock: Callable[[], float]) -> bool:
        """Wait until there is a piece to read at `position`, or there never will be."""
        while self.position.piece == len(self.pieces) and self.more and not self.state.ended:
            if not self.coming:
                self.coming = asyncio.ensure_future(anext(self.more, None))
                self.coming.add_done_callback(lambda _: self.state.progressed.set())
                self.waiting_since = clock()
            await self.until(self.coming.done)
            if self.coming.done():
                text, self.coming, self.waiting_since = self.coming.result(), None, inf
                if text is None:
                    self.more = None
                    return False
                self.pieces += [(text, self.length)] if has_speech(text) else []
                self.length += len(text)
        return self.position.piece < len(self.pieces) and not self.state.ended


class InputProcessor:
    def __init__(self, scheduler: Scheduler, models: ModelManager, device: torch.device) -> None:
        self._scheduler, self._models = scheduler, models
        # Nobody queues behind a new voice, and no listener behind a newcomer.
        self._new_voices = DeviceThreads("new-voice", device, VOICE_THREADS)
        self._first = DeviceThreads("first-text", device, TEXT_THREADS)
        self._later = DeviceThreads("later-text", device, TEXT_THREADS)
        self._voice_is_encoded = lru_cache(KNOWN_VOICES)(lambda *_: asyncio.Event())
        self._tasks: set[asyncio.Task[None]] = set()

    def add(
        self, state: RequestState, request: Request, more: AsyncIterable[str] | None, lease: Lease
    ) -> None:
        """Takes over the lease, until the request ends."""
        self._tasks.add(
            task := asyncio.create_task(self._run(TextInput(state, request, more), lease))
        )
        task.add_done_callback(self._tasks.remove)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for threads in (self._new_voices, self._first, self._later):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _run(self, text: TextInput, lease: Lease | None) -> None:
        """An idle request lets its model be unloaded, and later goes on where its audio stopped."""
        try:
            while lease:
                try:
                    await self._read(text, lease)
                    return await text.until(lambda: text.state.ended)
                except SuspendedError:
                    text.suspended = False
                finally:
                    self._models.release(lease)
                lease = await self._resume(text)
        except (InputError, SynthesisError) as error:
            self._scheduler.abort(text.state, error)
        except Exception as error:
            log.exception("Preparing a request failed.")
            self._scheduler.abort(text.state, SynthesisError.caused_by(error))
        finally:
            if text.coming:
                text.coming.cancel()
        return None

    async def _read(self, text: TextInput, lease: Lease) -> None:
        scheduler, state, model = self._scheduler, text.state, lease.loaded.model
        reader = model.reader(text.request) if text.in_pieces else None
        if reader is None or type(reader) is Reader:  # Another kind could not start in mid-text.
            lease.is_idle, lease.suspend = (
                partial(self._is_idle, text),
                partial(self._suspend, text),
            )

        def has_room() -> bool:
            """A queued request prepares no more than it needs to start."""
            return state in scheduler.running and len(state.segments) < SEGMENTS_IN_FLIGHT

        while await text.has_piece(scheduler.clock):
            piece, done = text.position
            scheduler.forgive_gap(state)
            prompts = reader.write(*text.pieces[piece]) if reader else model.prompts(text.request)
            async for prompt in self._prepared(text, islice(prompts, done, None)):
                if (rows := len(prompt.spans)) > state.model.rows.size:
                    raise InputError(f"This request needs {rows} rows: raise --max-batch.")
                scheduler.add_segment(state, prompt, derive_key(text.seed, text.segments))
                scheduler.offer_text(state)
                text.recent.append(text.position)
                text.segments, text.position = (
                    text.segments + 1,
                    Position(piece, (done := done + 1)),
                )
                await text.until(has_room)
            text.position = Position(piece + 1, 0)
            scheduler.offer_text(state)
        if reader:
            reader.close()
            scheduler.forgive_gap(state)
            scheduler.offer_text(state)
        if not text.segments:
            raise InputError("The text has nothing to say.", "input")
        scheduler.close_input(state)

    async def _prepared(self, text: TextInput, prompts: Iterator[Prompt]) -> AsyncIterator[Prompt]:
        """A piece's prompts, each made on a text thread when it is asked for."""
        state, voice = text.state, text.request.voice
        clips = map(ref, (voice.clip, *voice.auxiliary) if voice else ())
        encoded = self._voice_is_encoded(ref(state.model), voice and voice.text, *clips)
        threads = (
            self._new_voices
            if not encoded.is_set()
            else self._later
            if text.segments
            else self._first
        )
        piece, offset = text.pieces[text.position.piece]
        end = offset + len(piece.rstrip())

        def prepare() -> list[Prompt | None]:
            """What reaches the end of the text is nearly always the last, which saves a hop."""
            first = None if state.ended else next(prompts, None)
            return [first, next(prompts, None)] if first and first.text_span[1] >= end else [first]

        while True:
            for prompt in await asyncio.wrap_future(threads.submit(prepare)):
                if text.suspended:
                    raise SuspendedError
                if prompt is None or state.ended:
                    return
                encoded.set()
                threads = self._later
                yield prompt

    def _is_idle(self, text: TextInput) -> bool:
        state, now = text.state, self._scheduler.clock()
        if any(segment.status is not SegmentStatus.WAITING for segment in state.segments):
            return False
        is_silent = not state.segments and now - text.waiting_since > IDLE_WRITER_SECONDS
        return is_silent or playback.is_unattended(state, now)

    def _suspend(self, text: TextInput) -> None:
        for _ in range(self._scheduler.suspend(text.state)):
            text.segments, text.position = text.segments - 1, text.recent.pop()
        text.suspended = True
        text.state.progressed.set()

    async def _resume(self, text: TextInput) -> Lease | None:
        """Wait until a suspended request needs its model again. None if it never does."""
        state, clock = text.state, self._scheduler.clock
        if await text.has_piece(clock):
            await text.until(lambda: not playback.is_unattended(state, clock()))
        else:
            self._scheduler.close_input(state)
        if state.ended:
            return None
        lease = await self._models.acquire(state.model.name, resuming=True)
        self._scheduler.resume(state, lease.loaded.state)
        return lease
