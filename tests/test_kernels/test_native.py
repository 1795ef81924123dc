"""The CPU's C kernels against torch, and what happens where they cannot be built."""

import copy

import pytest
import torch
from support.conv_cases import CASES, WIDE_CASES, Case
from support.kernel_cases import HEADS, assert_close, assert_identical, decode_step
from torch.utils.flop_counter import FlopCounterMode

from stretto.kernels import backend, native
from stretto.kernels.linear import TYPES, pack_linears
from stretto.kernels.packed_conv import activate
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.layers.packing import Layout, Packing

pytestmark = pytest.mark.skipif(native.library() is None, reason="needs a C compiler with OpenMP")


@pytest.fixture(params=[1, 3], autouse=True)
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    with torch.inference_mode():
        yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("heads", HEADS, ids=str)
def test_attention_equals_its_twin_and_does_not_depend_on_the_column(heads):
    def decode(name, column):
        with backend.using(name):
            attended, cache, _ = decode_step(heads, [1, 2, 9, 140], column, 160, fillers=2)
        return attended, cache.data[..., : cache.cells, :]

    (twin, twins_cache), (wrapped, cache) = decode("torch", 7), decode("auto", 7)
    assert_close(wrapped, twin)
    assert_identical(cache, twins_cache)
    assert_identical(wrapped, decode("auto", 150)[0])


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_packed_weights_are_as_narrow_as_is_exact_and_give_the_same_rows_in_any_batch(dtype):
    plain = torch.nn.Sequential(torch.nn.Linear(37, 48), torch.nn.Linear(48, 32, False))
    for layer in plain:
        layer.weight[0, 0] = 1e-20  # which only float16 cannot hold
    plain = plain.to(dtype).float()
    packed, x = copy.deepcopy(plain), torch.randn(101, 74)[:, ::2]
    pack_linears(packed)
    assert all(layer.panels.dtype == dtype for layer in packed)
    assert_close(packed(x), plain(x))
    with backend.using("torch"):
        assert_close(packed(x), plain(x))
    for rows in range(1, 8):
        assert_identical(packed(x[-rows:]), packed(x)[-rows:])


@pytest.mark.parametrize("case", CASES + WIDE_CASES, ids=str)
def test_tiled_convolutions_equal_whole_ones_and_do_not_depend_on_the_batch(case):
    conv = case.layer()
    tile_convolutions(conv)
    assert conv.tiled
    together = case.stream(conv)
    case.assert_whole(together)
    for signal, alone in case.stream(conv, only=0).items():
        assert_identical(alone, together[signal])


def test_a_tiled_convolution_gives_way_to_the_op_and_refuses_what_it_would_misread():
    conv, layout = Case(16, 16, 3).layer(), Layout.whole(Packing.of(torch.tensor([4]), 4))
    x = torch.randn(4, 16)
    expected = conv(x, layout)
    tile_convolutions(conv)
    with backend.using("torch"):
        assert_identical(conv(x, layout), expected)
    with FlopCounterMode(display=False):
        assert_identical(conv(x, layout), expected)
    with pytest.raises(ValueError, match="Expected float32"):
        conv(x, layout, residual=x[1:])
    with pytest.raises(ValueError, match="Expected float32"):
        conv(x.double(), layout)


@pytest.mark.parametrize("snaked", [0, 13, 48])
def test_activations_are_as_exact_as_float32(snaked):
    x = (torch.randn(999, 50) * torch.logspace(-6, 3, 999)[:, None])[:, 2:]
    x[0, :3] = torch.tensor([torch.nan, 1e30, -1e9])
    # Powers of two keep the product exact, so that only the sine's error is left.
    snake = torch.tensor([1, 0.5, -4, 0] * 12)[:snaked] if snaked else None
    expected = activate(x.double(), snake, 0.1).float()
    torch.testing.assert_close(activate(x, snake, 0.1), expected, atol=0, rtol=6e-7, equal_nan=True)


@pytest.mark.parametrize("threads", [1], indirect=True)
def test_a_missing_compiler_is_a_warning_and_an_unwritable_cache_is_no_fault(
    tmp_path, monkeypatch, caplog
):
    (tmp_path / "stretto").touch()  # in the way of the folder
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "stretto"))
    assert native.library.__wrapped__().convolve
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    assert native.library.__wrapped__() is None
    assert "Install gcc" in caplog.text
