"""Settings of the process and of its threads that speed or exactness depend on."""

from __future__ import annotations

import ctypes
import platform
import sys

import torch

from stretto.models.threads import use_stream

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # glibc's mallopt
MIB = 2**20
# Each op or replay gives up the GIL. By default, a busy thread would keep it for 5 ms every time.
SWITCH_SECONDS = {"device": 0.0002, "decoder": 0.001, "vocoder": 0.001}


def prepare_device_thread(device: torch.device, name: str = "device") -> None:
    use_stream(name, device)
    sys.setswitchinterval(min(sys.getswitchinterval(), SWITCH_SECONDS[name]))
    if platform.libc_ver()[0] == "glibc":
        # By default every large array goes back to the kernel when freed, and the next one is
        # faulted in page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MIB)
        mallopt(M_TRIM_THRESHOLD, 256 * MIB)
        mallopt(M_TOP_PAD, 64 * MIB)


def configure_cuda() -> None:
    torch.backends.cudnn.allow_tf32 = False  # float32 is chosen to get float32's results
    # On Hopper, 16-bit attention would go to cuDNN, which builds a plan for each new length.
    torch.backends.cuda.enable_cudnn_sdp(False)
