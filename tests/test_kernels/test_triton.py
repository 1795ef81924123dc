"""Each Triton kernel against its twin: on a GPU, and on a CPU in Triton's interpreter.

These are `gpu` tests unless TRITON_INTERPRET=1, which `test_interpreter.py` sets for them.
"""

import pytest
import torch
from support.conv_cases import CASES, WIDE_CASES, Case
from support.kernel_cases import (
    DTYPES,
    HEADS,
    INTERPRETING,
    Heads,
    Rows,
    assert_close,
    assert_frequencies,
    assert_identical,
    broken_rows,
    decode_step,
    mixed_rows,
    prefill,
    prefill_in_parts,
    randn,
    recorded_rows,
    repeated_row,
)

from stretto.kernels import backend
from stretto.kernels.attention import decode_attention, prefill_attention
from stretto.kernels.cache import CacheShape, KVCache
from stretto.kernels.norm import add_layer_norm, add_rms_norm
from stretto.kernels.packed_conv import activate, packed_conv
from stretto.kernels.sampling import probabilities, sample

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from stretto.kernels import attention_triton, packed_conv_triton  # noqa: E402
from stretto.kernels.sampling_triton import log_odds  # noqa: E402

if INTERPRETING:
    # The interpreter has no bfloat16 arithmetic, and its NumPy warns about lanes that are masked.
    DEVICE, KERNEL_DTYPES = "cpu", [torch.float32, torch.float16]
    pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
else:
    DEVICE, KERNEL_DTYPES = "cuda", DTYPES
    pytestmark = pytest.mark.gpu

each_dtype = pytest.mark.parametrize("dtype", KERNEL_DTYPES, ids=str)
each_layout = pytest.mark.parametrize(
    "heads", [*HEADS[:3], *(pytest.param(h, marks=pytest.mark.full) for h in HEADS[3:])], ids=str
)


