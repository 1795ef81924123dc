"""Paged attention against a dense formula: the twin, and Triton on a GPU or in its interpreter."""

import pytest
import torch
from support.compiling import assert_fit, meta
from support.graphing import Ops
from support.kernel_cases import (
    DTYPES,
    INTERPRETING,
    assert_close,
    assert_passes_in_the_interpreter,
    randn,
)

from stretto.kernels import backend, paged_triton
from stretto.kernels.paged import Page, paged_attention

if INTERPRETING:  # which has no bfloat16 arithmetic, and warns about lanes that are masked
    CASES = [("triton", "cpu", torch.float32), ("triton", "cpu", torch.float16)]
    pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
else:
    CASES = [("torch", "cpu", torch.float32)]
    CASES += [pytest.param("triton", "cuda", dtype, marks=pytest.mark.gpu) for dtype in DTYPES]


@pytest.mark.parametrize(("name", "device", "dtype"), CASES, ids=str)
@pytest.mark.parametrize(("size", "width", "kept"), [(50, 0, 2), (25, 64, 0)])
def test_rows_see_their_sequence_up_to_their_horizon(name, device, dtype, size, width, kept):
    heads, dim = 2, 32
    cells = 2 * size * heads * dim
    start = kept, 2 * cells, cells  # the last quarter of a kept page, and the second of another
    qkv = randn(4, size, 3, heads, dim).to(device, dtype)
    probes = (randn(4, size, heads, width, seed=1) / 2).to(qkv)
    marks = randn(3 * size, width, seed=2).to(qkv)
    pages = [Page(4 * cells, dtype, qkv.device) for _ in qkv]
    for page in pages:
        page.cells.fill_(torch.nan)

    def attend(*rows):
        """A row is the page that it writes, its sequence's pages, and its horizon."""
        own = [page for page, _, _ in rows]
        table = [[pages[n].address for n in s] + [0] * (3 - len(s)) for _, s, _ in rows]
        spans = [(s.index(page) if s else 0, horizon, *start) for page, s, horizon in rows]
        indices = (torch.tensor(x, device=device) for x in (table, spans))
        extra = (probes[own], marks) if width else ()
        with backend.using(name):
            found = paged_attention(*qkv[own].unbind(2), *indices, cells, *extra)
        for result, (page, sequence, horizon) in zip(found, rows, strict=True):
            _, keys, values = qkv[sequence].flatten(0, 1)[:horizon].float().unbind(1)
            scores = torch.einsum("ihd,jhd->ihj", qkv[page, :, 0].float(), keys)
            scores += probes[page].float() @ marks[:horizon].float().T
            expected = torch.einsum("ihj,jhd->ihd", (scores / dim**0.5).softmax(2), values)
            assert_close(result, expected.to(dtype))

    attend((0, [0], size))
    # Two sequences share a page. One row sees a page that the next writes, and one is a filler.
    end = 2 * size + 7
    attend((1, [0, 1, 2], end), (2, [0, 1, 2], end), (3, [0, 3], size + 1), (0, [], 0))
    for page, index in zip(pages, [0, 1, 2, 1], strict=True):
        written = (~page.cells.isnan()).view(4, cells).sum(1).tolist()
        assert written == ([0, 0, 0, cells] if index < kept else [0, cells, 0, 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_the_twin_keeps_large_biases_exact_in_sixteen_bits(dtype):
    """Or the start-up self-test would blame the kernel, whose scores are float32."""
    qkv, probes, marks = randn(1, 25, 3, 2, 32), 3 * randn(1, 25, 2, 64, seed=1), randn(25, 64)
    narrow = [x.to(dtype) for x in (qkv, probes, marks + 8)]

    def attend(qkv, *extra):
        page = Page(2 * 25 * 2 * 32, qkv.dtype, qkv.device)
        indices = torch.tensor([[page.address]]), torch.tensor([[0, 25, 0, 0, 0]])
        return paged_attention(*qkv.unbind(2), *indices, 0, *extra)

    assert_close(attend(*narrow), attend(*(x.float() for x in narrow)).to(dtype))


@pytest.mark.skipif(INTERPRETING, reason="it launches no kernel")
@pytest.mark.parametrize("device", ["cpu", "meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_making_a_page_runs_no_tensor_op(device):
    with Ops() as ops:
        page = Page(1000, torch.bfloat16, torch.device(device))
    cells = page.cells
    assert not ops.counts
    assert (cells.shape, cells.dtype, cells.device.type) == ((1000,), torch.bfloat16, device)
    assert cells.data_ptr() == page.address


@pytest.mark.skipif(INTERPRETING, reason="this process runs those tests itself")
def test_the_kernel_in_the_interpreter():
    assert_passes_in_the_interpreter(__file__)


@pytest.mark.skipif(INTERPRETING, reason="the interpreter compiles nothing")
@pytest.mark.parametrize(
    "dtype",
    [pytest.param(t, marks=() if t == torch.bfloat16 else pytest.mark.full) for t in DTYPES],
    ids=str,
)
def test_the_kernels_compile_once_for_each_network(dtype, compiled, tmp_path):
    for size, heads, width in [(50, 16, 0), (50, 8, 0), (50, 8, 512), (25, 8, 512)]:
        for rows, place in [(2, 0), (48, 102_400)]:
            qkv = meta(rows, size, 3, heads, 64, dtype=dtype).unbind(2)
            extra = meta(rows, size, heads, width, dtype=dtype), meta(4500, width, dtype=dtype)
            indices = meta(rows, 90), meta(rows, 5), place
            paged_triton.paged_attention(*qkv, *indices, *(extra if width else (None, None)))
    kernels = {kernel.hash: kernel for kernel in compiled}.values()
    assert [kernel.name for kernel in kernels].count("_read_kernel") == 4
    assert_fit(kernels, tmp_path)
    assert all(".v4." in kernel.asm["ptx"] for kernel in kernels), "pages are read in wide loads"
