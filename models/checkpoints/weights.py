"""Getting a checkpoint's tensors into a network, with every quirk dealt with on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from stretto.models.errors import LoadError

Network = TypeVar("Network", bound=nn.Module)

# torch has two spellings of weight norm: the newer, and the one in the published files.
WEIGHT_NORM_NAMES = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
}


def rename(weights: Mapping[str, Tensor], parts: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace each of `parts`, in order, in every tensor's name."""
    renamed = {}
    for name, tensor in weights.items():
        for old, new in parts.items():
            name = name.replace(old, new)
        renamed[name] = tensor
    return renamed


def under(weights: Mapping[str, Tensor], *prefixes: str) -> dict[str, Tensor]:
    """The tensors whose names start with one of `prefixes`."""
    return {name: tensor for name, tensor in weights.items() if name.startswith(prefixes)}


def fold_weight_norm(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Turn each direction and gain, in either spelling, into the `weight` that they stand for."""
    folded = rename(weights, WEIGHT_NORM_NAMES)
    for name in list(folded):
        stem = name.removesuffix("_v")
        if name.endswith("weight_v") and f"{stem}_g" in folded:
            direction, gain = folded.pop(name).float(), folded.pop(f"{stem}_g").float()
            if direction.ndim < 2 or gain.shape != (len(direction), *[1] * (direction.ndim - 1)):
                raise LoadError(f"The shapes of {name} and its gain do not match.")
            length = torch.linalg.vector_norm(direction.flatten(1), dim=1)
            folded[stem] = direction * (gain / length.view_as(gain))
    return folded


def fuse(weights: Mapping[str, Tensor], parts: Sequence[str], whole: str) -> dict[str, Tensor]:
    """Join sibling layers that read the same input, such as q, k and v, into one named `whole`."""
    fused = dict(weights)
    for name in weights:
        stem, found, kind = name.partition(f".{parts[0]}.")
        if found:
            names = [f"{stem}.{part}.{kind}" for part in parts]
            rest = weights[name].shape[1:]
            pieces = [tensor_in(weights, each, -1, *rest) for each in names]
            fused[f"{stem}.{whole}.{kind}"] = torch.cat(pieces)
            for each in names:
                del fused[each]
    return fused


def in_conv_layout(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With each Conv1d's weight as [outputs, taps, inputs], or as a Linear's if it has one tap."""
    return {
        name: t.mT.squeeze(1).contiguous() if t.ndim == 3 and name.endswith("weight") else t
        for name, t in weights.items()
    }


def tensor_in(weights: Mapping[str, Tensor], name: str, *shape: int) -> Tensor:
    """The tensor, if it has this shape, in which -1 is any size but 0."""
    if name not in weights:
        raise LoadError(f"The checkpoint lacks the tensor {name}.")
    found = list(weights[name].shape)
    sizes = zip(found, shape, strict=False)
    if len(found) != len(shape) or not all(a and b in (a, -1) for a, b in sizes):
        wanted = str(list(shape)).replace("-1", "any")
        raise LoadError(f"The tensor {name} has shape {found}, not {wanted}.")
    return weights[name]


def count_layers(weights: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered layers lie under `prefix`. A file with none lacks its first."""
    rests = [name.removeprefix(prefix) for name in weights if name.startswith(prefix)]
    return len({rest.partition(".")[0] for rest in rests}) or 1


def load_weights(
    build: Callable[[], Network], weights: Mapping[str, Tensor], published: Mapping[str, str] = {}
) -> Network:
    """Build a network around `weights`, in float32. Nothing is left at a random value.

    `published` maps parts of our names to those in `weights`, so that errors use the file's names.
    """
    with torch.device("meta"):
        network = build()
    ours = network.state_dict()
    theirs = rename(ours, published)
    if missing := theirs.keys() - weights.keys():  # first, as it may be why another is misshapen
        raise LoadError(f"The checkpoint lacks the tensor {min(missing)}.")
    tensors = [tensor_in(weights, name, *like.shape) for name, like in theirs.items()]
    if extra := weights.keys() - theirs.keys():
        raise LoadError(f"The checkpoint has an unexpected tensor, {min(extra)}.")
    network.load_state_dict({n: t.float() for n, t in zip(ours, tensors, strict=True)}, assign=True)
    return network.requires_grad_(False).eval()


def weight_bytes(*networks: nn.Module) -> int:
    return sum(t.nbytes for each in networks for t in (*each.parameters(), *each.buffers()))


def read_safetensors(path: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path, backend="pread")  # mapped tensors would change with the file
    except (SafetensorError, OSError) as error:
        raise LoadError(f"{path} is not a whole safetensors file: {error}") from error
