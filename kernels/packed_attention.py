"""Attention without a causal mask, within each of several sequences that lie end to end."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from stretto.kernels import backend


def packed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Tensor,
    relative_keys: Tensor | None = None,
    relative_values: Tensor | None = None,
) -> Tensor:
    """Each sequence's queries attend over all of its keys, and no other key is read.

    `q`, `k` and `v` are `[position, head, dim]`, and may be views of packed projections. A row of
    `spans` is (queries, first key, keys). The queries lie in that order with no gaps, and the keys
    anywhere, such as in a pool. Queries after the last sequence, or with no keys, get zeros.

    The relative keys and values are VITS's, `[2 * reach + 1, dim]` for all heads. Query i sees key
    and value j with row `j - i + reach` of those added, if there is such a row.
    """
    return _op(q, k, v, spans, relative_keys, relative_values)


def _twin(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Tensor,
    relative_keys: Tensor | None,
    relative_values: Tensor | None,
) -> Tensor:
    wide = torch.promote_types(q.dtype, torch.float32)
    out, own = q.new_zeros(q.shape), slice(0)
    for size, first, count in spans.tolist():
        own = slice(own.stop, own.stop + size)
        if not size or not count:
            continue
        queries = q[own].to(wide).transpose(0, 1) * q.shape[2] ** -0.5
        keys, values = (x[first : first + count].to(wide).transpose(0, 1) for x in (k, v))
        scores = queries @ keys.mT
        if relative_keys is None or relative_values is None:
            attended = scores.softmax(2) @ values
        else:
            reach = len(relative_keys) // 2
            near = torch.arange(-reach, size + reach, device=q.device).unfold(0, 2 * reach + 1, 1)
            absent = (near < 0) | (near >= count)
            near = near.clamp(0, count - 1).expand(len(scores), -1, -1)
            bias = (queries @ relative_keys.to(wide).T).masked_fill_(absent, 0)
            weights = scores.scatter_add_(2, near, bias).softmax(2)
            band = weights.gather(2, near).masked_fill_(absent, 0)
            attended = (weights @ values).add_(band @ relative_values.to(wide))
        out[own] = attended.transpose(0, 1)
    return out


def _fused(q: Tensor, k: Tensor, v: Tensor, spans: Tensor, *relative: Tensor | None) -> Tensor:
    """For a CPU. Torch's own attention never stores the scores, which halves a long one's time."""
    if relative[0] is not None:
        return _twin(q, k, v, spans, *relative)
    out, own = q.new_zeros(q.shape), slice(0)
    for size, first, count in spans.tolist():
        own, keys = slice(own.stop, own.stop + size), slice(first, first + count)
        if size and count:
            queries, *pair = (x.transpose(0, 1)[None] for x in (q[own], k[keys], v[keys]))
            out[own] = F.scaled_dot_product_attention(queries, pair[0], pair[1])[0].transpose(0, 1)
    return out


_op = backend.define(
    "packed_attention(Tensor q, Tensor k, Tensor v, Tensor spans, Tensor? relative_keys,"
    " Tensor? relative_values) -> Tensor",
    twin=_twin,
    fake=lambda q, *_: q.new_empty(q.shape),
    compiled=_fused,
    triton_module="packed_attention_triton",
)
