"""Turns each request's text into prompts, a few at a time, away from the event loop."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterator
from functools import partial
from itertools import islice
from math import inf
from random import Random
from weakref import ref

import torch
from cachetools import LRUCache

from stretto.engine import playback
from stretto.engine.errors import SynthesisError
from stretto.engine.model_manager import Lease, ModelManager
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import RequestState, SegmentStatus
from stretto.kernels.noise import derive_key
from stretto.models.contract import Prompt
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


class TextInput:
    """One request's text, which may still be arriving, and how far it has been read."""

    def __init__(self, state: RequestState, request: Request, more: AsyncIterable[str] | None):
        self.state, self.request, self.more = state, request, None if more is None else aiter(more)
        self.seed = _seeds.getrandbits(63) if request.seed is None else request.seed
        self.pieces = [(request.text, 0)]  # each with its offset in the whole text
        self.length, self.in_pieces = len(request.text), more is not None
        self.segments = 0  # given to the scheduler
        self.position = 0, 0  # of the next one: its piece, and its number within that
        self.recent: deque[tuple[int, int]] = deque(maxlen=SEGMENTS_IN_FLIGHT)  # their positions
        self.coming: asyncio.Future[str | None] | None = None
        self.waiting_since = inf  # for the next piece

    async def until(self, condition: Callable[[], bool]) -> None:
        """Also returns once the request has ended."""
        while not self.state.ended and not condition():
            self.state.progressed.clear()
            await self.state.progressed.wait()

    async def has_piece(self, clock: Callable[[], float]) -> bool:
        """Wait until there is a piece to read at `position`, or there never will be."""
        while self.position[0] == len(self.pieces) and self.more and not self.state.ended:
            if not self.coming:  # It outlives this task, which a suspension cancels.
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
        return self.position[0] < len(self.pieces) and not self.state.ended


class InputProcessor:
    def __init__(self, scheduler: Scheduler, models: ModelManager, device: torch.device) -> None:
        self._scheduler, self._models = scheduler, models
        # Nobody queues behind a new voice, and no listener behind a newcomer.
        self._new_voices = DeviceThreads("new-voice", device, VOICE_THREADS)
        self._first = DeviceThreads("first-text", device, TEXT_THREADS)
        self._later = DeviceThreads("later-text", device, TEXT_THREADS)
        self._known_voices: LRUCache[Hashable, bool] = LRUCache(KNOWN_VOICES)
        self._tasks: dict[TextInput, asyncio.Task[None]] = {}

    def add(
        self, state: RequestState, request: Request, more: AsyncIterable[str] | None, lease: Lease
    ) -> None:
        """Takes over the lease, until the request ends."""
        self._start(TextInput(state, request, more), lease)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        for threads in (self._new_voices, self._first, self._later):
            threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, text: TextInput, lease: Lease | None) -> None:
        self._tasks[text] = task = asyncio.create_task(self._run(text, lease))
        task.add_done_callback(partial(self._finished, text))
        if lease:  # even if the task is cancelled before it begins
            task.add_done_callback(lambda _: self._models.release(lease))

    def _finished(self, text: TextInput, task: asyncio.Task[None]) -> None:
        if self._tasks[text] is task:
            del self._tasks[text]
            if text.coming:
                text.coming.cancel()

    async def _run(self, text: TextInput, lease: Lease | None) -> None:
        scheduler, state = self._scheduler, text.state
        try:
            if lease:
                lease.is_idle, lease.suspend = (
                    partial(self._is_idle, text),
                    partial(self._suspend, text),
                )
                await self._read(text, lease)
            elif await self._resume(text):
                return
            if not text.segments:
                raise InputError("The text has nothing to say.", "input")
            scheduler.close_input(state)
        except (InputError, SynthesisError) as error:
            scheduler.abort(state, error)
        except Exception as error:
            log.exception("Preparing a request failed.")
            scheduler.abort(state, SynthesisError.caused_by(error))
        await text.until(lambda: False)

    async def _read(self, text: TextInput, lease: Lease) -> None:
        scheduler, state, model = self._scheduler, text.state, lease.loaded.model
        reader = model.reader(text.request) if text.in_pieces else None
        while await text.has_piece(scheduler.clock):
            piece, done = text.position
            scheduler.text_arrived(state)
            prompts = reader.write(*text.pieces[piece]) if reader else model.prompts(text.request)
            async for prompt in self._prepared(text, islice(prompts, done, None)):
                if (rows := len(prompt.spans)) > state.model.rows.size:
                    raise InputError(f"This request needs {rows} rows: raise --max-batch.")
                scheduler.add_segment(state, prompt, derive_key(text.seed, text.segments))
                text.recent.append(text.position)
                text.segments, text.position = text.segments + 1, (piece, text.position[1] + 1)
                # A queued request prepares no more than it needs to start.
                await text.until(
                    lambda: state in scheduler.running and len(state.segments) < SEGMENTS_IN_FLIGHT
                )
            text.position = piece + 1, 0
            if reader:
                scheduler.text_written(state)
        if reader:
            reader.close()
            scheduler.text_arrived(state)
            scheduler.text_written(state)

    async def _prepared(self, text: TextInput, prompts: Iterator[Prompt]) -> AsyncIterator[Prompt]:
        """A piece's prompts, each made on a text thread when it is asked for."""
        state, voice = text.state, text.request.voice
        clips = (voice.clip, *voice.auxiliary) if voice else ()
        key = ref(state.model), voice and (voice.text, voice.language), *map(ref, clips)
        piece, offset = text.pieces[text.position[0]]
        end, known = offset + len(piece.rstrip()), self._known_voices.get(key)
        threads = self._later if text.segments else self._first if known else self._new_voices

        def prepare() -> list[Prompt | None]:
            """What reaches the end of the text is nearly always the last, which saves a hop."""
            first = None if state.ended else next(prompts, None)
            return [first, next(prompts, None)] if first and first.text_span[1] >= end else [first]

        while True:
            for prompt in await asyncio.wrap_future(threads.submit(prepare)):
                if prompt is None or state.ended:
                    return
                self._known_voices[key], threads = True, self._later
                yield prompt

    # An idle request does not keep its model loaded. It starts again where its audio stopped.

    def _is_idle(self, text: TextInput) -> bool:
        state, now = text.state, self._scheduler.clock()
        if any(s.status is not SegmentStatus.WAITING or s.generated for s in state.segments):
            return False
        return self._is_unread(state) or (
            not state.segments and now - text.waiting_since > IDLE_WRITER_SECONDS
        )

    def _is_unread(self, state: RequestState) -> bool:
        now = self._scheduler.clock()
        is_listening = state.streamed and not playback.stopped_reading(state, now)
        return playback.is_held_back(state, now) and not is_listening

    def _suspend(self, text: TextInput) -> None:
        self._tasks[text].cancel()
        for _ in range(self._scheduler.suspend(text.state)):
            text.segments, text.position = text.segments - 1, text.recent.pop()
        self._start(text, None)

    async def _resume(self, text: TextInput) -> bool:
        """Wait until the request needs its model again, and start over. False if it never does."""
        state = text.state
        if not await text.has_piece(self._scheduler.clock):
            return False
        await text.until(lambda: not self._is_unread(state))
        if not state.ended:
            lease = await self._models.acquire(state.model.name)
            self._scheduler.resume(state, lease.loaded.state)
            self._start(text, lease)
        return True
