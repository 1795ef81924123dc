"""One budget for weights, caches, vocoder state and working memory."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from stretto.engine.cells import headroom
from stretto.kernels.cache import CacheShape
from stretto.models.contract import Spec
from stretto.models.errors import LoadError
from stretto.models.recognition import Recogniser

MIB = 2**20
DEFAULT_ROWS = {"cpu": 32, "cuda": 256}
DEFAULT_SHARE = {"cpu": 0.8, "cuda": 0.9}  # of the memory there is
SENTENCE_COLUMNS = 400  # a row's first width, for a sentence of 4 s in a voice of 5 s
ELASTIC_SHARE = 0.15  # for the cache of a model whose vocoder state takes far more
# A segment keeps its slot after its row. On a GPU the vocoder runs beside the steps, and behind.
SLOTS_PER_ROW = {"cpu": 1, "cuda": 1.5}
# Activations outside graphs. On a CPU, batches are bounded by their time, which bounds these too.
# On a GPU they are those of one voice or text being encoded: HuBERT takes 133 MiB for 10 s.
WORKING_BYTES = {"cpu": 256 * MIB, "cuda": 512 * MIB}
GRAPH_BYTES = {"cpu": 0, "cuda": 1280 * MIB}  # a model's pools, until they have been measured
CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def device_bytes(device: torch.device) -> int:
    """What this process can have: of a card, of the machine, or of its container."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CONTAINER_LIMITS:
        if path.exists() and (text := path.read_text().strip()).isdecimal():
            sizes.append(int(text))
    return min(sizes)


class CacheSize(NamedTuple):
    rows: int
    cells: int

    @classmethod
    def of(cls, shape: CacheShape, rows: int, width: int) -> CacheSize:
        """For rows that are this wide on average, any of which may grow to be whole."""
        spare = headroom(shape.columns)
        return cls(rows, min(rows * shape.columns, max(rows * width, spare) + spare))


class Budget:
    """Divides the device's memory between weights, caches, vocoder state and graphs."""

    def __init__(self, spec: Spec | Recogniser, limit: int | None, max_batch: int | None) -> None:
        device, there = spec.device, device_bytes(spec.device)
        self.limit = min(limit or int(DEFAULT_SHARE[device.type] * there), there)
        self.most_rows = max_batch or DEFAULT_ROWS[device.type]
        self.caches: dict[CacheShape, CacheSize] = {}
        self._graph_bytes: dict[tuple[CacheShape, int], int] = {}  # by `_kind_of` model
        self._working, self._kind = WORKING_BYTES[device.type], device.type

    def reserve(self, size: int) -> None:
        """Set memory aside, before any cache is sized."""
        self._working += size

    def record_graphs(self, spec: Spec, size: int) -> None:
        """What this model's pools were measured to take, and so any like it will."""
        self._graph_bytes[_kind_of(spec)] = size

    def slots(self, rows: int) -> int:
        """The vocoder slots of a model whose cache has these rows."""
        return int(rows * SLOTS_PER_ROW[self._kind])

    def own_bytes(self, spec: Spec, rows: int | None = None) -> int:
        """What a model shares with no other."""
        graphs = self._graph_bytes.get(_kind_of(spec), GRAPH_BYTES[self._kind])
        slots = self.slots(rows or self.caches[spec.cache].rows)
        return spec.weight_bytes + slots * spec.slot_bytes + graphs

    def used(self, specs: Collection[Spec], more: Mapping[CacheShape, CacheSize] = {}) -> int:
        sizes = {**self.caches, **more}
        shared = {part: size for spec in specs for part, size in spec.shared_bytes.items()}
        columns = {spec.cache: spec.cache.column_bytes(spec.dtype) for spec in specs}
        caches = sum((sizes[shape].cells + 1) * each for shape, each in columns.items())
        own = sum(self.own_bytes(spec, sizes[spec.cache].rows) for spec in specs)
        return self._working + sum(shared.values()) + caches + own

    def fit(self, specs: Collection[Spec], share: float, whole_rows: int | None = None) -> None:
        """Size the caches that `specs` lack, with `share` of what they leave of the budget.

        They get as many rows as can each hold a sentence, and then as much width as is left. With
        `whole_rows`, they get at most so many, all whole.
        """
        new = {spec.cache for spec in specs} - self.caches.keys()
        widest = max((shape.columns for shape in new), default=1)

        def sizes(rows: int, width: int) -> dict[CacheShape, CacheSize]:
            return {shape: CacheSize.of(shape, rows, width) for shape in new}

        least = self.used(specs, sizes(1, widest))
        if least > self.limit:
            raise LoadError(
                f"These models need {-(-least // MIB)} MiB to serve one request, and the budget "
                f"is {self.limit // MIB} MiB. Raise --memory, or load fewer models."
            )
        if elastic := sum(spec.elastic for spec in specs):
            share *= 1 - (1 - ELASTIC_SHARE) * elastic / len(specs)
        allowed = least + share * (self.limit - least)

        def most(limit: int, choice: Callable[[int], dict[CacheShape, CacheSize]]) -> int:
            numbers = range(1, limit + 1)
            return bisect_right(numbers, allowed, key=lambda n: self.used(specs, choice(int(n))))

        narrowest = widest if whole_rows else SENTENCE_COLUMNS
        most_rows = min(self.most_rows, whole_rows or self.most_rows)
        rows = most(most_rows, lambda count: sizes(count, narrowest))
        self.caches |= sizes(rows, most(widest, lambda width: sizes(rows, width)))


def _kind_of(spec: Spec) -> tuple[CacheShape, int]:
    """Models with one decoder can have different vocoders."""
    return spec.cache, spec.slot_bytes
