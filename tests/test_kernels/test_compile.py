"""Compiles the kernels for real GPUs without one, and checks that they would fit and not spill.

The launchers themselves are called, on meta tensors, so each kernel gets the constants, options
and argument specialisations that it would get in service.
"""

import re
from itertools import pairwise

import pytest
import torch
from support.compiling import assert_fit, meta
from support.kernel_cases import DTYPES, INTERPRETING, Heads, Rows

triton = pytest.importorskip("triton")


from stretto.kernels import (  # noqa: E402
    attention_triton,
    backend,
    norm_triton,
    packed_conv_triton,
    sampling_triton,
)
from stretto.kernels.target_triton import uses_tensor_cores  # noqa: E402

pytestmark = pytest.mark.skipif(INTERPRETING, reason="the interpreter compiles nothing")

STARTER, GPT_SOVITS = Heads(4, 4, 32), Heads(16, 16, 32)
COSYVOICE, GEPARD = Heads(14, 2, 64), Heads(8, 2, 256)
HEADS = [STARTER, GPT_SOVITS, COSYVOICE, Heads(32, 8, 128), GEPARD]
WIDTHS = [128, 512, 896, 1024, 4096]
VOCABULARIES = [8, 1025, 3073, 6564, 6761]
# Each stage's width, padded as the model pads it, and the factor that upsamples to it.
VOCODERS = {
    "starter": [(192, 1), (256, 1), (128, 8), (64, 8), (32, 4)],
    "sovits": [(192, 1), (512, 1), (256, 10), (128, 8), (64, 2), (32, 2), (16, 2)],
    "sovits-pro-plus": [(192, 1), (768, 1), (384, 10), (192, 8), (96, 2), (48, 2), (32, 2)],
    "sovits-v4": [(112, 1), (512, 1), (256, 10), (128, 6), (64, 2), (32, 2), (16, 2)],
    "bigvgan": [(112, 1), (1536, 1), (768, 4), (384, 4), (192, 2), (96, 2), (48, 2), (32, 2)],
    "nanocodec": [(32, 1), (864, 1), (432, 8), (224, 8), (112, 4), (64, 2), (32, 2)],
    "hift": [(80, 1), (512, 1), (256, 8), (128, 5), (64, 3), (32, 1)],
}


def configurations(sizes, quick):
    """Every size in every dtype. All but the `quick` pairs are left to the full run."""
    return [
        pytest.param(
            size,
            dtype,
            id=f"{size}-{dtype}",
            marks=() if (size, dtype) in quick else pytest.mark.full,
        )
        for size in sizes
        for dtype in DTYPES
    ]


def attention_inputs(heads, tokens, dtype, rows=256, columns=2000):
    projection = meta(tokens, heads.queries + 2 * heads.kv, heads.dim, dtype=dtype)
    return *heads.split(projection), meta(2, heads.kv, rows * columns, heads.dim, dtype=dtype)


def launch_decode(heads, batch, dtype, **cache):
    rows = meta(batch + 1, 3)[1:] if batch % 2 else meta(batch, 3)  # aligned or not
    inputs = attention_inputs(heads, batch, dtype, **cache)
    attention_triton.decode_attention(*inputs, rows, meta(1))


def launch_prefill(heads, spans, longest, dtype, **cache):
    inputs = attention_inputs(heads, spans * longest, dtype, **cache)
    attention_triton.prefill_attention(*inputs, meta(spans, 7), longest)


@pytest.mark.parametrize(
    ("heads", "dtype"),
    configurations(
        HEADS,
        quick=[(STARTER, torch.float32), (GPT_SOVITS, torch.float16), (GEPARD, torch.bfloat16)],
    ),
)
def test_attention(heads, dtype, compiled, tmp_path):
    launch_decode(heads, 1, dtype)
    launch_decode(heads, 256, dtype)
    launch_prefill(heads, 3, 300, dtype)
    names = [kernel.name for kernel in compiled]
    assert names == ["_decode_kernel", "_merge_kernel", "_decode_kernel", "_prefill_kernel"]
    assert_fit(compiled, tmp_path)


@pytest.mark.parametrize(
    ("width", "dtype"), configurations(WIDTHS, quick=[(512, torch.float16), (896, torch.bfloat16)])
)
def test_norms(width, dtype, compiled, tmp_path):
    x, weight = meta(8, width, dtype=dtype), meta(width, dtype=dtype)
    norm_triton.add_layer_norm(x, x, weight, weight, 1e-5)
    norm_triton.add_rms_norm(x, x, weight, 1e-6)
    assert len(compiled) == 2
    assert_fit(compiled, tmp_path)


