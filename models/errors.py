"""The two ways in which a model refuses: a request it cannot speak, and files it cannot load."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

MOST_NAMES = 50


class InputError(ValueError):
    """The request is at fault. `param` names the field to change."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param

    @classmethod
    def unsplit(cls, phones: int, most: int) -> InputError:
        return cls(
            f"The text has {phones} phones, and one segment of this model holds {most}. "
            "Leave split on, or send less.",
            "split",
        )


class UnknownNameError(InputError):
    """The request names a model or voice that does not exist."""

    @classmethod
    def among(cls, param: str, name: str, known: Iterable[str]) -> UnknownNameError:
        return cls(f"There is no {param} {name[:80]!r}. Known {param}s: {some(known)}.", param)


class LoadError(RuntimeError):
    """A model could not be loaded. The message says what to do."""


class DownloadError(LoadError):
    """A file could not be fetched from the hub."""


def may_pass(error: BaseException) -> bool:
    """Whether a load failed for its network, disk or memory, rather than for what a file holds."""
    if isinstance(error, DownloadError | MemoryError) or "allocate memory" in str(error):
        return True
    if isinstance(error, OSError):  # torch seeks to before the start of a file that is cut short
        return error.errno not in (errno.ENOENT, errno.EINVAL)
    return error.__cause__ is not None and may_pass(error.__cause__)


def some(names: Iterable[str]) -> str:
    """Names for a message. A collection can have thousands."""
    listed = list(names)
    if (more := len(listed) - MOST_NAMES) > 0:
        listed[MOST_NAMES:] = [f"and {more} more"]
    return ", ".join(listed)


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if not find_spec(module):
            raise LoadError(
                f"This model needs {module}. In Stretto's folder: pip install '.[{extra}]'"
            )


def first_line(error: Exception) -> str:
    """Of a library's message, which may run to pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name in front of a LoadError's message, unless it is there already."""
    try:
        yield
    except LoadError as error:
        if str(error).startswith(str(path)):
            raise
        raise LoadError(f"{path}: {error}") from error
