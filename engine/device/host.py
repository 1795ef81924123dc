"""Settings of the process and of its threads that speed or exactness depend on."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Callable
from functools import cache

import torch

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # glibc's mallopt
MIB = 2**20
OMP_PAUSE_SOFT = 1
SWITCH_SECONDS = 0.0002


def prepare_device_thread(device: torch.device) -> None:
    # Each op gives up the GIL. By default, a busy thread would keep it for 5 ms every time.
    sys.setswitchinterval(min(sys.getswitchinterval(), SWITCH_SECONDS))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))
    elif platform.libc_ver()[0] == "glibc":
        # By default every large activation goes back to the kernel when freed, and the next one
        # is faulted in page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MIB)
        mallopt(M_TRIM_THRESHOLD, 256 * MIB)
        mallopt(M_TOP_PAD, 64 * MIB)


def wait_for_device(device: torch.device) -> None:
    """Wait for this thread's CUDA work, so that a thread on another stream can use its results."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def hand_over(device: torch.device) -> None:
    """End a piece of work on another thread than the device's.

    On a CPU, dismiss this thread's OpenMP team. With more team members about than cores, OpenMP
    puts the device's to sleep between ops, and waking them makes a step half as long again.
    """
    wait_for_device(device)
    if device.type == "cpu" and (pause := _openmp_pause()):
        pause(OMP_PAUSE_SOFT)


@cache
def _openmp_pause() -> Callable[[int], int] | None:
    """GNU's only, where it affects the calling thread alone."""
    try:
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all
    except (OSError, AttributeError):
        return None
