"""Builds the CPU kernels in `c/` for this machine's processor, once, and calls them.

They are optional: without a C compiler that has OpenMP, the twins and torch do their work.
"""

from __future__ import annotations

import ctypes
import hashlib
import logging
import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

SOURCES = Path(__file__).parent / "c"
FLAGS = ("-O3", "-march=native", "-fopenmp", "-fPIC", "-ffp-contract=fast", "-Wno-psabi")
PANEL = 16  # output channels that the matrix product makes at once


@cache
def library() -> ctypes.CDLL | None:
    try:
        return _load([*shlex.split(os.environ.get("CC") or "cc"), *FLAGS])
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().partition("\n")[0]
        log.warning("No CPU kernels, so a CPU runs at about half speed. Install gcc. (%s)", cause)
        return None


def call(name: str, *args: Any) -> None:
    """Run a kernel on torch's threads, with integers and the addresses of tensors."""
    words = [arg if type(arg) is int else arg.data_ptr() for arg in args]
    _function(name, len(words) + 1)(torch.get_num_threads(), *words)


@cache
def _function(name: str, words: int) -> Any:
    function = getattr(library(), name)
    function.argtypes, function.restype = [ctypes.c_long] * words, None
    return function


def panels(weight: Tensor) -> Tensor:
    """[..., outputs, inputs] as the kernels read it: [..., outputs / PANEL, inputs, PANEL]."""
    return weight.unflatten(-2, (-1, PANEL)).mT.contiguous()


def _load(compiler: list[str]) -> ctypes.CDLL:
    def run(*args: str | Path) -> str:
        options: dict[str, Any] = {"capture_output": True, "check": True, "text": True}
        return subprocess.run([*compiler, *args], **options).stdout

    # The compiler's macros name its version and the processor's features, so machines that share
    # a cache folder never run each other's build.
    key = hashlib.sha256((" ".join(compiler) + run("-dM", "-E", "-xc", os.devnull)).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        key.update(source.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "stretto"  # noqa: PTH111
    built = folder / f"kernels-{key.hexdigest()[:16]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(built))

    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if os.access(folder, os.W_OK) else None) as scratch:
        fresh = Path(scratch) / built.name
        run("-shared", *sorted(SOURCES.glob("*.c")), "-lm", "-o", fresh)
        loaded = ctypes.CDLL(str(fresh))
        with suppress(OSError):  # a cache that cannot be written only costs the next start time
            fresh.replace(built)
        return loaded
