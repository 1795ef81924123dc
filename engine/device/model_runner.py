"""The device's side: it owns every tensor, and runs the plans that it is given."""

from __future__ import annotations

import gc
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import torch

from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.cuda_graph import CudaRecorder, CudaTimer, Timer
from stretto.engine.device.executor import Recorder
from stretto.engine.device.host import configure_cuda
from stretto.engine.device.selftest import CONVOLUTIONS, self_test
from stretto.engine.device.vocoding import Vocoded, VocoderRunner
from stretto.engine.errors import SynthesisError
from stretto.engine.plans import Admission, Outcome, Plan, Prefill, Step, Vocode
from stretto.engine.sequence import ModelState
from stretto.kernels import backend
from stretto.kernels.cache import CacheShape, KVCache
from stretto.kernels.toolchain import check_toolchain
from stretto.models.contract import Model
from stretto.models.cores import fit_threads
from stretto.models.threads import wait_for_device

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")


class ModelRunner:
    """One model on the device."""

    def __init__(self, model: Model, cache: KVCache, slots: int) -> None:
        self.model = model
        self.batch, self.vocoder = ActiveBatch(model, cache), VocoderRunner(model, slots)
        self.twinned: Collection[str] = ()  # the ops whose kernels it does not use
        self.convolution: str | None = None
        self.fallback: str | None = None  # why it has no graphs on a device that could have them
        self.graph_bytes = 0

    @property
    def graphs(self) -> int:
        return self.batch.executor.graphs + self.vocoder.executor.graphs


class Worker:
    """`run` belongs to the device's threads. Models come and go from another, so it never waits."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.asynchronous = cuda = device.type == "cuda"  # `run` only queues the work
        self.cut_steps_short = False  # set from any thread, to end an eager run of steps
        self.caches: dict[CacheShape, KVCache] = {}
        self.runners: dict[ModelState, ModelRunner] = {}
        self.new_recorder: Callable[[], Recorder] | None = CudaRecorder if cuda else None
        self.timer: Callable[[], Timer] = CudaTimer if cuda else Timer
        self._tested: dict[tuple[CacheShape, int], str | None] = {}  # fine-tunes are tested once
        if cuda:
            configure_cuda()

    @torch.inference_mode()
    def add(self, state: ModelState, model: Model) -> None:
        spec = model.spec
        if spec.cache not in self.caches:
            rows, cells = state.rows.size, state.cells.size if state.cells else None
            self.caches[spec.cache] = KVCache(spec.cache, rows, spec.dtype, spec.device, cells)
        self.runners[state] = ModelRunner(model, self.caches[spec.cache], state.slots.size)
        wait_for_device(self.device)

    def keep_only(self, states: Collection[ModelState]) -> None:
        """Drop the other models, and any cache that only they used."""
        self.runners = {state: self.runners[state] for state in states}
        shapes = {runner.model.spec.cache for runner in self.runners.values()}
        self.caches = {shape: cache for shape, cache in self.caches.items() if shape in shapes}
        gc.collect()  # A runner's stages refer back to it.

    @torch.inference_mode()
    def capture_graphs(self, state: ModelState) -> None:
        """Record all of a model's graphs if it passes the self-test, and fall back if not."""
        if (new_recorder := self.new_recorder) is None:
            return
        runner = self.runners[state]
        spec, eager = runner.model.spec, (runner.batch.executor, runner.vocoder.executor)
        try:
            if self.device.type == "cuda":
                check_toolchain(torch.cuda.get_device_capability(self.device))
            if (kind := (spec.cache, spec.slot_bytes)) not in self._tested:
                self._tested[kind] = self_test(runner.model, new_recorder, self.timer)
            runner.convolution = self._tested[kind]
            runner.twinned = CONVOLUTIONS[runner.convolution or "triton"]
            recorders = new_recorder(), new_recorder()  # their graphs are replayed side by side
            with backend.twinning(runner.twinned):
                runner.batch.capture_graphs(recorders[0])
                runner.vocoder.capture_graphs(recorders[1])
            runner.graph_bytes = sum(getattr(each, "pool_bytes", 0) for each in recorders)
        except Exception as error:  # a missing compiler, an unsupported card, a wrong result
            log.exception("THE GPU SELF-TEST FAILED. Falling back to torch, which is far slower.")
            runner.batch.executor, runner.vocoder.executor = eager
            runner.twinned, runner.convolution = backend.twins.keys(), None
            runner.fallback = f"{type(error).__name__}: {error}".partition("\n")[0]

    @torch.inference_mode()
    def run(self, plan: Plan) -> Callable[[], Outcome]:
        """Queue a plan. The result waits for it. Both raise only if the device is broken."""
        if self.device.type == "cpu":
            fit_threads()
        outcome, timer = Outcome(), self.timer()
        vocoded: list[tuple[range, Vocoded]] = []
        if (runner := self.runners.get(plan.model)) is None:  # all cancelled, and then unloaded
            outcome.failures[0] = SynthesisError("The model was unloaded.")
            return lambda: outcome
        with backend.twinning(runner.twinned):
            if isinstance(plan, Step):
                self._step(runner.batch, plan, outcome)
            elif isinstance(plan, Prefill):
                self._prefill(runner.batch, plan, outcome)
            elif isinstance(plan, Vocode):
                vocoded += self._isolating(runner.vocoder.launch, plan.chunks, outcome)
        timer.stop()

        def wait(_held: ModelRunner = runner) -> Outcome:  # its graphs must outlive their replays
            outcome.seconds = timer.wait()
            for indices, batch in vocoded:
                outcome.audio.update(zip(indices, batch.read(), strict=True))
                outcome.evidence |= {indices[i]: each for i, each in batch.evidence().items()}
            return outcome

        return wait

    def _step(self, batch: ActiveBatch, plan: Step, outcome: Outcome) -> None:
        try:
            if plan.widened:
                batch.widen(plan.widened)
            outcome.tokens = batch.launch(plan.rows, plan.steps, lambda: self.cut_steps_short)
        except Exception as error:
            outcome.failures[0] = self._failure(error)

    def _prefill(self, batch: ActiveBatch, plan: Prefill, outcome: Outcome) -> None:
        alone = plan.alone

        def prefill(admissions: Sequence[Admission]) -> None:
            nonlocal alone
            batch.prefill(admissions, alone=alone)
            alone = False

        list(self._isolating(prefill, plan.admissions, outcome))

    def _isolating(
        self, run: Callable[[Sequence[Item]], Result], items: Sequence[Item], outcome: Outcome
    ) -> Iterator[tuple[range, Result]]:
        """Run a batch. If it fails, run each item alone, so that only the guilty ones fail."""
        if len(items) > 1:
            try:
                yield range(len(items)), run(items)
                return
            except Exception as error:
                log.warning("A batch of %d failed (%r); trying each alone.", len(items), error)
        for index, item in enumerate(items):
            try:
                yield range(index, index + 1), run([item])
            except Exception as error:
                outcome.failures[index] = self._failure(error)

    def _failure(self, error: Exception) -> SynthesisError:
        log.error("The model failed.", exc_info=error)
        wait_for_device(self.device)  # a fault that has broken CUDA raises again here
        return SynthesisError.caused_by(error)
