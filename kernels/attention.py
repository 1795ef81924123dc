"""Attention over the left-padded cache: one op for a decoding step and one for prompts.

Both take queries as `[token, head, dim]`, and keys and values with as many heads or a divisor of
that. The three may be views of one packed projection, with the last dimension contiguous.
`cache_layer` is one of `KVCache.layers`. Index tensors are int64, on the same device.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from stretto.kernels import backend


def decode_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cache_layer: Tensor,
    rows: Tensor,
    starts: Tensor,
    column: Tensor,
) -> Tensor:
    """Write `k` and `v` at `column` of each row, and attend over `[start, column]`, wrapping.

    `rows` and `starts` are `[batch]`, and `column` is `[1]`. A row appears at most once, except
    for filler entries, which all name the scratch row and start at `column`.
    """
    return _decode_op(q, k, v, cache_layer, rows, starts, column)


def prefill_attention(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, spans: Tensor, longest: int
) -> Tensor:
    """Attend within each of several packed sequences, and write each to its row of the cache.

    A row of `spans` is (offset, length, prefix, cache row, start column). The first `prefix`
    positions see each other and nothing later; the rest see the prefix and are causal.
    `longest` is at least the largest length.
    """
    return _prefill_op(q, k, v, cache_layer, spans, longest)


def _decode_twin(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cache_layer: Tensor,
    rows: Tensor,
    starts: Tensor,
    column: Tensor,
) -> Tensor:
    _, _, kv_heads, columns, dim = cache_layer.shape
    last = int(column)
    cache_layer.select(3, last).index_copy_(1, rows, torch.stack((k, v)))

    # Slicing costs a call for each axis, which on a small model is more than the arithmetic.
    plane_stride, row_stride, _, column_stride, _ = strides = cache_layer.stride()
    origin = cache_layer.storage_offset()

    def window(row: int, begin: int, end: int) -> tuple[Tensor, Tensor]:
        """Views of the keys and the values in `cache_layer[:, row : row + 1, :, begin:end]`."""
        size = (1, kv_heads, end - begin, dim)
        offset = origin + row * row_stride + begin * column_stride
        return (
            cache_layer.as_strided(size, strides[1:], offset),
            cache_layer.as_strided(size, strides[1:], offset + plane_stride),
        )

    # Heads that share keys pose as one head's several queries, so the keys are read once.
    queries = q.view(len(q), 1, kv_heads, -1, dim).unbind()
    results = []
    for entry, (query, row, start) in enumerate(
        zip(queries, rows.tolist(), starts.tolist(), strict=True)
    ):
        if start < last:
            results.append(scaled_dot_product_attention(query, *window(row, start, last + 1)))
        elif start > last:
            older, newer = window(row, start, columns), window(row, 0, last + 1)
            results.append(_attend_wrapped(query, *older, *newer))
        else:  # Fillers overwrite each other in the scratch row, so it is not read back.
            results.append(v[entry, None, :, None].expand_as(query))
    return torch.cat(results).reshape(q.shape)


def _attend_wrapped(
    query: Tensor, old_keys: Tensor, old_values: Tensor, new_keys: Tensor, new_values: Tensor
) -> Tensor:
    """Attend over a sequence in two pieces, joining their scores rather than the pieces."""
    scaled = query.float() * query.shape[-1] ** -0.5
    scores = torch.cat((scaled @ old_keys.float().mT, scaled @ new_keys.float().mT), dim=-1)
    old, new = scores.softmax(-1).tensor_split((old_keys.shape[2],), dim=-1)
    return (old @ old_values.float() + new @ new_values.float()).to(query.dtype)


def _prefill_twin(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, spans: Tensor, longest: int
) -> Tensor:
    columns = cache_layer.shape[3]
    out = q.new_empty(q.shape)
    for offset, length, prefix, row, start in spans.tolist():
        span = slice(offset, offset + length)
        queries, keys, values = (x[None, span].transpose(1, 2) for x in (q, k, v))
        positions = torch.arange(length, device=q.device)
        cache_layer[:, row].index_copy_(2, (start + positions) % columns, torch.cat((keys, values)))
        visible = positions <= positions.clamp(min=prefix - 1)[:, None] if prefix > 1 else None
        attended = scaled_dot_product_attention(
            queries, keys, values, visible, is_causal=visible is None, enable_gqa=True
        )
        out[span] = attended[0].transpose(0, 1)
    return out


def _like_queries(q: Tensor, *_: object) -> Tensor:
    return q.new_empty(q.shape)


_decode_op = backend.define(
    "decode_attention(Tensor q, Tensor k, Tensor v, Tensor(a!) cache_layer,"
    " Tensor rows, Tensor starts, Tensor column) -> Tensor",
    twin=_decode_twin,
    fake=_like_queries,
    triton_module="attention_triton",
)
_prefill_op = backend.define(
    "prefill_attention(Tensor q, Tensor k, Tensor v, Tensor(a!) cache_layer,"
    " Tensor spans, SymInt longest) -> Tensor",
    twin=_prefill_twin,
    fake=_like_queries,
    triton_module="attention_triton",
)
