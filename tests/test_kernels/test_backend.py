"""How the ops look to torch, and the choice of backend."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.graphing import Ops
from support.kernel_cases import Heads, assert_identical, mixed_rows, randn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from stretto.kernels import attention, backend, norm, sampling

OPS = [
    attention.decode_attention,
    attention.prefill_attention,
    norm.add_layer_norm,
    norm.add_rms_norm,
    sampling.sample,
]
each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.__name__)


def arguments_for(op, variant: int = 0) -> tuple:
    """Variants have the same shapes, and differ in values and indices."""
    heads = Heads(4, 2, 32)
    layer = heads.cache(2, 8).layers[0].copy_(randn(2, 2, 17, 32))
    qkv = (*heads.split(heads.projection(2, seed=variant)), layer)
    x, residual, (weight, bias) = randn(3, 2, 16, seed=variant)
    rows = torch.tensor([[8 * variant, 8, 6], [8 - 8 * variant, 7, variant]])
    *settings, keys, positions = mixed_rows(8, 50).arguments()
    return {
        attention.decode_attention: (*qkv, rows, torch.tensor([3 + variant])),
        attention.prefill_attention: (
            *qkv,
            torch.tensor([[0, 2, 2 * variant, variant, 8, 7, 0]]),
            2,
        ),
        norm.add_layer_norm: (x, residual, weight, bias, 1e-5),
        norm.add_rms_norm: (x, residual, weight, 1e-5),
        sampling.sample: (*settings, keys + variant, positions),
    }[op]


def registered(op):
    return getattr(torch.ops.stretto, op.__name__).default


@each_op
def test_schema_and_fake_describe_what_the_op_does(op):
    checks = ("test_schema", "test_faketensor")
    results = torch.library.opcheck(registered(op), arguments_for(op), test_utils=checks)
    assert results == dict.fromkeys(checks, "SUCCESS")


@each_op
def test_op_is_one_opaque_call(op):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **(kwargs or {}))

    arguments = arguments_for(op)
    with torch.inference_mode(), Recorder():
        op(*arguments)
    assert calls == [registered(op)]


def test_an_op_stays_opaque_when_another_thread_leaves_its_mode():
    mine, other = Ops(), Ops()
    arguments = arguments_for(norm.add_rms_norm)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(other.__enter__).result()
        with mine:
            thread.submit(other.__exit__, None, None, None).result()
            norm.add_rms_norm(*arguments)
    assert mine.counts == {"stretto.add_rms_norm.default": 1}


@each_op
def test_a_trace_replays_on_other_values(op):
    traced = make_fx(op)(*arguments_for(op))
    replayed, direct = arguments_for(op, variant=1), arguments_for(op, variant=1)
    assert_identical(traced(*replayed), op(*direct))
    assert_identical(replayed, direct)


def test_using_restores_the_backend_after_an_error():
    before = backend.current()
    with pytest.raises(ValueError, match="Unknown kernel backend 'cuda'"), backend.using("triton"):
        assert backend.current() == "triton"
        backend.use("cuda")
    assert backend.current() == before


def test_the_cpu_path_works_without_triton():
    script = """
import sys, torch
sys.modules["triton"] = None
from stretto.kernels import attention, norm, sampling
norm.add_rms_norm(torch.ones(1, 4), torch.ones(1, 4), torch.ones(4), 1e-6)
"""
    child = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
