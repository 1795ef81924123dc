"""Checkpoints that transformers itself loads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.config import read_json
from stretto.models.checkpoints.weights import Network
from stretto.models.errors import LoadError, first_line, require_extra
from stretto.models.source import Source

WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"  # of weights in several files


def locate(source: Source, repository: str, *files: str) -> Path:
    """The folder with the model. From the hub, `files` are fetched, and those that INDEX lists."""
    require_extra("transcribe", "transformers")
    if source.folder:
        return source.folder
    if INDEX in files:
        index = read_json(hub.fetch(repository, INDEX, source.revision))
        files += tuple(sorted(set(index["weight_map"].values())))
    return hub.fetch_all(repository, ("config.json", *files), source.revision)[0].parent


@contextmanager
def reading(folder: Path) -> Iterator[Any]:
    """Gives the transformers package, and blames the folder for what it raises."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # its own, json's, safetensors' and the OS's
        raise LoadError(f"The model in {folder} cannot be loaded: {first_line(error)}") from error


def network(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """Its tensors may be mapped from their files, so each part that is kept must be `placed`.

    transformers would leave a missing tensor at a random value, and only warn.
    """
    loaded, report = kind.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise LoadError(f"The checkpoint lacks the tensor {missing[0]}.")
    return loaded.requires_grad_(False).eval()


def placed(part: Network, device: torch.device) -> Network:
    """On the device, in memory of its own: a mapped tensor changes when its file is written."""
    part.to(device)
    for tensor in (*part.parameters(), *part.buffers()):
        if tensor.is_cpu:
            tensor.data = tensor.clone()
    return part
