"""What stands in for CUDA graphs on a CPU, and a short way to run a vocoder."""

from collections import Counter

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stretto.engine.device.executor import Executor, GraphExecutor, all_buckets
from stretto.models.contract import Chunks
from stretto.models.program import Program
from stretto.models.threads import wait_for_device

aten = torch.ops.aten
CPU = torch.device("cpu")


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


class Ops(TorchDispatchMode):
    """Counts every tensor op by name, views and allocations included."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.counts[str(op)] += 1
        return op(*args, **(kwargs or {}))


# Recorders, for `GraphExecutor`.


def padded(function):
    """Runs the function for each replay, so only the buckets and the buffers are as on CUDA."""
    return function


def watched(function):
    """The same, and fails on whatever a graph could not hold."""

    def replay():
        with Watch("cpu"):
            function()

    return replay


def traced(function):
    """Like a graph: the ops of the first replay, with every Python value frozen."""
    graphs = []
    return lambda: graphs[0]() if graphs else graphs.append(make_fx(function)())


def skipped(function):
    """A replay does nothing, which leaves the host's work."""
    return lambda: None


def executor_for(vocoder, recorder=None, device=CPU):
    if recorder is None:
        return Executor(vocoder.hop, torch.float32, device)
    with torch.inference_mode():
        return GraphExecutor(
            all_buckets(vocoder.stages), vocoder.hop, torch.float32, device, recorder
        )


@torch.inference_mode()
def decode(vocoder, chunks, executor=None):
    """Each `Chunk`'s samples. By default it runs eagerly on the CPU."""
    program = Program()
    begins, ends = vocoder.plan(Chunks.of(chunks), program)
    executor = executor or executor_for(vocoder)
    output = executor.run(program)
    wait_for_device(executor.device)
    samples = output.numpy().ravel()
    return [samples[begin:end] for begin, end in zip(begins, ends, strict=True)]
