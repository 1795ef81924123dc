"""The start-up check of the fast path: kernels against their twins, graphs against eager steps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.graphs import Recorder
from stretto.engine.scheduling.plans import Admission
from stretto.kernels import backend
from stretto.kernels.cache import KVCache
from stretto.models.contract import Chunk, Graphs, Model, Prompt
from stretto.models.request import Request

PROBE = Request(text="The quick brown fox jumps over the lazy dog.", seed=0, max_new_tokens=64)
STEPS = 4
MOST_COLUMNS = 4096  # a recogniser's rows take gigabytes, which the budget has not set aside
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


class AgainstTwins(TorchDispatchMode):
    """Runs each of our ops twice, and compares the results and whatever was written."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "stretto":
            return op(*args, **(kwargs or {}))
        copies = tree_map_only(Tensor, Tensor.clone, args)
        result = op(*args)  # first, or it could read what the twin has written to a page
        expected = backend.twins[op.name()](*copies)
        tolerance = TOLERANCES[args[0].dtype]
        torch.testing.assert_close(
            (result, args),
            (expected, copies),
            atol=tolerance,
            rtol=tolerance,
            msg=lambda detail: f"{op.name()} differs from its twin. {detail}",
        )
        return result


def self_test(model: Model, prompt: Prompt, recorder: Recorder) -> None:
    """Raise unless a few steps of the real model agree, in a small cache of their own."""
    with AgainstTwins():
        eager = _decode(model, prompt, None)
        _vocode(model, eager[:, 0, :-1])
    if not torch.equal(_decode(model, prompt, recorder), eager):
        raise AssertionError("The replayed step differs from the eager one.")


def _vocode(model: Model, tokens: Tensor) -> None:
    """A vocoder may have kernels too. Unstreamed, it leaves nothing behind in the model."""
    prompt = next(model.prompts(replace(PROBE, stream=False)))
    chunk = Chunk(0, prompt, tokens.numpy(), 0, len(tokens), last=True, key=0, noise_scale=1)
    model.vocoder(1, Graphs()).decode([chunk])


def _decode(model: Model, prompt: Prompt, recorder: Recorder | None) -> Tensor:
    """Two requests, the second joining late, on a column that wraps."""
    spec, spans = model.spec, len(prompt.spans)
    spec = replace(spec, cache=replace(spec.cache, columns=min(spec.cache.columns, MOST_COLUMNS)))
    cache = KVCache(spec.cache, 2 * spans, spec.dtype, spec.device)
    batch = ActiveBatch(model, cache)
    if recorder:
        batch.use_graphs(recorder)
        batch.prefill_graphs.use(None)  # padding changes the rounding, and they check themselves
    cache.data.zero_()
    batch.column_on_host = spec.cache.columns - STEPS
    batch.column.fill_(batch.column_on_host)
    sampling = replace(spec.sampling, min_new_tokens=2 * STEPS)
    drawn = []
    for joined in (1, 2):
        rows = list(range(joined * spans))
        batch.prefill([Admission(prompt, tuple(rows[-spans:]), sampling, joined)], alone=False)
        drawn.append(torch.from_numpy(batch.step(rows, STEPS)))
    return torch.cat(drawn, dim=1)
