"""Threads for work beside the engine's step: text, voices, recordings and loading."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

from stretto.models.cores import fit_threads

Result = TypeVar("Result")

NICENESS = 7  # about a sixth of a core that the step also wants
OMP_PAUSE_SOFT = 1


class _Thread(threading.local):
    device = torch.device("cpu")


_thread = _Thread()


class DeviceThreads(ThreadPoolExecutor):
    """Long-lived threads, since cuDNN's plans belong to a thread and are never freed.

    On CUDA they work on a stream of their own, which no graph capture waits for, and a result is
    complete when it is returned. `background` threads give way to the others on a CPU.
    """

    def __init__(
        self, name: str, device: torch.device, count: int = 1, *, background: bool = False
    ) -> None:
        super().__init__(count, name, _prepare, (name, device, background))
        self._device = device

    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        def run() -> Result:
            fit_threads()
            with torch.inference_mode():
                result = work(*args, **kwargs)
            hand_over(self._device)
            return result

        return super().submit(run)


def use_stream(name: str, device: torch.device) -> None:
    """Tie this thread to a device, and on CUDA to the stream of that name."""
    _thread.device = device
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.set_stream(_stream(name, device))


def thread_device() -> torch.device:
    """The one that this thread is tied to, or else the CPU."""
    return _thread.device


def wait_for_device(device: torch.device) -> None:
    """Wait for this thread's CUDA work, so that a thread on another stream can use its results."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def hand_over(device: torch.device) -> None:
    """End a piece of work on another thread than the step's.

    On a CPU, dismiss this thread's OpenMP team. With more team members about than cores, OpenMP
    puts the step's to sleep between ops, and waking them makes a step half as long again.
    """
    wait_for_device(device)
    if device.type == "cpu" and (pause := _openmp_pause()):
        pause(OMP_PAUSE_SOFT)


def _prepare(name: str, device: torch.device, background: bool) -> None:
    use_stream(name, device)
    if background and device.type == "cpu" and sys.platform == "linux":
        os.nice(NICENESS)  # which on Linux is a thread's, and its children's


@cache
def _stream(name: str, device: torch.device) -> torch.cuda.Stream:
    """Torch hands out the same streams again after 32, so each name asks only once."""
    return torch.cuda.Stream(device)


@cache
def _openmp_pause() -> Callable[[int], int] | None:
    """GNU's only, where it affects the calling thread alone."""
    try:
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all
    except (OSError, AttributeError):
        return None
