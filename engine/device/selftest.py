"""The start-up check of the fast path: kernels against their twins, graphs against eager runs."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.cuda_graph import Timer
from stretto.engine.device.executor import Recorder, buckets_used
from stretto.engine.device.vocoding import VocoderRunner
from stretto.engine.plans import Admission
from stretto.kernels import backend, packed_conv
from stretto.kernels.cache import KVCache
from stretto.models.contract import Audio, Chunk, Model, Prompt
from stretto.models.program import Ints, Program
from stretto.models.request import Request
from stretto.models.threads import wait_for_device

log = logging.getLogger(__name__)

PROBE = Request(
    text="The quick brown fox jumps over the lazy dog.", seed=0, max_new_tokens=64, sample_steps=1
)
STEPS = 4
MOST_COLUMNS = 4096  # a recogniser's rows take gigabytes, which the budget has not set aside
TOLERANCES = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
REPLAY_TOLERANCE = 2e-2  # a capture may choose other algorithms than an eager run
TIMED_CHUNKS, TIMED_TOKENS, TIMED_RUNS = 8, 32, 3
# The ops that go to their twins, for each way of convolving.
CONVOLUTIONS = {"triton": (), "cudnn": (packed_conv.NAME,)}


class AgainstTwins(TorchDispatchMode):
    """Runs each of our ops twice, and compares the results and whatever was written."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "stretto":
            return op(*args, **(kwargs or {}))
        self.seen.add(op.name())
        copies = tree_map_only(Tensor, Tensor.clone, args)
        result = op(*args)  # first, or it could read what the twin has written to a page
        expected = backend.twins[op.name()](*copies)
        tolerance = TOLERANCES[torch.float16 if backend.allows_tf32() else args[0].dtype]
        # Pools are left uninitialised, so arguments may hold NaN.
        for found, wanted, equal_nan in ((result, expected, False), (args, copies, True)):
            torch.testing.assert_close(
                found,
                wanted,
                atol=tolerance,
                rtol=tolerance,
                equal_nan=equal_nan,
                msg=lambda detail: f"{op.name()} differs from its twin. {detail}",
            )
        return result


def self_test(
    model: Model, new_recorder: Callable[[], Recorder], timer: Callable[[], Timer] = Timer
) -> str | None:
    """Raise unless the real model's fast path is right, in a small cache and slots of its own.

    Returns the faster of the `CONVOLUTIONS` that pass, or None if the vocoder has none.
    """
    prompt = next(model.prompts(replace(PROBE, stream=False)))
    with AgainstTwins():
        eager = _decode(model, prompt, None)
    if not np.array_equal(_decode(model, prompt, new_recorder()), eager):
        raise AssertionError("The replayed step differs from the eager one.")

    tokens, seconds, failure = eager[:, 0, :-1], {}, None
    for name, twinned in CONVOLUTIONS.items():
        try:
            with backend.twinning(twinned):
                with AgainstTwins() as checked:
                    _vocode(VocoderRunner(model, 1), _chunks(prompt, tokens, 1))
                seconds[name] = _replay_vocoder(model, prompt, tokens, new_recorder(), timer)
        except Exception as error:
            log.warning("The vocoder fails with %s's convolution.", name, exc_info=True)
            failure = failure or error
            continue
        if packed_conv.NAME not in checked.seen:
            return None
    if failure and not seconds:
        raise failure
    log.info(
        "The vocoder's probe takes %s.",
        ", ".join(f"{1e3 * s:.1f} ms on {n}" for n, s in seconds.items()),
    )
    return min(seconds, key=seconds.__getitem__)


def _decode(model: Model, prompt: Prompt, recorder: Recorder | None) -> Ints:
    """Two requests, the second joining late, on a column that wraps."""
    spec, spans = model.spec, len(prompt.spans)
    shape = replace(spec.cache, columns=min(spec.cache.columns, MOST_COLUMNS))
    batch = ActiveBatch(model, cache := KVCache(shape, 2 * spans, spec.dtype, spec.device))
    if recorder:  # at these very sizes, since padding changes the rounding
        exact = {
            batch.prefill_stage: [sum(span.length for span in prompt.spans)],
            batch.step_stage: [spans, 2 * spans],
        }
        batch.capture_graphs(recorder, {s: s.buckets for s in batch.decoder.stages} | exact)
    cache.data.zero_()
    batch.column_on_host = shape.columns - STEPS
    sampling = replace(spec.sampling, min_new_tokens=2 * STEPS)
    drawn = []
    for joined in (1, 2):
        rows = list(range(joined * spans))
        batch.prefill([Admission(prompt, tuple(rows[-spans:]), sampling, joined)], alone=False)
        drawn.append(batch.step(rows, STEPS))
    return np.concatenate(drawn, axis=1)


def _replay_vocoder(
    model: Model, prompt: Prompt, tokens: Ints, recorder: Recorder, timer: Callable[[], Timer]
) -> float:
    """Check a batch's graphs against an eager run in the same buckets, and return their time."""
    tokens = np.resize(tokens, (TIMED_TOKENS, tokens.shape[1]))
    chunks = _chunks(prompt, tokens, TIMED_CHUNKS)

    def runner(recorder: Recorder) -> VocoderRunner:
        vocoder = VocoderRunner(model, len(chunks))
        vocoder.capture_graphs(recorder, buckets_used(vocoder.plan(chunks)[0].calls))
        return vocoder

    def seconds(program: Program) -> float:
        timing = timer()
        graphed.executor.run(program)
        timing.stop()
        return timing.wait()

    graphed = runner(recorder)
    found, expected = _vocode(graphed, chunks), _vocode(runner(lambda function: function), chunks)
    if not np.allclose(found, expected, atol=REPLAY_TOLERANCE, equal_nan=True):
        raise AssertionError("The replayed vocoder differs from the eager one.")
    # The convolutions are in the stages that make samples. A flow's time would drown theirs.
    program = graphed.plan(chunks)[0]
    timed = Program([call for call in program.calls if call.stage.outputs], [], program.output_rows)
    return min(seconds(timed) for _ in range(TIMED_RUNS))


def _chunks(prompt: Prompt, tokens: Ints, count: int) -> list[Chunk]:
    """Whole segments, which leave nothing behind in the model."""
    return [Chunk(slot, prompt, tokens, 0, len(tokens), True, slot, 1) for slot in range(count)]


def _vocode(vocoder: VocoderRunner, chunks: list[Chunk]) -> Audio:
    vocoded = vocoder.launch(chunks)
    wait_for_device(vocoder.executor.device)
    return np.concatenate([samples for samples, _ in vocoded.read()])
