"""Reading a folder as transformers saves it, without letting its files choose what code runs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.checkpoints.weights import read_safetensors
from stretto.models.errors import LoadError, blaming

READERS = {"pytorch_model.bin": read_torch, "model.safetensors": read_safetensors}


def read_weights(folder: Path) -> tuple[Path, dict[str, Tensor]]:
    """The folder's weight file, and the tensors in it."""
    for name, read in READERS.items():
        if (path := folder / name).exists():
            with blaming(path):
                return path, check_tensors(read(path))
    raise LoadError(f"{folder} holds neither {' nor '.join(READERS)}.")


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{path} is not valid JSON: {error}. Download it again.") from error
    if not isinstance(fields, dict):
        raise LoadError(f"{path} does not hold a JSON object.")
    return fields


def size_in(config: dict[str, Any], key: str, most: int) -> int:
    size = config.get(key)
    if type(size) is not int or not 0 < size <= most:
        raise LoadError(f"The config's {key} is not a whole number from 1 to {most}.")
    return size
