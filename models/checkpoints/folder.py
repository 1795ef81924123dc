"""A model's folder: the user's own, or one in the hub's cache."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.checkpoints.weights import read_safetensors
from stretto.models.errors import LoadError, blaming

READERS = {"pytorch_model.bin": read_torch, "model.safetensors": read_safetensors}


def find_files(
    folder: Path | None, repository: str, names: Sequence[str], revision: str | None
) -> list[Path]:
    """Files by their published names. With no folder, they come from the hub."""
    if folder is None:
        return hub.fetch_all(repository, names, revision)
    for name in names:
        if not (folder / name).is_file():
            raise LoadError(f"{folder} lacks {name}, which is in {repository} on the hub.")
    return [folder / name for name in names]


def read_weights(folder: Path) -> tuple[Path, dict[str, Tensor]]:
    """The weight file of a folder that transformers saved, and the tensors in it."""
    for name, read in READERS.items():
        if (path := folder / name).exists():
            with blaming(path):
                return path, check_tensors(read(path))
    raise LoadError(f"{folder} holds neither {' nor '.join(READERS)}.")
