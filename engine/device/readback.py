"""Brings a run of steps' results to the host, without making the device wait for it."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Readback:
    """On CUDA the host stays one step behind: it queues a step, then waits for the one before."""

    def __init__(self, device: torch.device) -> None:
        self._cuda = device.type == "cuda"
        self._results: list[Tensor] = []
        self._pending: torch.cuda.Event | None = None

    def add(self, result: Tensor) -> None:
        """`result` may be overwritten by the next step."""
        copy = torch.empty(result.shape, dtype=result.dtype, pin_memory=self._cuda)
        self._results.append(copy.copy_(result, non_blocking=True))
        if self._cuda:
            copied = torch.cuda.current_stream(result.device).record_event()
            self._wait()
            self._pending = copied

    def result(self) -> NDArray[np.int64]:
        self._wait()
        return torch.stack(self._results).numpy()

    def _wait(self) -> None:
        if self._pending is not None:
            self._pending.synchronize()
