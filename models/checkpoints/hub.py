"""Files from the Hugging Face hub."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from stretto.models.errors import LoadError, first_line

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
        url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{filename}"
        raise LoadError(
            f"Could not download {url}: {first_line(error)}\n"
            "This needs huggingface.co or a mirror in HF_ENDPOINT, HF_HUB_OFFLINE unset, and free "
            "disk space. For an offline host, run `stretto download MODEL` on another machine and "
            "copy its hub cache (HF_HOME, by default ~/.cache/huggingface)."
        ) from error


def fetch_all(repository: str, filenames: Sequence[str], revision: str | None) -> list[Path]:
    """Files of one commit, even if the repository has moved on since some were cached."""
    paths = [fetch(repository, name, revision) for name in filenames]
    if len(set(map(revision_of, paths))) > 1:  # a download has pointed the cache at the new commit
        paths = [fetch(repository, name, revision) for name in filenames]
    return paths


def revision_of(path: Path) -> str | None:
    """The commit that a file in the hub cache belongs to."""
    return next((up.name for up in path.parents if up.parent.name == "snapshots"), None)
