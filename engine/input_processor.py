"""Turns each request's text into prompts, a few at a time, away from the event loop."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from functools import lru_cache, partial
from itertools import islice
from weakref import ref

import torch

from stretto.engine import playback
from stretto.engine.errors import SynthesisError
from stretto.engine.model_manager import Lease, ModelManager
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import RequestState, SegmentStatus
from stretto.engine.text_input import (
    SEGMENTS_IN_FLIGHT,
    Position,
    RunReader,
    SuspendedError,
    TextInput,
)
from stretto.kernels.noise import derive_key
from stretto.models.contract import Prompt
from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text.markup import Break, Run
from stretto.models.threads import DeviceThreads

log = logging.getLogger(__name__)
Item = Prompt | Break

TEXT_THREADS = 4  # more would take the GIL from the event loop
VOICE_THREADS = 64  # started as needed; most are then waiting their turn to encode a voice
KNOWN_VOICES = 64  # fewer than any family keeps encoded
IDLE_WRITER_SECONDS = 1.0  # a request that has waited this long for text lets its model be unloaded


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
                    if not text.parser.source:
                        await text.add(text.request.text)
                    await self._read(text, lease)
                    return await text.until(lambda: text.state.ended)
                except SuspendedError:
                    text.suspended = False
                finally:
                    self._models.release(lease)
                lease = await self._resume(text, lease)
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
        scheduler, state = self._scheduler, text.state
        reader = RunReader(lease.loaded.model, text)
        lease.is_idle = partial(self._is_idle, text)
        lease.suspend = partial(self._suspend, text)

        def has_room() -> bool:
            """A queued request prepares no more than it needs to start."""
            return state in scheduler.running and len(state.segments) < SEGMENTS_IN_FLIGHT

        while await text.has_piece(scheduler.clock):
            piece, done = text.position
            scheduler.forgive_gap(state)
            items = islice(reader.read(text.pieces[piece]), done, None)
            async for item in self._prepared(text, items):
                if isinstance(item, Break):
                    self._add_break(text, item)
                else:
                    self._add_segment(text, item)
                scheduler.offer_text(state)
                text.position = Position(piece, done := done + 1)
                if text.segments:
                    await text.until(has_room)
            text.position = Position(piece + 1, 0)
            scheduler.offer_text(state)
        if text.in_pieces:
            scheduler.forgive_gap(state)
        reader.close()
        scheduler.offer_text(state)
        if not text.segments:
            raise InputError("The text has nothing to speak: no words or numbers.", "input")
        scheduler.close_input(state)

    def _add_segment(self, text: TextInput, prompt: Prompt) -> None:
        if (rows := len(prompt.spans)) > text.state.model.rows.size:
            raise InputError(f"This request needs {rows} rows: raise --max-batch.")
        self._scheduler.add_segment(text.state, prompt, derive_key(text.seed, text.segments))
        text.recent.append(text.position)
        text.segments, text.pause_samples = text.segments + 1, prompt.pause_samples

    def _add_break(self, text: TextInput, item: Break) -> None:
        """If it comes in a later piece than the text before it, that text's pause counts too."""
        samples = round(item.seconds * text.state.model.spec.sample_rate) - text.pause_samples
        text.pause_samples = max(-samples, 0)
        if samples > 0:
            playback.add_silence(text.state, samples, self._scheduler.clock())

    async def _prepared(self, text: TextInput, items: Iterator[Item]) -> AsyncIterator[Item]:
        """A piece's prompts and breaks, each made on a text thread when it is asked for."""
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
        runs = [item for item in text.pieces[text.position.piece] if isinstance(item, Run)]
        end = runs[-1].start + len(runs[-1].text.rstrip()) if runs else 0

        def prepare() -> list[Item | None]:
            """What reaches the end of the text is nearly always the last, which saves a hop."""
            first = None if state.ended else next(items, None)
            is_last = isinstance(first, Prompt) and first.text_span[1] >= end
            return [first, next(items, None)] if is_last else [first]

        while True:
            for item in await asyncio.wrap_future(threads.submit(prepare)):
                if text.suspended:
                    raise SuspendedError
                if item is None or state.ended:
                    return
                if isinstance(item, Prompt):
                    encoded.set()
                    threads = self._later
                yield item

    def _is_idle(self, text: TextInput) -> bool:
        state, now = text.state, self._scheduler.clock()
        is_at_work = any(each.status is not SegmentStatus.WAITING for each in state.segments)
        if is_at_work or not text.can_resume:
            return False
        is_silent = not state.segments and now - text.waiting_since > IDLE_WRITER_SECONDS
        return is_silent or playback.is_unattended(state, now)

    def _suspend(self, text: TextInput) -> None:
        for _ in range(self._scheduler.suspend(text.state)):
            text.segments, text.position = text.segments - 1, text.recent.pop()
        text.suspended = True
        text.state.progressed.set()

    async def _resume(self, text: TextInput, ended: Lease) -> Lease | None:
        """Wait until a suspended request needs its model again. None if it never does."""
        state, clock = text.state, self._scheduler.clock
        if await text.has_piece(clock):
            await text.until(lambda: not playback.is_unattended(state, clock()))
        else:
            self._scheduler.close_input(state)
        if state.ended:
            return None
        lease = await self._models.reacquire(ended)
        self._scheduler.resume(state, lease.loaded.state)
        return lease
