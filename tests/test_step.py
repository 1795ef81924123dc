"""What a CUDA graph needs of the step, checked without a GPU, and the start-up self-test."""

import asyncio
import random

import pytest
import torch
from standins import TokenModel, hear, noise_sovits, noise_starter, random_request, run, small_t2s
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from stretto.engine import Request
from stretto.engine.device.batch import ActiveBatch
from stretto.engine.device.graphs import ShapeGraphs, buckets
from stretto.engine.scheduling.plans import Admission
from stretto.kernels import backend, native
from stretto.kernels.cache import KVCache

aten = torch.ops.aten
PROBE = Request(text="Hello there.")
# Each of these gives a model on a device.
FAMILIES = {
    "t2s": lambda device: TokenModel(small_t2s().to(device)),
    "starter": lambda device: noise_starter(device, width=32),
    "sovits": lambda device: noise_sovits(device=device),
}


class Watch(TorchDispatchMode):
    """Fails on an op that would wait for the device, or that mixes in a tensor from the host."""

    def __init__(self, device):
        super().__init__()
        self.device, self.ours = device, set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
        assert not waits, f"{op} waits for the device"
        assert op.overloadpacket is not aten.lift_fresh, "a tensor is made from a Python value"
        result = op(*args, **(kwargs or {}))
        for tensor in tensors + [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]:
            assert tensor.device.type == self.device, f"{op} touches a tensor on the host"
        if op.namespace == "stretto":
            self.ours.add(op.overloadpacket.__name__)
        return result


def prefilled(model):
    spec = model.spec
    batch = ActiveBatch(model, KVCache(spec.cache, 4, spec.dtype, spec.device))
    batch.prefill([Admission(next(model.prompts(PROBE)), (2,), spec.sampling, 0)], alone=True)
    batch.list_rows([2])
    return batch


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("family", ["t2s", "starter"])
def test_the_step_has_no_host_sync_and_leaves_nothing_on_the_host(family, device):
    """On the meta device tensors have no values, so any read of one raises, even `tolist`."""
    batch = prefilled(FAMILIES[family](device))
    with Watch(device) as watch:
        assert batch.advance(4).shape == (4, 2)
    assert watch.ours - {"packed_linear"} == {"decode_attention", "add_layer_norm", "sample"}


@pytest.mark.parametrize(
    ("device", "fault"),
    [
        ("cpu", lambda x: x[0].item()),
        ("cpu", lambda x: x[x > 0]),
        ("cpu", lambda x: x.nonzero()),
        ("cpu", lambda x: x + torch.tensor([1.0])),
        ("meta", lambda x: x[torch.arange(2)]),
    ],
)
def test_the_watch_catches_what_it_is_for(device, fault):
    x = torch.ones(3, device=device)
    with pytest.raises(AssertionError), Watch(device):
        fault(x)


def traced(function):
    """Like a CUDA graph: the ops of one call, with every Python value frozen and one output."""
    graph, outputs = make_fx(function)(), function()
    return lambda: tree_map(torch.Tensor.copy_, outputs, graph())


def speed_up(engine, recorder=traced):
    """Returns the model's runner."""
    worker = engine._worker
    [(lane, runner)], worker.recorder = worker.runners.items(), lambda: recorder
    worker.speed_up(lane)
    return runner


@pytest.mark.parametrize("family", ["t2s", pytest.param("sovits", marks=pytest.mark.full)])
def test_a_step_traced_once_and_replayed_equals_the_eager_one(family):
    model, rng = FAMILIES[family]("cpu"), random.Random(0)
    requests = [random_request(rng, "|" if family == "t2s" else "? ", 30) for _ in range(8)]

    async def scenario(engine):
        eager = [await hear(engine, request) for request in requests]
        runner = speed_up(engine)
        for graphs in (runner.vocoder_graphs, runner.batch.prefill_graphs):
            graphs.use(None)  # tracing every shape would take minutes
        assert engine.health()["graphs"]
        return eager, await asyncio.gather(*(hear(engine, request) for request in requests))

    for eager, replayed in zip(*run(model, scenario, max_batch=5), strict=True):
        torch.testing.assert_close(replayed, eager, atol=1e-3, rtol=0)


