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

from stretto.engine.core import EngineCore
from stretto.engine.costs import CostModel
from stretto.engine.device.model_runner import Worker
from stretto.engine.device.selftest import PROBE
from stretto.engine.errors import SynthesisError
from stretto.engine.input_processor import InputProcessor
from stretto.engine.memory import Budget
from stretto.engine.model_manager import Lease, ModelInfo, ModelManager
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import ModelState, RequestState
from stretto.engine.stream import AudioStream, Speech
from stretto.engine.transcription import Transcriber
from stretto.models.contract import Model
from stretto.models.errors import InputError
from stretto.models.recognition import Recogniser, Transcript
from stretto.models.registry import DEFAULT_MODEL, Loader, discover
from stretto.models.request import Request
from stretto.models.text.markup import Parser, Run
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
        self._models = ModelManager(
            models,
            self._worker,
            Budget(spec, memory, max_batch),
            None if folder is None else partial(discover, folder),
            load,
            max_queue,
            {name: str(spec) for name, spec in model.items() if isinstance(spec, str | Path)},
        )
        self.catalog = self._models.catalog
        self._scheduler = Scheduler(max_queue)
        self._guard = guard
        self._warm = False
        self._core: EngineCore | None = None

    async def start(self) -> None:
        """Start the loop. The first time, also check the GPU path and warm every model."""
        if self._core:
            raise RuntimeError("The engine is already running.")
        hand_over(self._worker.device)
        self._core = EngineCore(self._scheduler, self._worker)
        self._inputs = InputProcessor(self._scheduler, self._models, self._worker.device)
        self._transcriber = Transcriber(self._scheduler, self._worker.device)
        try:
            if not self._warm:
                await self._warm_up()
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """Fail whatever is unfinished, and stop the loop. The engine can be started again."""
        if core := self._core:
            self._core = None
            self._scheduler.abort_all(SynthesisError("The engine was stopped."))
            await asyncio.gather(self._inputs.stop(), self._transcriber.stop())
            await self._models.stop()
            await core.stop()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def stream(
        self, request: Request | str, more: AsyncIterable[str] | None = None
    ) -> AudioStream:
        """Queue a request, loading its model if need be, and return its audio as it is made.

        `more` is text that follows the request's, in whole clauses or sentences. An empty string
        is a flush: what has come so far is said to its end.
        """
        request = _as_request(request)
        lease = await self._acquire(request.model)
        try:
            self._check_running()
            spec = lease.loaded.model.spec
            request.check_against(spec.languages, clones=spec.clones)
            # A caller who sets the length has said what to expect.
            guarded = self._guard and not (request.min_new_tokens or request.max_new_tokens)
            sampling = request.sampling(spec.sampling)
            state = RequestState(
                lease.loaded.state, sampling, streamed=request.stream, guarded=guarded
            )
            self._scheduler.add_request(state)
        except BaseException:
            self._models.release(lease)
            raise
        self._inputs.add(state, request, more, lease)
        return AudioStream(state, self._scheduler)

    async def synthesize(self, request: Request | str) -> Speech:
        """The whole of a request's audio."""
        request = _as_request(request)
        with await self.stream(replace(request, stream=False)) as stream:
            samples = np.concatenate([chunk async for chunk in stream])
            return Speech(
                samples, stream.sample_rate, tuple(stream.timestamps), tuple(stream.words)
            )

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
        lease = await self._acquire(request.model)
        try:
            model = lease.loaded.model
            request.check_against(model.spec.languages, clones=model.spec.clones)
            return await asyncio.to_thread(_phonemes, model, request)
        finally:
            self._models.release(lease)

    async def transcribe(
        self,
        audio: bytes | Clip,
        *,
        model: str | None = None,
        language: str | None = None,
        prompt: str = "",
    ) -> Transcript:
        """What is said in an audio file. `prompt` has names and terms to expect."""
        self._check_running()
        name, recogniser = self.recogniser(model)
        state = self._models.decodings[name].state if recogniser.decoding else None
        return await self._transcriber.transcribe(recogniser, state, audio, language, prompt)

    @property
    def transcribes(self) -> bool:
        return bool(self._models.recognisers)

    def recogniser(self, name: str | None = None) -> tuple[str, Recogniser]:
        return self._models.recogniser(name)

    async def models(self, *, refresh: bool = True) -> list[ModelInfo]:
        """The speech models and then the recognisers. The first of each is the default."""
        if refresh:
            await self.catalog.refresh()
        return self._models.listing()

    async def model_for(self, voice: Voice) -> str | None:
        """The first model that can speak in a voice. None if no model clones."""
        return await self._models.model_for(voice)

    def __contains__(self, model: str) -> bool:
        return model in self._models.names or model in self._models.recognisers

    def check_voice(self, voice: Voice, name: str | None = None) -> None:
        """Raise `InputError` if there are loaded models that clone, and none can use this voice.

        With a `name`, only that model is asked.
        """
        refusal = None
        asked = [each.model for each in self._models.loaded if name in (None, each.state.name)]
        for model in [model for model in asked if model.spec.clones]:
            try:
                return model.check_voice(voice)
            except InputError as error:
                refusal = refusal or error
        if refusal:
            raise refusal
        return None

    def health(self) -> dict[str, Any]:
        """The body of `GET /health`."""
        failure = self._core.failure if self._core else None
        models = {each.state.name: self._model_health(each.state) for each in self._models.loaded}
        graphs = bool(models) and all(model["graphs"] for model in models.values())
        return {
            "status": "ok" if self._warm and self._core and not failure else "unavailable",
            "failure": failure,
            "device": str(self._worker.device),
            "kernels": "triton" if graphs else "torch",
            "graphs": graphs,
            "fallback": next(
                (each["fallback"] for each in models.values() if each["fallback"]), None
            ),
            "running": len(self._scheduler.running),
            "queued": len(self._scheduler.waiting),
            "recordings": self._transcriber.unheard if self._core else 0,
            "recognisers": list(self._models.recognisers),
            "models": models,
        }

    @property
    def batch_sizes(self) -> Mapping[int, int]:
        """How many steps there have been with each number of rows."""
        return self._scheduler.batch_sizes

    def _model_health(self, state: ModelState) -> dict[str, Any]:
        runner = self._worker.runners[state]
        return {
            "revision": state.spec.revision,
            "dtype": str(state.spec.dtype).removeprefix("torch."),
            "precision": dict(state.spec.precision),
            "sample_rate": state.spec.sample_rate,
            "kernels": "triton" if runner.graphs else "torch",
            "graphs": runner.graphs,
            "convolution": runner.convolution,
            "fallback": runner.fallback,
            "rows": state.rows.size,
            "free_rows": len(state.rows.free),
            "slots": state.slots.size,
            "free_slots": len(state.slots.free),
        }

    async def _acquire(self, name: str | None) -> Lease:
        self._check_running()
        return await self._models.acquire(name)

    def _check_running(self) -> None:
        if not self._core:
            raise RuntimeError("The engine is not running: use `async with Engine() as engine`.")
        if self._core.failure:
            raise SynthesisError(f"The engine has failed. {self._core.failure}")

    async def _warm_up(self) -> None:
        """Record every graph, and show the scheduler what each model's work costs."""
        for name, loaded in (self._models.pinned | self._models.decodings).items():
            await self._models.capture_graphs(loaded)
            for _ in range(2):  # the first time has one-off costs in it
                loaded.state.costs = CostModel()
                if recogniser := self._models.recognisers.get(name):
                    await self._transcriber.probe(recogniser, loaded.state)
                else:
                    async for _ in await self.stream(replace(PROBE, model=name)):
                        pass
        self._warm = True


def _as_request(request: Request | str) -> Request:
    return Request(text=request) if isinstance(request, str) else request


def _phonemes(model: Model, request: Request) -> tuple[str, list[str]]:
    items = Parser(enabled=request.normalize).feed(request.text, last=True)
    text = " ".join(item.text for item in items if isinstance(item, Run))
    return model.phonemes(text or ".", request.language)  # which it refuses in its own words
