"""What this machine's CPU can do at best, and a fair way to time things against it."""

import statistics
import time

import torch

from stretto.engine.device.host import prepare_device_thread
from stretto.kernels.linear import pack_linears


def medians(*functions, rounds):
    """Each function's median seconds. They take turns, so that all meet the same disturbances."""

    def seconds(function):
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    times = [[seconds(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def measure_machine():
    """Bytes read, and floating-point operations, in a second: the best of torch's and ours."""
    prepare_device_thread(torch.device("cpu"))
    large, x = torch.ones(2**27), torch.randn(1536, 1024)
    plain, packed = (torch.nn.Sequential(torch.nn.Linear(1024, 2048)) for _ in range(2))
    pack_linears(packed)
    reading, *multiplying = medians(large.sum, lambda: plain(x), lambda: packed(x), rounds=15)
    bandwidth, rate = large.nbytes / reading, 2 * x.numel() * 2048 / min(multiplying)
    threads = torch.get_num_threads()
    print(f"{threads} threads: {bandwidth / 1e9:.0f} GB/s, {rate / 1e9:.0f} GFLOPS")
    return bandwidth, rate
