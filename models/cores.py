"""Keeps torch's CPU threads to the cores that this process can really have.

An op ends when its last thread does. With more threads than free cores, the others spin at every
barrier until that one is scheduled, which is far slower than doing without it.
"""

from __future__ import annotations

import math
import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

CGROUP, STAT = Path("/sys/fs/cgroup"), Path("/proc/stat")
_HAS_STAT = STAT.exists()  # only Linux has it, and a service's sandbox may hide it
SAMPLE_SECONDS = 0.25
TOLERATED_LOAD = 0.35  # the share of a core that other programs may take without costing a thread


class Usage(NamedTuple):
    at: float
    others: float  # the CPU seconds that other programs have had on this process's cores


class FreeCores:
    """Counts the cores that other programs left alone in the last interval."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._last, self._free = self._usage(), len(self._cores)

    def count(self) -> int:
        if time.monotonic() - (last := self._last).at >= SAMPLE_SECONDS:
            self._last = now = self._usage()
            taken = (now.others - last.others) / (now.at - last.at)
            self._free = max(math.floor(len(self._cores) - taken + TOLERATED_LOAD), 1)
        return self._free

    def _usage(self) -> Usage:
        """Programs with a lower priority give way, so their time is not counted."""
        names = {f"cpu{core}" for core in self._cores}
        rows = (line.split(maxsplit=4) for line in STAT.read_text().splitlines())
        ticks = sum(int(row[1]) + int(row[3]) for row in rows if row[0] in names)  # user, system
        return Usage(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())


def quota() -> float:
    """The cores' worth of time that the container may use."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (CGROUP / files[0]).exists():
            allowed, period = " ".join((CGROUP / name).read_text() for name in files).split()
            return int(allowed) / int(period) if allowed.isdecimal() else math.inf
    return math.inf


@cache
def most_threads() -> int:
    """Torch's own setting, which follows `OMP_NUM_THREADS` but knows nothing of a quota."""
    return max(int(min(torch.get_num_threads(), quota())), 1)


def fit_threads() -> None:
    """Set the calling thread's team for its next piece of work."""
    threads = most_threads()
    if threads > 1 and _HAS_STAT:
        threads = min(threads, _free_cores().count())
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)


_free_cores = cache(FreeCores)
