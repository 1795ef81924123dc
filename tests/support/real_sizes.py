"""CosyVoice and Gepard at their real sizes on a made-up card, with no weights in memory.

They give specs and prompts, and cannot run.
"""

import json
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from stretto.models.precision import Card
from support import standins_cosyvoice, standins_gepard

CUDA = torch.device("cuda", 0)


def shapes(manifest):
    specs = json.loads(manifest.read_text())
    return {
        name: torch.empty(spec["shape"], dtype=getattr(torch, spec["dtype"]), device="meta")
        for name, spec in specs.items()
    }


class MetaWins(TorchDispatchMode):
    """Loading mixes weights with constants that it makes on the CPU."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if any(isinstance(x, torch.Tensor) and x.is_meta for x in tree_leaves(args)):
            args = tree_map_only(torch.Tensor, lambda x: x.to("meta"), args)
        return op(*args, **(kwargs or {}))


@contextmanager
def on_card(total_bytes, bfloat16):
    with (
        MetaWins(),
        patch("stretto.models.gepard.checkpoint.check_tensors", lambda tensors: tensors),
        patch("stretto.models.precision.card_of", lambda _: Card(True, bfloat16)),
        patch(
            "torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=total_bytes)
        ),
    ):
        yield


def sized_cosyvoice(name, total_bytes, bfloat16=True):
    """`v2` or `v3` under `--dtype auto`. A text has a token for every four bytes."""

    def weights(name, part):
        return shapes(standins_cosyvoice.PACK / name / f"{part}.json")

    with on_card(total_bytes, bfloat16), patch.object(standins_cosyvoice, "weights", weights):
        model = standins_cosyvoice.noise_cosyvoice(name, "meta", None)
    model.conditioner.text.tokenize = lambda text: standins_gepard.byte_ids(text, False)
    model.spec = replace(model.spec, device=CUDA)
    return model


def sized_gepard(total_bytes, bfloat16=True):
    def fill(manifest):
        return {
            n: torch.zeros(t.shape) if n == "null_prefix" else t
            for n, t in shapes(manifest).items()
        }

    with on_card(total_bytes, bfloat16), patch.object(standins_gepard, "fill", fill):
        model = standins_gepard.noise_gepard("full", "meta", None)
    model.cloner.prefix = lambda clip: np.zeros_like(model.null_prefix)
    model.spec = replace(model.spec, device=CUDA)
    return model
