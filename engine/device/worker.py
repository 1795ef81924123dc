"""The device's side: it owns every tensor, and runs the plans that it is given."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch

from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.graphs import CudaRecorder, Recorder, ShapeGraphs
from stretto.engine.device.host import hand_over, wait_for_device
from stretto.engine.device.selftest import PROBE, self_test
from stretto.engine.errors import SynthesisError
from stretto.engine.scheduling.jobs import Lane
from stretto.engine.scheduling.plans import Admission, Outcome, Plan, Prefill, Step
from stretto.kernels import backend
from stretto.kernels.cache import CacheShape, KVCache
from stretto.models.contract import Model, Vocoder

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(NamedTuple):
    model: Model
    batch: ActiveBatch
    vocoder: Vocoder
    vocoder_graphs: ShapeGraphs

    def drop_graphs(self) -> None:
        self.batch.use_graphs(None)
        self.vocoder_graphs.use(None)


class Worker:
    """`run` belongs to the device's threads. Models come and go from others, so it never waits."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.overlaps = cuda = device.type == "cuda"  # the vocoder can run beside the decoder
        self.interrupted = False  # set from any thread, to end a run of steps
        self.caches: dict[CacheShape, KVCache] = {}
        self.runners: dict[Lane, Runner] = {}
        self.recorder: Callable[[], Recorder] | None = CudaRecorder if cuda else None
        self.fallback_reason: str | None = None
        self._tested: set[tuple[CacheShape, int]] = set()  # fine-tunes of one model are tested once
        if cuda:
            torch.backends.cudnn.allow_tf32 = False  # float32 is chosen to get float32's results

    @torch.inference_mode()
    def add(self, lane: Lane, model: Model) -> None:
        spec, graphs = model.spec, ShapeGraphs()
        if spec.cache not in self.caches:
            self.caches[spec.cache] = KVCache(spec.cache, lane.rows.size, spec.dtype, spec.device)
        batch = ActiveBatch(model, self.caches[spec.cache])
        self.runners[lane] = Runner(model, batch, model.vocoder(lane.slots.size, graphs), graphs)
        hand_over(self.device)

    def remove(self, lane: Lane) -> None:
        self.runners.pop(lane).drop_graphs()  # they refer back to it, and would keep it alive

    @torch.inference_mode()
    def speed_up(self, lane: Lane) -> None:
        """Record a model's graphs if it passes the self-test, and fall back to torch if not."""
        if (recorder := self.recorder) is None:
            return
        model, batch, _, vocoder_graphs = self.runners[lane]
        prompt = next(model.prompts(PROBE))
        try:
            with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
                if (kind := (model.spec.cache, model.spec.slot_bytes)) not in self._tested:
                    self_test(model, prompt, recorder())
                    self._tested.add(kind)
                batch.use_graphs(recorder())
                vocoder_graphs.use(recorder())
        except Exception as error:  # a missing compiler, an unsupported card, a wrong result
            log.exception("THE GPU SELF-TEST FAILED. Falling back to torch, which is far slower.")
            backend.use("torch")
            self.recorder = None
            for runner in list(self.runners.values()):
                runner.drop_graphs()
            self.fallback_reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        wait_for_device(self.device)

    @torch.inference_mode()
    def run(self, plan: Plan) -> Outcome:
        """Raises only if the device is of no further use."""
        outcome, began = Outcome(), time.perf_counter()
        if (runner := self.runners.get(plan.lane)) is None:  # all cancelled, and then unloaded
            outcome.failures[0] = SynthesisError("The model was unloaded.")
        elif isinstance(plan, Step):
            try:
                outcome.drawn = runner.batch.step(plan.rows, plan.steps, lambda: self.interrupted)
            except Exception as error:
                outcome.failures[0] = self._failure(error)
        elif isinstance(plan, Prefill):
            self._prefill(runner.batch, plan, outcome)
        else:
            outcome.audio = self._isolating(runner.vocoder.decode, plan.chunks, outcome)
        outcome.seconds = time.perf_counter() - began
        return outcome

    def _prefill(self, batch: ActiveBatch, plan: Prefill, outcome: Outcome) -> None:
        alone = plan.alone

        def prefill(admissions: Sequence[Admission]) -> list[None]:
            nonlocal alone
            batch.prefill(admissions, alone=alone)
            alone = False
            wait_for_device(self.device)  # or its time and its faults would be the next plan's
            return [None] * len(admissions)

        self._isolating(prefill, plan.admissions, outcome)

    def _isolating(
        self, run: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], outcome: Outcome
    ) -> dict[int, Result]:
        """Run a batch. If it fails, run each item alone, so that only the guilty ones fail."""
        if len(items) > 1:
            try:
                return dict(enumerate(run(items)))
            except Exception as error:
                log.warning("A batch of %d failed (%r); trying each alone.", len(items), error)
        results = {}
        for index, item in enumerate(items):
            try:
                [results[index]] = run([item])
            except Exception as error:
                outcome.failures[index] = self._failure(error)
        return results

    def _failure(self, error: Exception) -> SynthesisError:
        log.error("The model failed.", exc_info=error)
        wait_for_device(self.device)  # a fault that has broken CUDA raises again here
        return SynthesisError.caused_by(error)
