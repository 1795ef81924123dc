"""Builds a v3 or v4 model from a base file or a full fine-tune, and perhaps a LoRA file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stretto.kernels.linear import pack_linears
from stretto.models.checkpoints.weights import tensor_in, under, weight_bytes
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits.checkpoint import read_flow
from stretto.models.gpt_sovits.flow import lora
from stretto.models.gpt_sovits.flow.bigvgan import BigVgan
from stretto.models.gpt_sovits.flow.dit import DiT
from stretto.models.gpt_sovits.flow.features import FeatureEncoder
from stretto.models.gpt_sovits.flow.formats import FORMATS
from stretto.models.gpt_sovits.flow.hifigan import HifiGan
from stretto.models.gpt_sovits.flow.networks import Networks
from stretto.models.gpt_sovits.prior import PriorEncoder
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.gpt_sovits.versions import FlowVersion
from stretto.models.sharing import shared


class Base:
    """A whole SoVITS file: its flow on the device, and its other tensors as they are stored."""

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        with blaming(path):
            weights, self.heads = read_flow(path)
            self.dit = DiT.load(weights).to(device, dtype)
        self.weights = {name: t for name, t in weights.items() if not name.startswith("cfm.")}
        for block in self.dit.blocks:  # These see a row for each window, so reading them is all.
            pack_linears(holder := nn.ModuleList([block.get_submodule("time")]))
            block.set_submodule("time", holder[0])
        kept = sum(tensor.nbytes for tensor in self.weights.values() if tensor.device == device)
        self.weight_bytes = weight_bytes(self.dit) + kept


class Parts(NamedTuple):
    networks: Networks
    timbre: Timbre
    own_bytes: int
    shared: Mapping[object, int]  # the bytes of each. They are shared for as long as they are held.


def load_parts(
    version: FlowVersion,
    base_path: Path,
    lora_path: Path | None,
    vocoder_path: Path,
    device: torch.device,
    dtype: torch.dtype,
) -> Parts:
    if version == "v3":
        vocoder: BigVgan | HifiGan = shared(BigVgan.load, vocoder_path, device, dtype)
    else:
        vocoder = shared(HifiGan.load, vocoder_path, device, dtype)
    base = shared(Base, base_path, device, dtype)
    weights, dit = base.weights, base.dit
    with blaming(lora_path or base_path):
        if lora_path:
            changes, _ = read_flow(lora_path)
            weights, dit = weights | changes, lora.adapt(dit, changes)
        features = FeatureEncoder.load(weights).to(device, dtype)
        if features.width != dit.sizes.features:
            raise LoadError("The widths of wns1 and of the flow's features do not match.")
        encoder = _prior_encoder(weights, base.heads, features.width).to(device, dtype)
        timbre = Timbre.load(weights, version, features.cond.in_features).to(device)
    adapters = weight_bytes(dit) - weight_bytes(base.dit)
    return Parts(
        Networks(FORMATS[version], encoder, features, dit, vocoder),
        timbre,
        weight_bytes(encoder, features) + adapters,
        {base: base.weight_bytes, vocoder: weight_bytes(vocoder)},
    )


def _prior_encoder(weights: Mapping[str, Tensor], heads: int, width: int) -> PriorEncoder:
    """`bridge` takes the place of `proj`. It is linear, so speed can be applied after it."""
    bridge = {
        "enc_p.proj.weight": tensor_in(weights, "bridge.0.weight", width, -1, 1),
        "enc_p.proj.bias": tensor_in(weights, "bridge.0.bias", width),
    }
    if stray := under(weights, "bridge.").keys() - {"bridge.0.weight", "bridge.0.bias"}:
        raise LoadError(f"The checkpoint has an unexpected tensor, {min(stray)}.")
    return PriorEncoder.load({**weights, **bridge}, heads)
