"""One budget for weights, caches, vocoder state and working memory."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Collection, Mapping
from pathlib import Path

import torch

from stretto.kernels.cache import CacheShape
from stretto.models.contract import Spec
from stretto.models.errors import LoadError
from stretto.models.recognition import Recogniser

MIB = 2**20
DEFAULT_ROWS = {"cpu": 32, "cuda": 256}
DEFAULT_SHARE = 0.8  # of the memory there is
# A segment keeps its slot after its row. On a GPU the vocoder runs beside the steps, and behind.
SLOTS_PER_ROW = {"cpu": 1, "cuda": 1.5}
# Activations outside graphs. Batches are bounded by their time, which bounds these too.
WORKING_BYTES = {"cpu": 256 * MIB, "cuda": 1024 * MIB}
GRAPH_BYTES = {"cpu": 0, "cuda": 1280 * MIB}  # a model's pools, until they have been measured
CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def host_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CONTAINER_LIMITS:
        if path.exists() and (text := path.read_text().strip()).isdecimal():
            sizes.append(int(text))
    return min(sizes)


class Budget:
    """Divides the device's memory between weights, caches, vocoder state and graphs."""

    def __init__(self, spec: Spec | Recogniser, limit: int | None, max_batch: int | None) -> None:
        device, there = spec.device, host_bytes()
        if device.type == "cuda":
            there = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        self.limit = min(limit or int(DEFAULT_SHARE * there), there)
        self.most_rows = max_batch or DEFAULT_ROWS[device.type]
        self.rows: dict[CacheShape, int] = {}
        self.graph_bytes: dict[CacheShape, int] = {}  # of one model, once one has been recorded
        self._working, self._kind, self._dtype = WORKING_BYTES[device.type], device.type, spec.dtype

    def reserve(self, size: int) -> None:
        """Set memory aside, before any cache is sized."""
        self._working += size

    def slots(self, rows: int) -> int:
        """The vocoder slots of a model whose cache has these rows."""
        return int(rows * SLOTS_PER_ROW[self._kind])

    def own_bytes(self, spec: Spec, rows: int | None = None) -> int:
        """What a model shares with no other."""
        graphs = self.graph_bytes.get(spec.cache, GRAPH_BYTES[self._kind])
        return (
            spec.weight_bytes + self.slots(rows or self.rows[spec.cache]) * spec.slot_bytes + graphs
        )

    def used(self, specs: Collection[Spec], more_rows: Mapping[CacheShape, int] = {}) -> int:
        rows = {spec.cache: more_rows.get(spec.cache) or self.rows[spec.cache] for spec in specs}
        shared = {part: size for spec in specs for part, size in spec.shared_bytes.items()}
        caches = sum((count + 1) * shape.row_bytes(self._dtype) for shape, count in rows.items())
        own = sum(self.own_bytes(spec, rows[spec.cache]) for spec in specs)
        return self._working + sum(shared.values()) + caches + own

    def fit(self, specs: Collection[Spec], share: float) -> None:
        """Size the caches that `specs` lack, with `share` of what they leave of the budget."""
        new = {spec.cache for spec in specs} - self.rows.keys()
        least = self.used(specs, dict.fromkeys(new, 1))
        if least > self.limit:
            raise LoadError(
                f"These models need {-(-least // MIB)} MiB to serve one request, and the budget "
                f"is {self.limit // MIB} MiB. Raise --memory, or load fewer models."
            )
        allowed, choices = least + share * (self.limit - least), range(1, self.most_rows + 1)
        rows = bisect_right(
            choices, allowed, key=lambda n: self.used(specs, dict.fromkeys(new, int(n)))
        )
        self.rows |= dict.fromkeys(new, rows)