class Replayed(ShapeGraphs):
    """Pads as on CUDA, and checks each function's ops in place of recording them."""

    def __init__(self):
        self.use(lambda function: function)
        self.calls = {}

    def run(self, function, *args):
        self.calls[function.__name__] = function, args
        return super().run(function, *args)


@pytest.mark.parametrize("family", ["starter", pytest.param("sovits", marks=pytest.mark.full)])
def test_prefill_and_vocoder_are_the_same_in_buckets_and_can_be_graphs(family, monkeypatch):
    monkeypatch.setattr(native, "library", lambda: None)  # so that torch sees every op, as on CUDA
    model, rng = FAMILIES[family]("cpu"), random.Random(1)
    requests = [random_request(rng, "? ", 50) for _ in range(5)]
    graphs = Replayed()

    async def scenario(engine):
        eager = [await hear(engine, request) for request in requests]
        [(lane, runner)] = engine._worker.runners.items()
        runner.batch.prefill_graphs = graphs
        engine._worker.runners[lane] = runner._replace(vocoder=model.vocoder(8, graphs))
        return eager, await asyncio.gather(*(hear(engine, request) for request in requests))

    for eager, bucketed in zip(*run(model, scenario, max_batch=8), strict=True):
        torch.testing.assert_close(bucketed, eager, atol=1e-3, rtol=0)
    assert graphs.recorder and {"_read", "_voice"} <= graphs.calls.keys()
    for function, args in graphs.calls.values():
        before = tree_map_only(torch.Tensor, torch.clone, args)
        with torch.inference_mode(), Watch("cpu"):
            function(*args)
        torch.testing.assert_close(args, before, atol=0, rtol=0)


def test_a_shape_is_replayed_with_new_values_and_a_wrong_replay_is_never_used(caplog):
    calls = []

    def scale(x, factor):
        calls.append(factor)
        return x * factor

    graphs = ShapeGraphs()
    graphs.use(traced)
    first = [graphs.run(scale, torch.ones(2), factor) for factor in (2, 3)]
    calls.clear()
    later = [graphs.run(scale, torch.full((2,), value), 2) for value in (5.0, 7.0)]
    assert [x[0] for x in first + later] == [2, 3, 10, 14] and not calls

    graphs.use(lambda function: lambda: function() + 1)
    assert [graphs.run(scale, torch.ones(1), 2) for _ in range(2)] == [2, 2]
    assert "without graphs" in caplog.text


def test_buckets_cover_every_size_with_few_fillers():
    for rows in (1, 3, 16, 17, 256):
        sizes = buckets(rows)
        assert sizes == sorted(set(sizes)) and sizes[-1] == rows
        assert all(min(s for s in sizes if s >= n) - n < 16 for n in range(1, rows + 1))


def stale(function):
    result = function()
    return lambda: result


@pytest.mark.parametrize("fault", ["kernel", "graph"])
def test_a_failed_self_test_falls_back_and_says_so(fault, monkeypatch, caplog):
    model, name = FAMILIES["t2s"]("cpu"), "stretto::add_layer_norm"
    twin = backend.twins[name]

    async def scenario(engine):
        request = Request(text="text", seed=0, max_new_tokens=20)
        expected = await hear(engine, request)
        monkeypatch.setitem(backend.twins, name, lambda *args: twin(*args) + (fault == "kernel"))
        speed_up(engine, stale if fault == "graph" else traced)
        assert (await hear(engine, request)).tolist() == expected.tolist()
        return engine.health()

    with backend.using("auto"):
        health = run(model, scenario)
    assert (health["kernels"], health["graphs"]) == ("torch", False)
    assert ("add_layer_norm" if fault == "kernel" else "replayed") in health["fallback"]
    assert "SELF-TEST FAILED" in caplog.text
