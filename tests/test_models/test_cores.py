"""Torch's threads follow a container's quota, and the cores that other programs leave."""

import math
import os
import sys
from types import SimpleNamespace

import pytest
import torch

from stretto.models import cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's files")


@pytest.mark.parametrize(
    ("files", "quota", "threads"),
    [
        ({}, math.inf, 8),
        ({"cpu.max": "max 100000\n"}, math.inf, 8),
        ({"cpu.max": "250000 100000\n"}, 2.5, 2),
        ({"cpu.max": "50000 100000\n"}, 0.5, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3, 3),
    ],
)
def test_a_quota_bounds_the_threads(files, quota, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert (cores.quota(), cores.most_threads.__wrapped__()) == (quota, threads)


def test_only_other_programs_on_our_cores_at_our_priority_cost_threads(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, own=0.0, ticks=0.0, niced=0.0)
    time = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.own)
    monkeypatch.setattr(cores, "time", time)
    monkeypatch.setattr(cores, "STAT", tmp_path / "stat")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})

    def spend(own=0, others=0, niced=0):
        clock.now, clock.own = clock.now + 1, clock.own + own
        clock.ticks += (own + others) * os.sysconf("SC_CLK_TCK") / 4
        clock.niced += niced * os.sysconf("SC_CLK_TCK") / 4
        lines = [f"cpu{n} {clock.ticks:.0f} {clock.niced:.0f} 0 5 0" for n in range(4)]
        cores.STAT.write_text("\n".join([*lines, f"cpu4 {clock.now * 100:.0f} 0 0 0 0", "ctxt 1"]))

    spend()
    free, counts = cores.FreeCores(), []
    for load in [(4, 0), (2, 2), (3.8, 0.2), (1, 0, 3), (0.5, 3.5), (1, 0)]:
        spend(*load)
        counts.append(free.count())
    assert counts == [4, 2, 4, 4, 1, 4]
