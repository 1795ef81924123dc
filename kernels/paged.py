"""Attention over sequences that grow a page at a time, and can share their first pages.

A page is an allocation of its own, which a table names by its address. So there is no pool to size:
a page lives as long as someone holds it, and one CUDA graph serves any pages at any length.
"""

from __future__ import annotations

from functools import cached_property
from itertools import groupby
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from stretto.kernels import backend

_pages: WeakValueDictionary[int, Page] = WeakValueDictionary()  # for the twin, by address


class Page:
    """Uninitialised memory for `size` elements. Making one runs no tensor op.

    Hold it until every call that names it has been made. On CUDA it comes from torch's caching
    allocator, so make it on the stream of those calls: it can then go while they are queued.
    """

    def __init__(self, size: int, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.nbytes = dtype, size * dtype.itemsize
        self._memory: np.ndarray | torch.UntypedStorage
        if device.type == "cpu":  # NumPy asks Linux for huge pages, and this is often over 100 MB
            self._memory = np.empty(self.nbytes, np.uint8)
            self.address: int = self._memory.ctypes.data
        else:
            self._memory = torch.UntypedStorage(self.nbytes, device=device)
            self.address = self._memory.data_ptr()
        _pages[self.address] = self

    @cached_property
    def cells(self) -> Tensor:
        if isinstance(memory := self._memory, np.ndarray):
            return torch.from_numpy(memory).view(self.dtype)
        return torch.empty(0, dtype=self.dtype, device=memory.device).set_(memory)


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
    index there, horizon, kept, origin, scratch). It sees the positions before its horizon, those
    that other rows are writing included. A row whose horizon is 0 touches no page, and gets zeros.

    In the first `kept` pages, keys and then values start at element `origin + place`. In the rest
    they start at `scratch`, so layers overwrite each other there, in a smaller page. Both starts
    are multiples of `dim`.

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

    def stored(address: int, start: int) -> Tensor:
        cells = _pages[address].cells.narrow(0, start, 2 * size * heads * dim)
        return cells.view(2, size, heads, dim)

    sights = []
    for row, (own, horizon, kept, origin, scratch) in enumerate(spans.tolist()):
        addresses = table[row, : -(-horizon // size)].tolist()
        pages = [(at, origin + place if n < kept else scratch) for n, at in enumerate(addresses)]
        sights.append((pages, horizon))
        if horizon:
            torch.stack((k[row], v[row]), out=stored(*pages[own]))

    out, rows = q.new_zeros(q.shape), slice(0)
    for (pages, horizon), alike in groupby(sights):  # these gather their keys once
        rows = slice(rows.stop, rows.stop + len(list(alike)))
        if not horizon:
            continue
        seen = torch.cat([stored(*page) for page in pages], 1)[:, :horizon]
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
