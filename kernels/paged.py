"""Attention over sequences that grow a page at a time, and can share their first pages.

A page is a flat tensor of its own, which a table names by its address. So there is no pool to size:
a page lives as long as someone holds it, and one CUDA graph serves any pages at any length.
"""

from itertools import groupby
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from stretto.kernels import backend

_pages: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # for the twin, by address


def new_page(size: int, like: Tensor) -> Tensor:
    """A page, to be named by its `data_ptr()`. Hold it for as long as a table in use does that."""
    if like.is_cpu:  # NumPy asks Linux for huge pages, and a page is often hundreds of megabytes
        page = torch.from_numpy(np.empty(size * like.itemsize, np.uint8)).view(like.dtype)
    else:
        page = like.new_empty(size)
    _pages[page.data_ptr()] = page
    return page


def paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    table: Tensor,
    spans: Tensor,
    place: int,
    probes: Tensor | None = None,
    marks: Tensor | None = None,
) -> Tensor:
    """Write each row's `k` and `v` to its page, and then attend over the row's sequence.

    `q`, `k` and `v` are `[row, position, head, dim]`, one page to a row, and may be views of one
    packed projection. `table[row]` lists the sequence's pages. A row of `spans` is (its own page's
    index there, horizon, origin). It sees the positions before its horizon, those that other rows
    are writing included. A row whose horizon is 0 touches no page, and gets zeros. In each page,
    keys and then values start at element `origin + place`, a multiple of `dim`.

    With `probes`, `[row, position, head, width]`, and `marks`, `[positions, width]`, each product
    of a query and the key at position j gains `probe @ marks[j]` before it is scaled.
    """
    return _op(q, k, v, table, spans, place, probes, marks)


def _twin(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    table: Tensor,
    spans: Tensor,
    place: int,
    probes: Tensor | None,
    marks: Tensor | None,
) -> Tensor:
    _, size, heads, dim = q.shape
    dtype = q.dtype if probes is None else torch.float32  # 16 bits are too few for a score's bias

    def stored(address: int, origin: int) -> Tensor:
        cells = _pages[address].narrow(0, origin + place, 2 * size * heads * dim)
        return cells.view(2, size, heads, dim)

    sights = []
    for row, (own, horizon, origin) in enumerate(spans.tolist()):
        addresses = table[row, : -(-horizon // size)].tolist()
        sights.append((addresses, horizon, origin))
        if horizon:
            torch.stack((k[row], v[row]), out=stored(addresses[own], origin))

    out, rows = q.new_zeros(q.shape), slice(0)
    for (addresses, horizon, origin), alike in groupby(sights):  # these gather their keys once
        rows = slice(rows.stop, rows.stop + len(list(alike)))
        if not horizon:
            continue
        seen = torch.cat([stored(address, origin) for address in addresses], 1)[:, :horizon]
        keys, values = seen.to(dtype).transpose(1, 2).split(1)
        # Probes make a score for every pair, so they are taken a row at a time.
        together = rows.stop - rows.start if probes is None else 1
        for first in range(rows.start, rows.stop, together):
            part, bias = slice(first, first + together), None
            if probes is not None and marks is not None:
                products = probes[part].float() @ marks[:horizon].float().T
                bias = products.mul_(dim**-0.5).transpose(1, 2)
            queries = q[part].to(dtype).flatten(0, 1).transpose(0, 1)[None]
            attended = scaled_dot_product_attention(queries, keys, values, bias)
            out[part] = attended[0].transpose(0, 1).unflatten(0, (-1, size))
    return out


_op = backend.define(
    "paged_attention(Tensor q, Tensor k, Tensor v, Tensor table, Tensor spans, SymInt place,"
    " Tensor? probes, Tensor? marks) -> Tensor",
    twin=_twin,
    fake=lambda q, *_: q.new_empty(q.shape),
    triton_module="paged_triton",
)
