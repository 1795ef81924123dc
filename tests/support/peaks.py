"""Measures the memory that tensors take, on any device, the meta device included."""

import weakref

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Peak(TorchDispatchMode):
    """`bytes` is the most that the tensors made within it have held at once."""

    def __init__(self):
        super().__init__()
        self.bytes, self._alive = 0, weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        for storage in _storages(result) - _storages((args, kwargs)):
            self._alive[storage] = storage.nbytes()
        self.bytes = max(self.bytes, sum(self._alive.values()))
        return result


def _storages(values):
    return {x.untyped_storage() for x in tree_leaves(values) if isinstance(x, Tensor)}
