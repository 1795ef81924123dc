"""Reading files written by `torch.save` without running anything that they ask for."""

from __future__ import annotations

import io
import pickle
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from stretto.models.errors import LoadError

ZIP_MAGIC = b"PK\x03\x04"
PICKLE_MAGIC = b"\x80"  # torch's format before 1.6 is a run of pickles


class _Bag:
    """Stands in for a class that only holds attributes, and has none of its behaviour."""


class _NumberType:
    """Stands in for a NumPy dtype, keeping only its code, such as "f8"."""

    def __init__(self, code: str, *flags: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


def _number(kind: _NumberType, data: bytes) -> float:
    if not re.fullmatch(r"[<>|][biuf][1248]", kind.code):
        raise ValueError("it holds a NumPy value that is not a number")
    return np.frombuffer(data, kind.code).item()


def _path(*parts: str) -> str:
    return "/".join(parts).replace("//", "/")


# What training scripts leave in a config beside plain values, under the names that pickle uses.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "utils.HParams": _Bag,
    "GPT_SoVITS.utils.HParams": _Bag,
    "__main__.HParams": _Bag,
    "argparse.Namespace": _Bag,
    "types.SimpleNamespace": _Bag,
    "numpy.dtype": _NumberType,
    "numpy.core.multiarray.scalar": _number,
    "numpy._core.multiarray.scalar": _number,
    **{
        f"{module}.{kind}Path": _path
        for module in ("pathlib", "pathlib._local")
        for kind in ("Posix", "Windows", "PurePosix", "PureWindows")
    },
}
# torch has one allow-list for the process, so a read that ended would empty it under another.
_ALLOW_LIST = threading.Lock()


class _RestoredZip(io.FileIO):
    """A file that reads as if it began with "PK", where GPT-SoVITS writes its version instead."""

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        restored = ZIP_MAGIC[start:2][:count]
        memoryview(buffer).cast("B")[: len(restored)] = restored
        return count


def version_header(path: Path) -> str | None:
    """The two digits written over the start of a zip, if there are any."""
    match = re.match(rb"(\d\d)\x03\x04", _opening(path))
    return match[1].decode() if match else None


def read_torch(path: Path, device: str = "cpu") -> Any:
    """The file's contents. Attribute bags come back as dicts, and paths as strings.

    For the "meta" device, the tensors' values are not read.
    """
    opening, has_header = _opening(path), version_header(path) is not None
    if not (has_header or opening.startswith((ZIP_MAGIC, PICKLE_MAGIC))):
        raise LoadError(f"{path} {_what_it_is(opening)}")
    with io.BufferedReader(_RestoredZip(path) if has_header else io.FileIO(path)) as file:
        return unpickle(file, str(path), device)


def unpickle(file: IO[bytes], name: str, device: str = "cpu") -> Any:
    """`read_torch` for an open file, which an error calls `name`."""
    try:
        stand_ins: list[Any] = [(new, old) for old, new in _STAND_INS.items()]
        with _ALLOW_LIST, torch.serialization.safe_globals(stand_ins):
            contents = torch.load(file, map_location=device, weights_only=True, mmap=False)
        return _plain(contents, {})
    except Exception as error:  # bytes from a stranger can make a parser raise anything
        # torch's own message advises turning the protection off, so it is not passed on.
        raise LoadError(f"{name} {_why_unread(error)}") from error


def check_tensors(weights: object) -> dict[str, Tensor]:
    """`weights`, once it is known to be names with tensors of real, finite, stored numbers."""
    if not isinstance(weights, dict) or not all(isinstance(name, str) for name in weights):
        raise LoadError("The file does not hold named tensors.")
    for name, tensor in weights.items():
        if not _is_stored(tensor):
            raise LoadError(f"{name} is not an ordinary tensor with its values in the file.")
        # The extremes show any NaN or infinity, with no mask as large as the tensor.
        if tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
            raise LoadError(f"The tensor {name} has values that are not finite.")
    return {name: tensor.detach() for name, tensor in weights.items()}


def _is_stored(tensor: object) -> bool:
    return (
        isinstance(tensor, Tensor)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and tensor.dtype
        in (torch.half, torch.bfloat16, torch.float, torch.double, torch.long, torch.bool)
        # With zero strides, a few bytes can claim a shape that would fill the memory.
        and tensor.nbytes <= tensor.untyped_storage().nbytes()
    )


def _opening(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}.") from error


def _what_it_is(opening: bytes) -> str:
    text = opening.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not opening:
        return "is empty. Download it again."
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull`, or download the file."
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        return "is an HTML page, not the weights. Download it again from the file's direct link."
    return "is not a PyTorch checkpoint."


def _why_unread(error: Exception) -> str:
    refused = isinstance(error, pickle.UnpicklingError)
    if refused and (named := re.search(r"GLOBAL ([\w.]+)", str(error))):
        return (
            f"was refused: loading it would call {named[1]}, and a checkpoint may only hold data."
        )
    if refused:
        return "was refused: it is damaged, or holds more than tensors and plain values."
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return "does not fit in memory."
    if "TorchScript" in str(error):
        return "is a TorchScript program, not a checkpoint."
    if "not in a subdirectory" in str(error) or "failed locating file" in str(error):
        return "is a zip archive but not a whole checkpoint. If it holds other files, unpack it."
    return "is truncated or damaged. Download it again."


def _plain(value: Any, done: dict[int, Any]) -> Any:
    """`value` with dicts for its bags. `done` keeps what is shared from being walked again."""
    if id(value) not in done:
        if isinstance(value, _Bag | dict):
            fields = vars(value) if isinstance(value, _Bag) else value
            # Not `fields.items()`: a pickle can give an OrderedDict an attribute of that name.
            done[id(value)] = {key: _plain(fields[key], done) for key in fields}
        elif type(value) in (list, tuple):
            done[id(value)] = type(value)(_plain(item, done) for item in value)
    return done.get(id(value), value)
