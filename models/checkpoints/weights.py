"""Getting a checkpoint's tensors into a network, with every quirk dealt with on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
    """Turn each `weight_g` and `weight_v` pair into the `weight` that they stand for."""
    folded = dict(weights)
    for name in weights:
        stem = name.removesuffix("_v")
        if name.endswith("weight_v") and f"{stem}_g" in weights:
            direction, gain = folded.pop(name).float(), folded.pop(f"{stem}_g").float()
            length = torch.linalg.vector_norm(direction.flatten(1), dim=1)
            folded[stem] = direction * (gain / length.view_as(gain))
    return folded


def load_weights(build: Callable[[], Network], weights: Mapping[str, Tensor]) -> Network:
    """Build a network around `weights`, in float32. Nothing is left at a random value."""
    with torch.device("meta"):
        network = build()
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    for name in sorted(shapes.keys() | weights.keys()):
        if name not in weights:
            raise LoadError(f"The checkpoint lacks the tensor {name}.")
        if name not in shapes:
            raise LoadError(f"The checkpoint has an unexpected tensor, {name}.")
        if weights[name].shape != shapes[name]:
            found, wanted = list(weights[name].shape), list(shapes[name])
            raise LoadError(f"The tensor {name} has shape {found}, not {wanted}.")
    network.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
    return network.requires_grad_(False).eval()


def weight_bytes(*networks: nn.Module) -> int:
    return sum(tensor.nbytes for network in networks for tensor in network.state_dict().values())


def read_safetensors(path: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise LoadError(f"{path} is not a whole safetensors file: {error}") from error
