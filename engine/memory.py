"""One budget for weights, caches, vocoder state and working memory."""

from __future__ import annotations

import os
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
# Activations and graphs. Batches are bounded by their time, which bounds these too.
WORKING_BYTES = {"cpu": 256 * MIB, "cuda": 2048 * MIB}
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
    """Does the sums. `rows` is the size of each cache, and of its models' vocoder pools."""

    def __init__(self, spec: Spec | Recogniser, limit: int | None, max_batch: int | None) -> None:
        device, there = spec.device, host_bytes()
        if device.type == "cuda":
            there = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        self.limit = min(limit or int(DEFAULT_SHARE * there), there)
        self.most_rows = max_batch or DEFAULT_ROWS[device.type]
        self.rows: dict[CacheShape, int] = {}
        self._working, self._dtype = WORKING_BYTES[device.type], spec.dtype

    def reserve(self, size: int) -> None:
        """Set memory aside, before any cache is sized."""
        self._working += size

    def used(self, specs: Collection[Spec], more_rows: Mapping[CacheShape, int] = {}) -> int:
        rows = {**self.rows, **more_rows}
        shared = {part: size for spec in specs for part, size in spec.shared_bytes.items()}
        caches = sum((count + 1) * shape.row_bytes(self._dtype) for shape, count in rows.items())
        own = sum(spec.weight_bytes + rows[spec.cache] * spec.slot_bytes for spec in specs)
        return self._working + sum(shared.values()) + caches + own

    def fit(self, specs: Collection[Spec], share: float) -> None:
        """Size the caches that `specs` lack, with `share` of what they leave of the budget."""
        new = {spec.cache for spec in specs} - self.rows.keys()
        least, next_up = (self.used(specs, dict.fromkeys(new, rows)) for rows in (1, 2))
        if least > self.limit:
            raise LoadError(
                f"These models need {-(-least // MIB)} MiB to serve one request, and the budget "
                f"is {self.limit // MIB} MiB. Raise --memory, or load fewer models."
            )
        if new:
            extra = int(share * (self.limit - least)) // (next_up - least)
            self.rows |= dict.fromkeys(new, min(1 + extra, self.most_rows))
