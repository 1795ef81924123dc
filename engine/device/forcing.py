"""Teacher forcing, for any decoder: the same tokens in, so that the logits can be compared.

In 16 bits a rounding error can flip a draw, after which two correct runs have nothing in common.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.executor import Executor
from stretto.engine.plans import Admission
from stretto.kernels import backend
from stretto.kernels.cache import KVCache
from stretto.models.contract import Draw, Model, Prompt, Spans
from stretto.models.program import Program

STEPS = 16
# As a share of the logits' standard deviation.
LOGIT_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.4}


class Forced(TorchDispatchMode):
    """Keeps the logits that reach the sampler, and answers with a fixed run of tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.logits: list[Tensor] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is not torch.ops.stretto.sample.default:
            return op(*args, **(kwargs or {}))
        logits = args[0]
        self.logits.append(logits[:1].float().nan_to_num(torch.nan, neginf=0).cpu())
        token = 5 * len(self.logits) % (logits.shape[1] - 2)
        tokens = torch.full((len(logits),), token, device=logits.device)
        return tokens, tokens.clone()


@torch.inference_mode()
def served_logits(model: Model, prompts: Sequence[Prompt]) -> Tensor:
    """The first prompt's logits as the engine computes them, with the others in its batch."""
    spec, numbers = model.spec, count()
    admissions = [
        Admission(prompt, tuple(next(numbers) for _ in prompt.spans), spec.sampling, 0)
        for prompt in prompts
    ]
    rows = [row for admission in admissions for row in admission.rows]
    batch = ActiveBatch(model, KVCache(spec.cache, len(rows), spec.dtype, spec.device))
    batch.prefill(admissions, alone=len(prompts) == 1)  # with others, the prompt wraps
    with Forced() as forced:
        batch.step(rows, STEPS)
    return torch.cat(forced.logits)


@torch.inference_mode()
def plain_logits(model: Model, prompt: Prompt) -> Tensor:
    """The same with no cache pool and no kernel: keys and values grow by concatenation."""
    spec, spans = model.spec, prompt.spans
    past: dict[tuple[int, int], Tensor] = {}

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        results = []
        sizes = [1 if (layer, row) in past else span.length for row, span in enumerate(spans)]
        pieces = zip(q.split(sizes), torch.stack([k, v]).split(sizes, dim=1), strict=True)
        for row, (queries, new) in enumerate(pieces):
            known = past[layer, row] = torch.cat([past.get((layer, row), new[:, :0]), new], dim=1)
            places = torch.arange(known.shape[1], device=q.device)
            visible = (places <= places[-len(queries) :, None]) | (places < spans[row].prefix)
            queries, keys, values = (x.transpose(0, 1).float() for x in (queries, *known))
            heard = F.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
            results.append(heard.transpose(0, 1))
        return torch.cat(results).to(q.dtype)

    rows, decoder = torch.arange(len(spans), device=spec.device), model.decoder(len(spans) + 1)
    with backend.using("torch"), Forced() as forced:
        positions = torch.cat([torch.arange(span.length) for span in spans]).to(spec.device)
        lengths = torch.tensor([span.length for span in spans], device=spec.device)
        program = Program()
        inputs = [torch.from_numpy(a).to(spec.device) for a in decoder.inputs([prompt], program)]
        Executor(0, spec.dtype, spec.device).run(program)
        x = decoder.embed(Spans(rows, rows.repeat_interleave(lengths), positions), *inputs)
        states = decoder.layers(x, positions, attend)
        decoder.hidden[rows] = states[lengths.cumsum(0) - 1]
        ones = torch.ones_like(rows)
        settings = ones.float(), ones, ones.float(), ones.float(), ones  # which `Forced` ignores
        for step in range(STEPS):
            counts = torch.full_like(rows, step)
            may_stop = counts >= spec.sampling.min_new_tokens
            decoder.step(rows, Draw(*settings, counts, may_stop, lengths + step), attend)
    return torch.cat(forced.logits)
