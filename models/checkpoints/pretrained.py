"""Checkpoints that transformers itself loads."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from stretto.models.checkpoints import hub
from stretto.models.errors import LoadError
from stretto.models.source import Source

WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"  # of weights in several files


def locate(source: Source, repository: str, *files: str) -> Path:
    """The folder with the model. From the hub, `files` are fetched, and those that INDEX lists."""
    if not find_spec("transformers"):
        raise LoadError("Transcription needs transformers: pip install 'stretto[transcribe]'")
    if source.folder:
        return source.folder
    paths = {name: hub.fetch(repository, name, source.revision) for name in ("config.json", *files)}
    if INDEX in paths:
        for shard in sorted(set(json.loads(paths[INDEX].read_bytes())["weight_map"].values())):
            hub.fetch(repository, shard, source.revision)
    return paths["config.json"].parent


@contextmanager
def reading(folder: Path) -> Iterator[Any]:
    """Gives the transformers package, and blames the folder for what it raises."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # its own, json's, safetensors' and the OS's
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise LoadError(f"The model in {folder} cannot be loaded: {cause}") from error


def network(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """transformers would leave a missing tensor at a random value, and only warn."""
    loaded, report = kind.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise LoadError(f"The checkpoint lacks the tensor {missing[0]}.")
    return loaded.requires_grad_(False).eval()