@pytest.mark.parametrize(
    ("vocabulary", "dtype"),
    configurations(VOCABULARIES, quick=[(1025, torch.float16), (3073, torch.float32)]),
)
def test_sampler(vocabulary, dtype, compiled, tmp_path):
    sampling_triton.sample(*Rows.of(torch.zeros(4, vocabulary, dtype=dtype)).arguments("meta"))
    assert len(compiled) == 1
    assert_fit(compiled, tmp_path)


def launch_convolution(inputs, outputs, rate, dtype, frames=10, chunks=2, taps=3, plain=False):
    x, wide = meta(frames * rate, inputs, dtype=dtype), meta(frames * rate, outputs, dtype=dtype)
    tails, residual_tails = meta(9, 8 + outputs + (taps - 1) * inputs, dtype=dtype)[:, 8:].split(
        [(taps - 1) * inputs, outputs], 1
    )
    extras = [None] * 4 if plain else [tails, wide, residual_tails, wide[0, 1:]]
    bias = wide[0] if plain else meta(chunks, outputs, dtype=dtype)
    packed_conv_triton.packed_conv(
        x, meta(outputs, taps, inputs, dtype=dtype), bias,
        meta(frames + 1)[1:] if plain else meta(frames), meta(chunks, 6), *extras,
        1, taps - 1, 1 if plain else 2, taps // 2, 0.1, not plain,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("vocoder", "dtype"), configurations(VOCODERS, quick=[("sovits", torch.float16)])
)
def test_convolutions(vocoder, dtype, compiled, tmp_path):
    stages, rate = VOCODERS[vocoder], 1
    for (inputs, _), (outputs, up) in pairwise(stages):
        launch_convolution(inputs, up * outputs, rate, dtype)
        launch_convolution(outputs, outputs, rate := rate * up, dtype)
    kernels = {kernel.hash: kernel for kernel in compiled}.values()
    assert len(kernels) <= 5
    for kernel in kernels if uses_tensor_cores(dtype) else ():
        ptx = kernel.asm["ptx"]
        assert ("wgmma.mma_async" if kernel.metadata.target.arch == 90 else "mma.sync") in ptx
        # Both operands go straight to shared memory, 16 bytes at a time, ahead of their products.
        assert len(re.findall(r"local_alloc : ", kernel.asm["ttgir"])) == 2
        narrow = re.findall(r"cp\.async\.ca", ptx)  # a tile of 16 by 16 is too small for that
        assert "cp.async.cg" in ptx and len(narrow) <= kernel.metadata.num_stages
    packed_conv_triton.activate(meta(7, 48, dtype=dtype), meta(24, dtype=dtype), 0.1)
    assert_fit([*kernels, compiled[-1]], tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("vocoder", ["hift", "nanocodec"])
def test_convolutions_in_tf32(vocoder, compiled, tmp_path):
    stages, rate = VOCODERS[vocoder], 1
    with backend.tf32(True):
        for (inputs, _), (outputs, up) in pairwise(stages):
            launch_convolution(inputs, up * outputs, rate, torch.float32)
            launch_convolution(outputs, outputs, rate := rate * up, torch.float32)
    assert_fit({kernel.hash: kernel for kernel in compiled}.values(), tmp_path, tf32=True)


def test_one_convolution_kernel_serves_all_lengths_taps_and_options(compiled):
    for size in (1, 2, 3, 16, 17, 2**16):
        for plain in False, True:
            launch_convolution(16, 16, 640, torch.float16, size, size, size % 12, plain)
            packed_conv_triton.activate(meta(size, 16, dtype=torch.float16), None, 1)
    assert len({kernel.hash for kernel in compiled}) == 2


def test_sizes_that_vary_in_service_cause_no_new_compilation(compiled):
    for size in (1, 2, 3, 16, 17, 256):
        cache = {"rows": 300 + size, "columns": 1000 + size}
        launch_decode(GPT_SOVITS, size, torch.float16, **cache)
        launch_prefill(GPT_SOVITS, size, size, torch.float16, **cache)
    # Decoding split and whole, the merge, and prefill.
    assert len({kernel.hash for kernel in compiled}) == 4
