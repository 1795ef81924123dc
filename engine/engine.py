"""The engine: text in, audio out, for many callers at once."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from stretto.engine.device.selftest import PROBE
from stretto.engine.device.worker import Worker
from stretto.engine.errors import SynthesisError
from stretto.engine.feeder import Feeder
from stretto.engine.library import Library, ModelInfo, Resident
from stretto.engine.loop import Loop
from stretto.engine.memory import Budget
from stretto.engine.scheduling.jobs import Job
from stretto.engine.scheduling.ledger import Ledger
from stretto.engine.scheduling.pace import Pace
from stretto.engine.stream import AudioStream, Speech
from stretto.engine.transcription import Transcriber
from stretto.models.contract import Model
from stretto.models.errors import InputError
from stretto.models.recognition import Recogniser, Transcript
from stretto.models.registry import DEFAULT_MODEL, Loader, discover
from stretto.models.request import Request
from stretto.models.threads import hand_over
from stretto.models.voice import Clip, Voice

Choice = str | Path | Model | Recogniser


class Engine:
    """Loads models, and speaks for many callers at once. docs/python.md is its manual."""

    def __init__(
        self,
        model: Choice | Mapping[str, Choice] = DEFAULT_MODEL,
        *,
        device: str = "auto",
        dtype: str = "auto",
        max_batch: int | None = None,
        max_queue: int = 256,
        memory: int | None = None,
        guard: bool = True,
        models_dir: str | Path | None = None,
        lexicon: str | Path | None = None,
    ) -> None:
        if not isinstance(model, Mapping):
            model = {str(model) if isinstance(model, str | Path) else "default": model}
        if not all(isinstance(spec, Choice) for spec in model.values()):
            raise TypeError("model must be a spec, a path, or a dict of names and those.")
        if not model or max_queue < 0 or any(n is not None and n < 1 for n in (max_batch, memory)):
            raise ValueError("Give a model, a positive max_batch and memory, and max_queue >= 0.")
        folder = None if models_dir is None else Path(models_dir).expanduser()
        neighbours = [spec for spec in (*model.values(), folder) if isinstance(spec, str | Path)]
        load = Loader(device, dtype, None if lexicon is None else Path(lexicon), neighbours).load
        models = {
            name: load(str(spec)) if isinstance(spec, str | Path) else spec
            for name, spec in model.items()
        }
        first = next(iter(models.values()))
        spec = first if isinstance(first, Recogniser) else first.spec
        self._worker = Worker(spec.device)
        self._library = Library(
            models,
            self._worker,
            Budget(spec, memory, max_batch),
            None if folder is None else partial(discover, folder),
            load,
            max_queue,
        )
        self._ledger = Ledger(max_queue)
        self._guard = guard
        self._warm = False
        self._loop: Loop | None = None

    async def start(self) -> None:
        """Start the loop. The first time, also check the GPU path and warm every model."""
        if self._loop:
            raise RuntimeError("The engine is already running.")
        self._library.start()
        hand_over(self._worker.device)
        self._loop = Loop(self._ledger, self._worker)
        self._feeder = Feeder(self._ledger, self._loop.wake)
        self._transcriber = Transcriber(self._ledger, self._loop.wake, self._worker.device)
        try:
            if not self._warm:
                await self._warm_up()
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """Fail whatever is unfinished, and stop the loop. The engine can be started again."""
        if loop := self._loop:
            self._loop = None
            self._ledger.end_all(SynthesisError("The engine was stopped."))
            await asyncio.gather(self._feeder.stop(), self._transcriber.stop())
            await loop.stop()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def stream(
        self, request: Request | str, more: AsyncIterable[str] | None = None
    ) -> AudioStream:
        """Queue a request, loading its model if need be, and return its audio as it is made.

        `more` is text that follows the request's, in whole clauses or sentences.
        """
        request = _as_request(request)
        resident = await self._acquire(request.model)
        try:
            loop, model = self._running_loop(), resident.model
            request.check_against(model.spec.languages, clones=model.spec.clones)
            # A caller who sets the length has said what to expect.
            guarded = self._guard and not (request.min_new_tokens or request.max_new_tokens)
            job = Job(resident.lane, request.sampling(model.spec.sampling), request.stream, guarded)
            self._ledger.submit(job)
        except BaseException:
            self._library.release(resident)
            raise
        feeding = self._feeder.start(job, model, request, more)
        feeding.add_done_callback(lambda _: self._library.release(resident))
        return AudioStream(job, self._ledger, loop.wake)

    async def synthesize(self, request: Request | str) -> Speech:
        """The whole of a request's audio."""
        request = _as_request(request)
        with await self.stream(replace(request, stream=False)) as stream:
            samples = np.concatenate([chunk async for chunk in stream])
            return Speech(samples, stream.sample_rate, tuple(stream.timestamps))

    def say(self, request: Request | str) -> Speech:
        """`synthesize`, blocking, on an engine that is not running."""

        async def once() -> Speech:
            async with self:
                return await self.synthesize(request)

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # as in a notebook
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, once()).result()
        return asyncio.run(once())

    async def phonemes(self, request: Request | str) -> tuple[str, list[str]]:
        """A request's text as its model normalises it, and its phones, read as one segment."""
        request = _as_request(request)
        resident = await self._acquire(request.model)
        try:
            model = resident.model
            request.check_against(model.spec.languages, clones=model.spec.clones)
            return await asyncio.to_thread(model.phonemes, request.text, request.language)
        finally:
            self._library.release(resident)

    async def transcribe(
        self,
        audio: bytes | Clip,
        *,
        model: str | None = None,
        language: str | None = None,
        prompt: str = "",
    ) -> Transcript:
        """What is said in an audio file. `prompt` has names and terms to expect."""
        self._running_loop()
        name, recogniser = self.recogniser(model)
        lane = self._library.decodings[name].lane if recogniser.decoding else None
        return await self._transcriber.transcribe(recogniser, lane, audio, language, prompt)

    @property
    def transcribes(self) -> bool:
        return bool(self._library.recognisers)

    def recogniser(self, name: str | None = None) -> tuple[str, Recogniser]:
        return self._library.recogniser(name)

    async def models(self) -> list[ModelInfo]:
        """The speech models and then the recognisers. The first of each is the default."""
        library = self._library
        await library.refresh()
        return [library.describe(name) for name in (*library.names, *library.recognisers)]

    def __contains__(self, model: str) -> bool:
        return model in self._library.names or model in self._library.recognisers

    def check_voice(self, voice: Voice) -> None:
        """Raise `InputError` if there are loaded models that clone, and none can use this voice."""
        refusal = None
        for model in [r.model for r in self._library.loaded if r.model.spec.clones]:
            try:
                return model.check_voice(voice)
            except InputError as error:
                refusal = refusal or error
        if refusal:
            raise refusal
        return None

    def health(self) -> dict[str, Any]:
        """The body of `GET /health`."""
        worker, failure = self._worker, self._loop.failure if self._loop else None
        runners = list(worker.runners.values())
        graphs = bool(runners) and all(runner.graphs for runner in runners)
        return {
            "status": "ok" if self._warm and self._loop and not failure else "unavailable",
            "failure": failure,
            "device": str(worker.device),
            "kernels": "triton" if graphs else "torch",
            "graphs": graphs,
            "fallback": next((each.fallback for each in runners if each.fallback), None),
            "running": len(self._ledger.running),
            "queued": self._ledger.claims.waiting,
            "recordings": self._transcriber.unheard if self._loop else 0,
            "recognisers": list(self._library.recognisers),
            "models": {
                lane.name: {
                    "revision": lane.spec.revision,
                    "dtype": str(lane.spec.dtype).removeprefix("torch."),
                    "sample_rate": lane.spec.sample_rate,
                    "rows": lane.rows.size,
                    "free_rows": len(lane.rows.free),
                    "free_slots": len(lane.slots.free),
                }
                for lane in (resident.lane for resident in self._library.loaded)
            },
        }

    @property
    def batch_sizes(self) -> Mapping[int, int]:
        """How many steps there have been with each number of rows."""
        return self._ledger.batch_sizes

    async def _acquire(self, name: str | None) -> Resident:
        self._running_loop()
        return await self._library.acquire(name)

    def _running_loop(self) -> Loop:
        if not self._loop:
            raise RuntimeError("The engine is not running: use `async with Engine() as engine`.")
        if self._loop.failure:
            raise SynthesisError(f"The engine has failed. {self._loop.failure}")
        return self._loop

    async def _warm_up(self) -> None:
        async def probe(name: str) -> None:
            async for _ in await self.stream(replace(PROBE, model=name)):
                pass

        for name, resident in self._library.pinned.items():
            await self._library.capture_graphs(resident)
            await probe(name)
            resident.lane.pace = Pace()  # so far it has had one-off costs in it
            await probe(name)
        for name, resident in self._library.decodings.items():
            await self._library.capture_graphs(resident)
            for _ in range(2):  # the first time has one-off costs in it
                resident.lane.pace = Pace()
                await self._transcriber.probe(self._library.recognisers[name], resident.lane)
        self._warm = True


def _as_request(request: Request | str) -> Request:
    return Request(text=request) if isinstance(request, str) else request
