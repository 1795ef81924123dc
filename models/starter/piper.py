"""The flow and HiFi-GAN of Piper's LJ Speech voice, read out of its ONNX graph."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from stretto.models.errors import LoadError
from stretto.models.layers.vits import VitsConfig

REPOSITORY = "rhasspy/piper-voices"
GRAPH = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 22_050
CONFIG = VitsConfig(
    width=256,
    rates=(8, 8, 4),
    upsample_kernels=(16, 16, 8),
    block_kernels=(3, 5, 7),
    block_dilations=((1, 2), (2, 6), (3, 12)),
    paired=False,
)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The flow's and the decoder's tensors, under VITS's names."""
    import onnx

    try:
        graph = onnx.load(path, load_external_data=False).graph
    except Exception as error:  # protobuf's, or the OS's
        raise LoadError(
            f"{path} is not a whole ONNX file ({error}). Delete it and download it again."
        ) from error
    # The export folded the flow's weight norm and lost those names, but the biases kept theirs.
    names = {
        node.input[1]: node.input[2].removesuffix("bias") + "weight"
        for node in graph.node
        if node.op_type == "Conv" and len(node.input) == 3
    }
    return {
        name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in graph.initializer
        if (name := names.get(tensor.name, tensor.name)).startswith(("flow.", "dec."))
    }