@pytest.fixture(autouse=True)
def triton_backend(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # as the engine does
    with backend.using("triton"):
        yield


def twin(function, *args, **kwargs):
    with backend.using("torch"):
        return function(*args, **kwargs)


@each_dtype
@each_layout
@pytest.mark.parametrize("split", [True, False], ids=["split", "whole"])
def test_decode(heads, dtype, split, monkeypatch):
    if not split:  # as at a large batch, which would take long to interpret
        monkeypatch.setattr(attention_triton, "TARGET_PROGRAMS", 1)
    # No history, a whole number of blocks, a start at column 0, and a row filled by wrapping.
    case = (heads, [1, 65, 71, 150], 70, 150, dtype, DEVICE, 2)
    attended, cache, _ = decode_step(*case)
    expected, expected_cache, _ = twin(decode_step, *case)
    assert_close(attended, expected)
    assert_identical(cache.data[..., : cache.cells, :], expected_cache.data[..., : cache.cells, :])


def test_decode_with_several_blocks_in_each_split():
    case = (Heads(2, 1, 32), [1100, 513], 3, 1200, torch.float32, DEVICE)
    assert_close(decode_step(*case)[0], twin(decode_step, *case)[0])


def test_decode_is_bit_for_bit_the_same_wherever_the_column_stands():
    results = [
        decode_step(Heads(2, 2, 32), [100], column, 130, device=DEVICE)[0]
        for column in (99, 129, 0, 37)
    ]
    for result in results[1:]:
        assert_identical(result, results[0])


@each_dtype
@each_layout
def test_prefill(heads, dtype):
    # A prefix that crosses a block in a span that wraps, a causal span, and one that is all prefix.
    case = (heads, [(75, 67, 50), (1, 0, 79), (0, 0, 0), (19, 0, 0), (6, 6, 7)], 80, dtype, DEVICE)
    attended, cache, _ = prefill(*case)
    expected, expected_cache, _ = twin(prefill, *case)
    assert_close(attended, expected)
    assert_identical(cache.data, expected_cache.data)


def test_prefill_in_parts():
    case = Heads(4, 2, 32), [37, 1, 5], torch.float32, DEVICE
    attended, cache, _ = prefill_in_parts(*case)
    expected, expected_cache, _ = twin(prefill_in_parts, *case)
    assert_close(attended, expected)
    assert_identical(cache.data, expected_cache.data)


def test_prefill_of_a_full_row_with_a_short_prefix():
    case = (Heads(2, 1, 32), [(200, 9, 199)], 200, torch.float32, DEVICE)
    attended, cache, _ = prefill(*case)
    expected, expected_cache, _ = twin(prefill, *case)
    assert_close(attended, expected)
    assert_identical(cache.data, expected_cache.data)


def test_rows_beyond_the_reach_of_int32():
    heads, columns, row = Heads(1, 1, 32), 64, 2**20 + 1
    try:  # 8.6 GB of address space, of which a CPU touches a few pages
        cache = KVCache(CacheShape(1, 1, heads.dim, columns), row + 1, torch.float16, DEVICE)
    except RuntimeError:
        pytest.skip("not enough memory")
    layer = cache.layers[0]
    ring = cache.whole_ring(row)
    assert layer[0, 0, ring.origin].storage_offset() > 2**31

    q, k, v = heads.split(heads.projection(6, torch.float16, DEVICE))
    spans, rows, column = (
        torch.tensor(values, device=DEVICE)
        for values in ([[0, 5, 0, *ring, 0, 0]], [[*ring, 0]], [5])
    )
    prefill_attention(q[:5], k[:5], v[:5], layer, spans, 5)
    step = (q[5:], k[5:], v[5:], layer, rows, column)
    attended = decode_attention(*step)
    assert_identical(layer.narrow(2, ring.origin, 6), torch.stack((k, v)).transpose(1, 2))
    assert_close(attended, twin(decode_attention, *step))


def test_attention_refuses_a_layout_that_it_would_misread():
    heads = Heads(2, 2, 32)
    q, k, v = heads.split(heads.projection(1, device=DEVICE))
    index = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    rest = (
        heads.cache(1, 8, device=DEVICE).layers[0],
        torch.tensor([[0, 8, 0]], device=DEVICE),
        index,
    )
    with pytest.raises(ValueError, match="do not fit"):
        decode_attention(q, k[:, :1], v[:, :1], *rest)
    with pytest.raises(ValueError, match="dtype"):
        decode_attention(q, k.half(), v, *rest)
    with pytest.raises(ValueError, match="contiguous"):
        decode_attention(q.mT.contiguous().mT, k, v, *rest)


@each_dtype
@pytest.mark.parametrize("width", [16, 512, 896])
def test_norms(width, dtype):
    x, residual = (randn(5, 2, width) + 1).to(DEVICE, dtype).unbind(1)
    weight, bias = randn(2, width, seed=1).to(DEVICE, dtype)
    layer, rms = (x, residual, weight, bias, 1e-2), (x, residual, weight, 1e-2)
    assert_close(add_layer_norm(*layer), twin(add_layer_norm, *layer))
    (normed, summed), expected = add_rms_norm(*rms), twin(add_rms_norm, *rms)
    assert_close(normed, expected[0])
    assert_identical(summed, expected[1])


def test_layer_norm_of_a_sum_that_overflows_float16():
    x = (50_000 + 2_000 * randn(2, 64)).to(DEVICE, torch.float16)
    arguments = (x, x, *randn(2, 64, seed=1).to(x), 1e-5)
    assert_close(add_layer_norm(*arguments), twin(add_layer_norm, *arguments))


def convolution_cases():
    """The interpreter takes a second for each, so it leaves most to the full run."""
    return [
        pytest.param(case, dtype, marks=pytest.mark.full if INTERPRETING and slow else ())
        for case in [*CASES, *WIDE_CASES, Case(4, 1, 3)]
        for dtype in KERNEL_DTYPES
        for slow in [case not in (CASES[3], CASES[6]) or dtype != torch.float32]
    ]


@pytest.mark.parametrize(("case", "dtype"), convolution_cases(), ids=str)
def test_convolution(case, dtype):
    case.assert_whole(case.stream(case.layer(dtype, DEVICE)))


@pytest.mark.skipif(INTERPRETING, reason="it launches no kernel")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_convolutions_twin_on_cudnn(case):
    case.assert_whole(twin(case.stream, case.layer(device=DEVICE)))


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        (Case(32, 24, 2, up=4, lag=14, snaked=12, raw=True, frames=(25,)), torch.float32),
        (Case(80, 144, 1, rate=8, residual=0, biases=True, frames=(17, 2, 3)), torch.float16),
    ],
    ids=str,
)
def test_convolution_in_the_tiles_of_a_gpu_equals_its_twin(case, dtype, monkeypatch):
    monkeypatch.setattr(packed_conv_triton, "INTERPRETED", False)
    results = case.stream(case.layer(dtype, DEVICE))
    for signal, expected in twin(case.stream, case.layer()).items():
        if not expected.isnan().any():
            assert_close(results[signal], expected.to(dtype))


