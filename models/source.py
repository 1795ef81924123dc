"""What a family is told when it is asked to load."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch

from stretto.models.precision import Need, choose_dtype
from stretto.models.text.lexicon import Lexicon


@dataclass(frozen=True, kw_only=True)
class Source:
    """Exactly one of `name`, `folder` and `files` says where the model is."""

    name: str | None = None  # a known name or hub id
    revision: str | None = None
    folder: Path | None = None
    files: tuple[Path, ...] = ()

    device: torch.device
    dtype: torch.dtype | None  # the user's choice; `dtype_for` gives each network's
    lexicon: Lexicon | None = None
    neighbours: tuple[Path, ...] = ()  # the server's other model folders, for parts in common

    def dtype_for(self, need: Need) -> torch.dtype:
        return choose_dtype(need, self.device, self.dtype)
