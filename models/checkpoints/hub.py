"""Files from the Hugging Face hub."""

from __future__ import annotations

import logging
from pathlib import Path

from stretto.models.errors import LoadError

log = logging.getLogger(__name__)


def fetch(repository: str, filename: str, revision: str | None = None) -> Path:
    """A hub file's local path. A cached copy is used without going to the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    log.info("Downloading %s from %s", filename, repository)
    try:
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the hub client raises its own, httpx's and the OS's errors
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise LoadError(
            f"Could not download {filename} from {repository}: {cause}\n"
            "Check the connection to huggingface.co (HF_ENDPOINT names a mirror; HF_HUB_OFFLINE "
            "must be unset) and the free disk space. Or download it on another machine from "
            f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{filename} "
            "and pass the folder that holds it as --model."
        ) from error


def revision_of(path: Path) -> str | None:
    """The commit that a file in the hub cache belongs to."""
    return next((up.name for up in path.parents if up.parent.name == "snapshots"), None)