def test_convolution_with_tails_beyond_the_reach_of_int32():
    case, row = Case(16, 16, 3), 2**15 + 1
    try:  # 4.3 GB of address space, of which a CPU touches a few pages
        pool = torch.empty(row + 2, 2**16, dtype=torch.float16, device=DEVICE)
    except RuntimeError:
        pytest.skip("not enough memory")
    conv, x = case.layer(torch.float16, DEVICE), randn(4, 16).to(pool)
    owners, chunks = (
        torch.tensor(values, device=DEVICE) for values in ([0] * 4, [[0, 4, 9, 99, row, row + 1]])
    )
    pool[row, :48] = randn(48, seed=1).to(pool)
    arguments = (x, conv.weight, conv.bias, owners, chunks, pool[:, :32], x, pool[:, 32:48], None)
    arguments += (1, 2, 1, 0, 1.0, False)
    (y,) = packed_conv(*arguments)
    assert_identical(pool[row + 1, :48].view(3, 16), x[[2, 3, 3]])
    assert_close(y, twin(packed_conv, *arguments)[0])
    with pytest.raises(ValueError, match="Expected"):
        packed_conv(*arguments[:6], x[1:], *arguments[7:])


@each_dtype
@pytest.mark.parametrize(("width", "snaked"), [(16, 0), (24, 13), (432, 432), (5, 2)])
def test_activate(width, snaked, dtype):
    rows = (8 * randn(701, width + 8)).to(DEVICE, dtype)
    snake = torch.linspace(0, 4, snaked).to(rows) if snaked else None
    for x in rows[:, 8:], rows[:, 3:-5]:  # aligned or not
        assert_close(activate(x, snake, 0.1), twin(activate, x, snake, 0.1))


@triton.jit
def store_log_odds(
    out, logits, seen, temperature, top_k, top_p, penalty, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    row, tokens = tl.program_id(0), tl.arange(0, BLOCK)
    _, odds = log_odds(row, logits, seen, temperature, top_k, top_p, penalty, SIZE, BLOCK)
    tl.store(out + row * SIZE + tokens, odds, tokens < SIZE)


def kernel_log_odds(rows: Rows) -> torch.Tensor:
    """What the sampling kernel adds its noise to."""
    batch, size = rows.logits.shape
    odds = torch.empty(batch, size, device=DEVICE)
    store_log_odds[(batch,)](odds, *rows.settings(DEVICE), size, triton.next_power_of_2(size))
    return odds.cpu()


def test_sampler_keeps_the_tokens_that_gpt_sovits_keeps():
    rows, expected = recorded_rows()
    odds = kernel_log_odds(rows)
    assert_identical(odds.isfinite(), expected > 0)
    torch.testing.assert_close(odds.softmax(-1), expected, atol=1e-6, rtol=0)


@each_dtype
@pytest.mark.parametrize("vocabulary", [8, 1025, 6761])
def test_sampler_draws_what_its_twin_draws(vocabulary, dtype):
    rows = mixed_rows(16 if INTERPRETING else 512, vocabulary, dtype)
    arguments = rows.arguments(DEVICE)
    assert_identical(torch.stack(sample(*arguments)), torch.stack(twin(sample, *arguments)))


def test_sampler_breaks_ties_as_its_twin_does():
    logits = torch.tensor([-0.0, 1, 0, 1, 1, 0, -0.0, 1, -1, 0]).repeat(5, 1)
    rows = Rows.of(logits, top_k=[2, 5, 0, 0, 5], top_p=[1, 1, 0.4, 0.85, 0.5])
    assert_identical(kernel_log_odds(rows).isfinite(), probabilities(*rows.settings()) > 0)


def test_sampler_survives_nan_and_infinities():
    rows, expected = broken_rows()
    drawn, best = sample(*rows.arguments(DEVICE))
    assert drawn.tolist() == best.tolist() == expected


def test_sampler_frequencies():
    rows = repeated_row(300 if INTERPRETING else 20_000)
    rows.top_k.zero_()  # the bisection is slow to interpret, and is tested above
    drawn, _ = sample(*rows.arguments(DEVICE))
    assert_frequencies(drawn, probabilities(*rows.settings())[0])
    assert_identical(drawn, twin(sample, *rows.arguments(DEVICE))[0])
