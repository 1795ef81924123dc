"""How many rows fit: one budget for weights, caches, vocoder state and working memory."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection
from pathlib import Path

import torch

from stretto.models.contract import Spec
from stretto.models.errors import LoadError

log = logging.getLogger(__name__)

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


def rows_that_fit(specs: Collection[Spec], max_batch: int | None, budget: int | None) -> int:
    """The size of each cache and of each vocoder's pool."""
    first = next(iter(specs))
    device = first.device
    weights = sum(spec.weight_bytes for spec in specs)
    there = torch.cuda.mem_get_info(device)[0] + weights if device.type == "cuda" else host_bytes()
    budget = min(budget or int(DEFAULT_SHARE * there), there)

    row = sum(shape.row_bytes(first.dtype) for shape in {spec.cache for spec in specs})
    row += sum(spec.slot_bytes for spec in specs)
    fixed = weights + WORKING_BYTES[device.type] + row  # the scratch row
    rows = min((budget - fixed) // row, max_batch or DEFAULT_ROWS[device.type])
    if rows < 1:
        raise LoadError(
            f"These models need {-(-(fixed + row) // MIB)} MiB to serve one request, and the "
            f"budget is {budget // MIB} MiB. Raise --memory, or load fewer models."
        )
    if max_batch and rows < max_batch:
        log.warning("The memory budget has room for %d of the %d rows asked for.", rows, max_batch)
    log.info(
        "Cache: %d rows of %s columns. With weights and working memory, %d of %d MiB.",
        rows,
        " and ".join(str(shape.columns) for shape in {spec.cache for spec in specs}),
        (fixed + rows * row) // MIB,
        budget // MIB,
    )
    return rows
