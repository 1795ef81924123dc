"""Reading a `.nemo` archive where it lies: nothing is unpacked, and nothing in it is run."""

from __future__ import annotations

import posixpath
import tarfile
from itertools import islice
from pathlib import Path
from typing import IO, Any

from stretto.models.checkpoints.pickles import unpickle
from stretto.models.errors import LoadError

CONFIG, WEIGHTS = "model_config.yaml", "model_weights.ckpt"
MOST_MEMBERS, MOST_CONFIG_BYTES, MOST_BYTES = 100, 2**20, 2**31


def read_nemo(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config and the state dict. Errors leave it to the caller to name the file."""
    try:
        with tarfile.open(path) as archive:
            files = _files(archive)
            return _config(files[CONFIG]), _weights(files[WEIGHTS])
    except (LoadError, ImportError):
        raise
    except Exception as error:  # each kind of compression has its own
        if isinstance(error, OSError) and error.strerror:
            raise LoadError(f"It cannot be read: {error.strerror}.") from error
        raise LoadError(
            "It is not a whole .nemo archive. Download it again, or in a clone run `git lfs pull`."
        ) from error


def _files(archive: tarfile.TarFile) -> dict[str, IO[bytes]]:
    files, total = {}, 0
    for member in islice(archive, MOST_MEMBERS):
        if (total := total + member.size) > MOST_BYTES:
            raise LoadError(f"Its contents are over the limit of {MOST_BYTES >> 30} GiB.")
        if member.isfile() and (file := archive.extractfile(member)):  # never a link
            files[posixpath.normpath(member.name)] = file
    for name in (CONFIG, WEIGHTS):
        if name not in files:
            raise LoadError(f"The archive has no file {name}.")
    return files


def _config(file: IO[bytes]) -> dict[str, Any]:
    import yaml

    if len(text := file.read(MOST_CONFIG_BYTES + 1)) > MOST_CONFIG_BYTES:
        raise LoadError(f"Its {CONFIG} is over the limit of {MOST_CONFIG_BYTES >> 20} MiB.")
    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise LoadError(f"Its {CONFIG} is not plain YAML.") from error
    if not isinstance(config, dict):
        raise LoadError(f"Its {CONFIG} holds no settings.")
    return config


def _weights(file: IO[bytes]) -> dict[str, Any]:
    weights = unpickle(file, f"Its {WEIGHTS}")
    if not isinstance(weights, dict) or not all(isinstance(name, str) for name in weights):
        raise LoadError(f"Its {WEIGHTS} does not hold named tensors.")
    return weights
