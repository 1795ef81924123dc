"""Registers the ops with torch, and sends each call to a kernel or to its twin."""

import functools
import importlib
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch

from stretto.kernels import native

Backend = Literal["auto", "triton", "torch"]

_library = torch.library.Library("stretto", "DEF")
_backend: Backend = "auto"
twins: dict[str, Callable[..., Any]] = {}  # by the op's full name


class _Thread(threading.local):
    twinned: Collection[str] = ()
    tf32 = False


_thread = _Thread()


def current() -> Backend:
    """The backend that `use` last set."""
    return _backend


def use(name: Backend) -> None:
    """Choose the backend for the whole process.

    "auto" is Triton for CUDA tensors, and C where there is any for CPU tensors. "triton" takes CPU
    tensors only under `TRITON_INTERPRET=1`. Most twins read tensors on the host, so a CUDA graph
    cannot capture them.
    """
    global _backend
    if name not in get_args(Backend):
        raise ValueError(f"Unknown kernel backend {name!r}: choose from {get_args(Backend)}")
    _backend = name


@contextmanager
def using(name: Backend) -> Iterator[None]:
    """`use(name)` until the block ends."""
    previous = _backend
    use(name)
    try:
        yield
    finally:
        use(previous)


@contextmanager
def twinning(names: Collection[str]) -> Iterator[None]:
    """Send these ops, by their full names, to their twins: on this thread, until the block ends."""
    previous, _thread.twinned = _thread.twinned, names
    try:
        yield
    finally:
        _thread.twinned = previous


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Let Triton's float32 convolution multiply in TF32: on this thread, until the block ends."""
    previous, _thread.tf32 = _thread.tf32, allowed
    try:
        yield
    finally:
        _thread.tf32 = previous


def allows_tf32() -> bool:
    return _thread.tf32


def allows_native() -> bool:
    """Whether a layer may call a C kernel in place of its op, which nothing would then see."""
    return _backend == "auto" and not _is_watched()


def _is_watched() -> bool:
    """Whether this thread is in a dispatch mode. Torch's public flag is shared by all threads."""
    return torch._C._len_torch_dispatch_stack() > 0


def define(
    schema: str,
    *,
    twin: Callable[..., Any],
    fake: Callable[..., Any],
    triton_module: str | None = None,
    compiled: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register an op in the `stretto` namespace, and return a function that calls it.

    `fake` gives the shapes of the results. `triton_module` names the module of this package that
    holds the Triton launcher, a function with the op's name. `compiled` is for float32 on a CPU.
    """
    name = _library.define(schema)
    twins[full_name := f"stretto::{name}"] = twin

    @functools.cache
    def launcher() -> Callable[..., Any]:
        if triton_module is None:
            return twin
        return getattr(importlib.import_module(f"{__package__}.{triton_module}"), name)

    def on_cpu(*args: Any) -> Any:
        if _backend == "auto" and compiled and args[0].dtype == torch.float32 and native.library():
            return compiled(*args)
        kernel = _backend == "triton" and full_name not in _thread.twinned
        return launcher()(*args) if kernel else twin(*args)

    def on_cuda(*args: Any) -> Any:
        # Triton launches on the current device, wherever the tensors are.
        with torch.cuda.device_of(args[0]):
            kernel = _backend != "torch" and full_name not in _thread.twinned
            return launcher()(*args) if kernel else twin(*args)

    # `torch.library.custom_op` would do this too, but wraps every call in several Python layers.
    _library.impl(name, on_cpu, "CPU")
    _library.impl(name, on_cuda, "CUDA")
    torch.library.register_fake(full_name, fake, lib=_library)
    op = getattr(torch.ops.stretto, name).default

    def call(*args: Any) -> Any:
        """A CPU's step runs eagerly, so it skips the dispatcher unless something is watching."""
        return on_cpu(*args) if args[0].is_cpu and not _is_watched() else op(*args)

    return call
