"""Attention over the left-padded cache: one op for a decoding step and one for prompts.

Both take queries as `[token, head, dim]`, and keys and values with as many heads or a divisor of
that. The three may be views of one packed projection, with the last dimension contiguous.
`cache_layer` is one of `KVCache.layers`. Index tensors are int64, on the same device.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from stretto.kernels import backend, native


def decode_attention(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, rows: Tensor, column: Tensor
) -> Tensor:
    """Write `k` and `v` at `column` of each row, and attend over `[start, column]`, wrapping.

    An entry of `rows`, `[batch, 3]`, is a ring's origin and width, and the start within it.
    `column`, `[1]`, is shared, and each row wraps it at its own width. Rings do not overlap, except
    for those of filler entries, which all name the scratch ring.
    """
    return _decode_op(q, k, v, cache_layer, rows, column)


def prefill_attention(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, spans: Tensor, longest: int
) -> Tensor:
    """Attend within each of several packed sequences, and write each to its row of the cache.

    A row of `spans` is (offset, length, prefix, origin, width, start, past). The first `prefix`
    positions see each other and nothing later; the rest see the prefix and are causal. All see the
    `past` positions that the ring already has from its start, and are written after those.
    No span is longer than `longest`. A span may be empty, and a token in none gets any result.
    """
    return _prefill_op(q, k, v, cache_layer, spans, longest)


def _decode_twin(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, rows: Tensor, column: Tensor
) -> Tensor:
    _, kv_heads, _, dim = cache_layer.shape
    cells = rows[:, 0] + column % rows[:, 1]
    cache_layer.index_copy_(2, cells, torch.stack((k, v)).transpose(1, 2))

    plane_stride, head_stride, cell_stride, _ = cache_layer.stride()
    shared_column, first = int(column), cache_layer.storage_offset()
    narrow = cache_layer.dtype != torch.float32  # 16 bits are too few for scores

    def window(begin: int, length: int) -> tuple[Tensor, Tensor]:
        """Views of the keys, transposed, and the values in so many cells.

        Slicing would cost a call for each axis, which on a small model exceeds the arithmetic.
        """
        offset = first + begin * cell_stride
        keys = cache_layer.as_strided(
            (kv_heads, dim, length), (head_stride, 1, cell_stride), offset
        )
        values = cache_layer.as_strided(
            (kv_heads, length, dim), (head_stride, cell_stride, 1), offset + plane_stride
        )
        return (keys.float(), values.float()) if narrow else (keys, values)

    # Heads that share keys pose as one head's several queries, so the keys are read once.
    queries = (q.float() * dim**-0.5).view(q.shape[0], kv_heads, -1, dim).unbind()
    results = []
    for entry, (origin, width, start) in enumerate(rows.tolist()):
        query, last = queries[entry], shared_column % width
        if start < last:
            keys, values = window(origin + start, last + 1 - start)
            results.append(query.bmm(keys).softmax(-1).bmm(values))
        elif start > last:  # Wrapped: join the two pieces' scores, not the pieces.
            old_keys, old_values = window(origin + start, width - start)
            keys, values = window(origin, last + 1)
            weights = torch.cat((query.bmm(old_keys), query.bmm(keys)), dim=-1).softmax(-1)
            old, new = weights.split_with_sizes((width - start, last + 1), dim=-1)
            results.append(old.bmm(old_values).baddbmm_(new, values))
        else:  # Fillers overwrite each other in the scratch ring, so it is not read back.
            results.append(v[entry, :, None].float().repeat(1, query.shape[1], 1))
    attended = (torch.cat(results) if len(results) > 1 else results[0]).reshape(q.shape)
    return attended.type_as(q) if narrow else attended


def _decode_compiled(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, rows: Tensor, column: Tensor
) -> Tensor:
    batch, heads, dim = q.shape
    packed = q.stride()[1:] == k.stride()[1:] == v.stride()[1:] == (dim, 1)
    if (
        not packed
        or dim % native.PANEL
        or cache_layer.dtype != q.dtype
        or not cache_layer.is_contiguous()
    ):
        return _decode_twin(q, k, v, cache_layer, rows, column)
    out = q.new_empty(batch, heads, dim)
    native.call(
        "decode_attention", batch, heads, *cache_layer.shape[1:],
        q, q.stride(0), k, k.stride(0), v, v.stride(0),
        cache_layer, rows.contiguous(), column, out,
    )  # fmt: skip
    return out


def _prefill_twin(
    q: Tensor, k: Tensor, v: Tensor, cache_layer: Tensor, spans: Tensor, longest: int
) -> Tensor:
    out = q.new_empty(q.shape)
    for offset, length, prefix, origin, width, start, past in spans.tolist():
        if not length:
            continue
        span = slice(offset, offset + length)
        queries, keys, values = (x[None, span].transpose(1, 2) for x in (q, k, v))
        positions = torch.arange(-past, length, device=q.device)
        cells, visible = origin + (start + past + positions) % width, None
        cache_layer.index_copy_(2, cells[past:], torch.cat((keys, values)))
        if past:
            keys, values = cache_layer.index_select(2, cells).split(1)
        if past or prefix > 1:
            visible = positions <= positions[past:].clamp(min=prefix - 1)[:, None]
        attended = scaled_dot_product_attention(
            queries, keys, values, visible, is_causal=visible is None, enable_gqa=True
        )
        out[span] = attended[0].transpose(0, 1)
    return out


def _like_queries(q: Tensor, *_: object) -> Tensor:
    return q.new_empty(q.shape)


_decode_op = backend.define(
    "decode_attention(Tensor q, Tensor k, Tensor v, Tensor(a!) cache_layer,"
    " Tensor rows, Tensor column) -> Tensor",
    twin=_decode_twin,
    compiled=_decode_compiled,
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
