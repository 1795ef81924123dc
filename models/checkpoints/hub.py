"""Files from the Hugging Face hub."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from stretto.models.errors import DownloadError, first_line

log = logging.getLogger(__name__)

KEPT_REFS = "stretto"  # among a cached repository's refs: stretto/BRANCH/COMMIT


def fetch(repository: str, filename: str, revision: str | None = None) -> Path:
    return fetch_all(repository, [filename], revision)[0]


def fetch_all(repository: str, filenames: Sequence[str], revision: str | None) -> list[Path]:
    """Local paths of files of one commit. A cached set is used without going to the network."""
    from huggingface_hub import try_to_load_from_cache

    for ref in (revision, *_earlier_refs(repository, revision)):
        cached = [try_to_load_from_cache(repository, name, revision=ref) for name in filenames]
        if all(isinstance(path, str) for path in cached):
            return [Path(str(path)) for path in cached]
    first = download(repository, filenames[0], revision)
    commit = revision_of(first) or revision
    return [first, *(download(repository, name, commit) for name in filenames[1:])]


def download(repository: str, filename: str, revision: str | None) -> Path:
    """This moves the cache's ref for a branch to the branch's latest commit."""
    from huggingface_hub import hf_hub_download

    log.info("Downloading %s from %s", filename, repository)
    try:
        _keep_ref(repository, revision)
        path = Path(hf_hub_download(repository, filename, revision=revision))
        _keep_ref(repository, revision)  # another program may be the next to move it
    except Exception as error:  # the hub client raises its own, httpx's and the OS's errors
        url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{filename}"
        raise DownloadError(
            f"Could not download {url}: {first_line(error)}\n"
            "This needs huggingface.co or a mirror in HF_ENDPOINT, HF_HUB_OFFLINE unset, and free "
            "disk space. For an offline host, run `stretto download MODEL` on another machine and "
            "copy its hub cache (HF_HOME, by default ~/.cache/huggingface)."
        ) from error
    return path


def revision_of(path: Path) -> str | None:
    """The commit that a file in the hub cache belongs to."""
    return next((up.name for up in path.parents if up.parent.name == "snapshots"), None)


def _refs_folder(repository: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "refs")


def _keep_ref(repository: str, revision: str | None) -> None:
    """Give the commit that a branch points at a ref of its own, which never moves."""
    refs, branch = _refs_folder(repository), revision or "main"
    if not (refs / branch).is_file():
        return
    commit = (refs / branch).read_text()
    kept = refs / KEPT_REFS / branch / commit
    # The hub's tools take a ref with no snapshot for a damaged cache.
    if (refs.parent / "snapshots" / commit).is_dir() and not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(commit)


def _earlier_refs(repository: str, revision: str | None) -> list[str]:
    """The refs that `_keep_ref` made for a branch, the latest first."""
    refs = _refs_folder(repository)
    kept = filter(Path.is_file, (refs / KEPT_REFS / (revision or "main")).glob("*"))
    latest = sorted(kept, key=lambda ref: ref.stat().st_mtime_ns, reverse=True)
    return [ref.relative_to(refs).as_posix() for ref in latest]
