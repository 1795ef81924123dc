"""Counts the launches and the memory traffic of a vocoder, on the meta device, in 16 bits."""

from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
NO_LAUNCH = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view}


class Cost(NamedTuple):
    launches: int
    megabytes: float  # for a second of audio


class Traffic(TorchDispatchMode):
    """A launch is any op but a view or a bare allocation. Its bytes are its inputs and outputs.

    Of a pool, only the rows that an op reads and writes are counted.
    """

    def __init__(self):
        super().__init__()
        self.launches = self.bytes = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.is_view or op.overloadpacket in NO_LAUNCH:
            return result
        named = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
        if op is torch.ops.stretto.packed_conv.default:
            for name in ("tails", "residual_tails"):
                if named[name] is not None:
                    named[name] = named[name][:1].expand(2 * len(named["chunks"]), -1)
        elif op.overloadpacket in (aten.index, aten.index_select):
            named["self"] = result
        leaves = tree_leaves((named, kwargs, result))
        self.launches += 1
        self.bytes += sum(leaf.nbytes for leaf in leaves if isinstance(leaf, torch.Tensor))
        return result


@torch.inference_mode()
def count(stage, network, sample_rate):
    """The cost of the network alone and of its whole stage, in the largest bucket."""
    size, traffic, marks = stage.buckets[-1], Traffic(), []
    inputs = [torch.from_numpy(array).to("meta") for array in stage.blank(size)]

    def mark(*_):
        marks.append((traffic.launches, traffic.bytes))

    with network.register_forward_pre_hook(mark), network.register_forward_hook(mark), traffic:
        seconds = stage.function(size, *inputs).numel() / sample_rate
    (launches_before, bytes_before), (launches_after, bytes_after) = marks
    return (
        Cost(launches_after - launches_before, (bytes_after - bytes_before) / seconds / 1e6),
        Cost(traffic.launches, traffic.bytes / seconds / 1e6),
    )
