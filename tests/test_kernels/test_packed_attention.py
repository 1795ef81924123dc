"""Packed attention: the twin against a dense formula, and Triton against the twin."""

import pytest
import torch
from support.compiling import assert_fit, meta
from support.kernel_cases import (
    DTYPES,
    INTERPRETING,
    assert_close,
    assert_identical,
    assert_passes_in_the_interpreter,
    randn,
)

from stretto.kernels import backend, packed_attention_triton
from stretto.kernels.packed_attention import packed_attention

if INTERPRETING:  # which has no bfloat16 arithmetic, and warns about lanes that are masked
    KERNELS = [("cpu", torch.float32), ("cpu", torch.float16)]
    pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
else:
    KERNELS = [pytest.param("cuda", dtype, marks=pytest.mark.gpu) for dtype in DTYPES]
REACH, PADDING = 4, 21


def relative_case(device="cpu", dtype=torch.float32):
    """SoVITS's self-attention. One sequence crosses a block's edge, and one is inside the band."""
    sizes = torch.tensor([3, 0, 70, 1, 0])
    qkv = randn(int(sizes.sum()) + PADDING, 3, 2, 96).to(device, dtype)
    qkv[-PADDING:] = torch.nan
    spans = torch.stack([sizes, sizes.cumsum(0) - sizes, sizes], 1).to(device)
    return *qkv.unbind(1), spans, *randn(2, 2 * REACH + 1, 96, seed=1).to(qkv)


def pooled_case(device="cpu", dtype=torch.float32):
    """Its cross-attention, on keys in a pool that is NaN elsewhere. One sequence has none."""
    spans = [(17, 90, 37), (2, 0, 0), (5, 1, 1), (16, 20, 32), (0, 0, 0)]
    q, pool = randn(40 + PADDING, 2, 128), torch.full((130, 2, 2, 128), torch.nan)
    q[-PADDING:] = torch.nan
    for _, first, count in spans:
        pool[first : first + count] = randn(count, 2, 2, 128, seed=first)
    return q.to(device, dtype), *pool.to(device, dtype).unbind(1), torch.tensor(spans).to(device)


def dense(q, k, v, spans, *relative):
    """With a key and a value of its own for each pair of positions."""
    parts = []
    for own, (size, first, count) in zip(q.split([*spans[:, 0], PADDING]), spans, strict=False):
        keys, values = (x[first : first + count].expand(size, -1, -1, -1) for x in (k, v))
        if relative:
            offsets = torch.arange(count) - torch.arange(size)[:, None]
            rows, near = offsets.clamp(-REACH, REACH) + REACH, offsets.abs() <= REACH
            keys = keys + (relative[0][rows] * near[..., None])[:, :, None]
            values = values + (relative[1][rows] * near[..., None])[:, :, None]
        scores = torch.einsum("ihd,ijhd->ihj", own, keys) / q.shape[2] ** 0.5
        parts.append(torch.einsum("ihj,ijhd->ihd", scores.softmax(2), values))
    return torch.cat([*parts, q.new_zeros(PADDING, *q.shape[1:])])


@pytest.mark.parametrize("case", [relative_case, pooled_case])
def test_the_twin_follows_the_formula_and_reads_only_its_sequences(case):
    assert_close(packed_attention(*case()), dense(*case()))


@pytest.mark.parametrize(("device", "dtype"), KERNELS, ids=str)
@pytest.mark.parametrize("case", [relative_case, pooled_case])
def test_the_kernel_equals_the_twin(case, device, dtype):
    with backend.using("triton"):
        found = packed_attention(*case(device, dtype))
    with backend.using("torch"):
        assert_close(found, packed_attention(*case(device, dtype)))


@pytest.mark.parametrize(("device", "dtype"), KERNELS[1:], ids=str)
def test_a_sequence_is_the_same_to_the_bit_alone(device, dtype):
    q, k, v, spans, *relative = relative_case(device, dtype)
    with backend.using("triton"):
        together = packed_attention(q, k, v, spans, *relative)
        assert_identical(packed_attention(q[3:73], k, v, spans[2:3], *relative), together[3:73])


def test_a_layout_that_the_kernel_would_misread_is_refused():
    q, k, v, spans = pooled_case()
    for wrong in [(q, k, v.contiguous()), (q[:, :1], k, v), (q.half(), k, v)]:
        with pytest.raises(ValueError, match=r"do not fit|one dtype"):
            packed_attention_triton.packed_attention(*wrong, spans, None, None)


@pytest.mark.skipif(INTERPRETING, reason="this process runs those tests itself")
def test_the_kernel_in_the_interpreter():
    assert_passes_in_the_interpreter(__file__)


@pytest.mark.skipif(INTERPRETING, reason="the interpreter compiles nothing")
@pytest.mark.parametrize(
    "dtype",
    [pytest.param(t, marks=() if t == torch.float16 else pytest.mark.full) for t in DTYPES],
    ids=str,
)
def test_the_kernel_compiles_once_for_each_use(dtype, compiled, tmp_path):
    launch, relative = packed_attention_triton.packed_attention, meta(9, 96, dtype=dtype)
    for total, spans in [(1, 1), (75, 3), (16_384, 64)]:
        qkv, table = meta(total, 3, 2, 96, dtype=dtype).unbind(1), meta(spans, 3)
        launch(*qkv, table, relative, relative)
        pool = meta(1 + 600 * spans, 2, 4, 128, dtype=dtype).unbind(1)
        launch(meta(total, 4, 128, dtype=dtype), *pool, table, None, None)
        launch(*meta(total, 3, 16, 64, dtype=dtype).unbind(1), table, None, None)  # the DiT's
    kernels = {kernel.hash: kernel for kernel in compiled}.values()
    assert len(kernels) == 3
    assert_fit(kernels, tmp_path)
