"""The CPU's C kernels against torch, and what happens where they cannot be built."""

import copy

import pytest
import torch
from kernel_cases import HEADS, assert_close, assert_identical, decode_step

from stretto.kernels import backend, native
from stretto.kernels.linear import TYPES, pack_linears
from stretto.models.layers.streaming import Conv, tile_convolutions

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
        return attended, cache.data[:, :, : cache.scratch]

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


@pytest.mark.parametrize(
    ("inputs", "outputs", "taps", "dilation"),
    [(16, 16, 3, 1), (16, 48, 11, 5), (64, 32, 7, 12), (128, 128, 11, 3), (192, 384, 5, 1)],
)
def test_tiled_convolutions_equal_plain_ones_and_keep_rows_apart(inputs, outputs, taps, dilation):
    plain = Conv(inputs, outputs, taps, dilation)
    plain.weight.normal_(0, (inputs * taps) ** -0.5)
    plain.bias.normal_()
    tiled = copy.deepcopy(plain)
    tile_convolutions(tiled)
    assert tiled.tiled
    for length in (1, 2, 23, 700):
        x = torch.randn(3, length + 2 * plain.reach + 4, inputs)[:, 2:-2]
        residual = torch.randn(3, length + 1, outputs)[:, 1:]
        x[1] = torch.nan
        for arguments in (), (0.1, residual), (0,):
            expected = plain(x, *arguments)[::2]
            torch.testing.assert_close(tiled(x, *arguments)[::2], expected, atol=2e-5, rtol=0)
    with pytest.raises(ValueError, match="Expected float32"):
        tiled(x, 1, residual[:, 1:])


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
