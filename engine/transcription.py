"""Recordings in, transcripts out. One recording at a time is decoded and listened to."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from stretto.engine.errors import OverloadedError, SynthesisError
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import ModelState, RequestState
from stretto.engine.stream import AudioStream
from stretto.models.audio.clips import SILENCE, decode_recording
from stretto.models.audio.signal import resample_soxr
from stretto.models.contract import Prompt
from stretto.models.errors import InputError
from stretto.models.recognition import Checkpoint, Hints, Recogniser, Transcript
from stretto.models.threads import DeviceThreads
from stretto.models.voice import Clip

log = logging.getLogger(__name__)

MOST_WAITING = 8  # each holds its file
MAX_PROMPT_CHARACTERS = 2000
PROBE_TOKENS = 4


def _hints(recogniser: Recogniser, language: str | None, prompt: str) -> Hints:
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"The prompt is over {MAX_PROMPT_CHARACTERS:,} characters.", "prompt")
    code = (language or "").strip().lower().replace("_", "-").partition("-")[0]  # as in en-US
    known = recogniser.languages
    if known is None or code in ("", "auto"):
        code = ""
    elif code not in known:
        message = f"This model cannot transcribe {code[:40]!r}. Its languages: {', '.join(known)}."
        raise InputError(message, "language")
    return Hints(code or None, prompt.encode(errors="replace").decode().strip())


class Transcriber:
    """For one run of an engine."""

    def __init__(self, scheduler: Scheduler, device: torch.device) -> None:
        self._scheduler = scheduler
        self._thread = DeviceThreads("listening", device, background=True)
        self._stopped = False
        self.unheard = 0  # recordings that are waiting for their turn, or having it

    async def stop(self) -> None:
        self._stopped = True
        await asyncio.to_thread(self._thread.shutdown)

    async def transcribe(
        self,
        recogniser: Recogniser,
        model: ModelState | None,
        audio: bytes | Clip,
        language: str | None,
        prompt: str,
    ) -> Transcript:
        """Cancelling this ends the work, wherever it has got to."""
        hints = _hints(recogniser, language, prompt)
        most = min(MOST_WAITING, self._scheduler.max_queue)
        if self.unheard > most:
            raise OverloadedError(f"The queue is full: {most} recordings are waiting.")
        if model is None:
            _, transcript = await self._listen(recogniser, audio, hints)
            assert isinstance(transcript, Transcript)
            return transcript
        assert recogniser.decoding
        with self._queue(model) as (request, stream):  # first, so that a full queue wastes no work
            seconds, heard = await self._listen(recogniser, audio, hints)
            if isinstance(heard, Transcript):
                return heard
            tokens = await self._draw(request, stream, heard)
        return await asyncio.to_thread(recogniser.decoding.transcript, tokens, seconds)

    async def probe(self, recogniser: Recogniser, model: ModelState) -> None:
        """Warm a decoder, and show the scheduler what its work costs."""
        hum = np.sin(np.arange(recogniser.sample_rate, dtype=np.float32) / 10)
        with self._queue(model) as (request, stream):
            clip = Clip(hum, recogniser.sample_rate)
            _, prompt = await self._listen(recogniser, clip, Hints(None, ""))
            assert isinstance(prompt, Prompt)
            await self._draw(request, stream, replace(prompt, most_tokens=PROBE_TOKENS))

    @contextmanager
    def _queue(self, model: ModelState) -> Iterator[tuple[RequestState, AudioStream]]:
        request = RequestState(model, model.spec.sampling, streamed=False)
        self._scheduler.add_request(request)
        with AudioStream(request, self._scheduler) as stream:
            yield request, stream

    async def _draw(self, request: RequestState, stream: AudioStream, prompt: Prompt) -> list[int]:
        if not request.ended:
            self._scheduler.add_segment(request, prompt, key=0, limit=prompt.most_tokens)
            self._scheduler.close_input(request)
        return [int(token) async for chunk in stream for token in chunk]

    async def _listen(
        self, recogniser: Recogniser, audio: bytes | Clip, hints: Hints
    ) -> tuple[float, Transcript | Prompt]:
        unwanted = threading.Event()

        def checkpoint() -> None:
            if self._stopped or unwanted.is_set():
                raise SynthesisError("The engine was stopped.")

        work = partial(_hear, recogniser, audio, hints, checkpoint)
        self.unheard += 1
        try:
            checkpoint()
            return await asyncio.wrap_future(self._thread.submit(work))
        except (InputError, SynthesisError):
            raise
        except Exception as error:
            log.exception("Listening to a recording failed.")
            cause = type(error).__name__
            raise SynthesisError(f"Transcription failed with {cause}; see the log.") from None
        finally:
            self.unheard -= 1
            unwanted.set()


def _hear(
    recogniser: Recogniser, audio: bytes | Clip, hints: Hints, checkpoint: Checkpoint
) -> tuple[float, Transcript | Prompt]:
    checkpoint()
    rate = recogniser.sample_rate
    if isinstance(audio, Clip):
        samples = resample_soxr(torch.from_numpy(audio.samples), audio.sample_rate, rate)
        clip = Clip(samples.numpy(), rate)
    else:
        clip = decode_recording(audio, rate, checkpoint)
    if np.ptp(clip.samples) / 2 < SILENCE:  # in which a model would make up words
        return clip.seconds, Transcript("", clip.seconds)
    return clip.seconds, recogniser.listen(clip, hints, checkpoint)
