"""The device's side: it owns every tensor, and runs the plans it is given one at a time."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch

from stretto.engine.batch import ActiveBatch
from stretto.engine.errors import SynthesisError
from stretto.engine.graphs import CudaRecorder, Recorder
from stretto.engine.plans import Admission, Outcome, Plan, Prefill, Step, Vocode
from stretto.engine.selftest import self_test
from stretto.kernels import backend
from stretto.kernels.cache import KVCache
from stretto.models.contract import Model, Prompt

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Worker:
    @torch.inference_mode()
    def __init__(self, models: Mapping[str, Model], rows: int) -> None:
        self.models = models
        spec = next(iter(models.values())).spec
        self.device = spec.device
        shapes = {model.spec.cache for model in models.values()}
        self.caches = {shape: KVCache(shape, rows, spec.dtype, spec.device) for shape in shapes}
        self.vocoders = {name: model.vocoder(rows) for name, model in models.items()}
        self.batches = self._new_batches()
        self.fast = False  # Triton kernels and graphs are in use
        self.fallback_reason: str | None = None

    def _new_batches(self) -> dict[str, ActiveBatch]:
        return {name: ActiveBatch(m, self.caches[m.spec.cache]) for name, m in self.models.items()}

    @torch.inference_mode()
    def speed_up(
        self, probes: Mapping[str, Prompt], recorder: Callable[[], Recorder] = CudaRecorder
    ) -> None:
        """Switch to kernels and graphs if they pass the self-test, and to plain torch if not."""
        try:
            for name, model in self.models.items():
                self_test(model, probes[name], recorder())
                self.batches[name].record_graphs(recorder())
        except Exception as error:  # a missing compiler, an unsupported card, a wrong result
            log.exception("THE GPU SELF-TEST FAILED. Falling back to torch, which is far slower.")
            backend.use("torch")
            self.batches = self._new_batches()
            self.fallback_reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            self.fast = True

    @torch.inference_mode()
    def run(self, plan: Plan) -> Outcome:
        outcome, began = Outcome(), time.perf_counter()
        if isinstance(plan, Prefill):
            self._prefill(plan, outcome)
        elif isinstance(plan, Step):
            self._step(plan, outcome)
        elif isinstance(plan, Vocode):
            self._vocode(plan, outcome)
        outcome.seconds = time.perf_counter() - began
        return outcome

    def _prefill(self, plan: Prefill, outcome: Outcome) -> None:
        alone = plan.alone

        def prefill(admissions: Sequence[Admission]) -> list[None]:
            nonlocal alone
            self.batches[plan.lane.name].prefill(admissions, alone=alone)
            alone = False
            if self.device.type == "cuda":  # or its time and its faults would be the next plan's
                torch.cuda.current_stream(self.device).synchronize()
            return [None] * len(admissions)

        _isolating(prefill, plan.admissions, outcome)

    def _step(self, plan: Step, outcome: Outcome) -> None:
        try:
            outcome.drawn = self.batches[plan.lane.name].step(plan.rows).numpy()
        except Exception as error:  # no row can be trusted after half a step
            outcome.failures = dict.fromkeys(range(len(plan.segments)), _failure(error))

    def _vocode(self, plan: Vocode, outcome: Outcome) -> None:
        decode = self.vocoders[plan.lane.name].decode
        for index, audio in _isolating(decode, plan.chunks, outcome).items():
            if np.isfinite(audio).all():
                outcome.audio[index] = audio
            else:
                outcome.failures[index] = SynthesisError(
                    "The model's audio is not finite. In 16 bits, try --dtype float32."
                )


def _isolating(
    run: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], outcome: Outcome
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
            outcome.failures[index] = _failure(error)
    return results


def _failure(error: Exception) -> SynthesisError:
    log.error("The model failed.", exc_info=error)
    return SynthesisError(f"The model failed with {type(error).__name__}; see the log.")
