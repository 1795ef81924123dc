"""Settings of the process and of the device's thread that speed or exactness depend on."""

from __future__ import annotations

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # glibc's mallopt
MIB = 2**20


def prepare_device_thread(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # float32 is chosen to get float32's results
    elif platform.libc_ver()[0] == "glibc":
        # By default every large activation goes back to the kernel when freed, and the next one
        # is faulted in page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MIB)
        mallopt(M_TRIM_THRESHOLD, 256 * MIB)
        mallopt(M_TOP_PAD, 64 * MIB)
