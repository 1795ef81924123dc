"""What a T2S or SoVITS file holds. Sizes and versions come from the tensors where they can."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from torch import Tensor, nn

from stretto.models.checkpoints.config import list_in, size_in, sizes_in
from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.checkpoints.weights import (
    WEIGHT_NORM_NAMES,
    count_layers,
    load_weights,
    rename,
    tensor_in,
)
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits.versions import FLOW_GROUPS, PRO_GROUPS, Version, version_of
from stretto.models.layers.t2s import PUBLISHED_NAMES, T2S, T2SConfig
from stretto.models.layers.vits import VitsConfig

POSITIONS = 2560  # the same for every T2S file, so that fine-tunes share a cache
SAMPLE_RATE = 32_000
HOP = 640
FFT_SIZE = 2048

CODEBOOK = "quantizer.vq.layers.0._codebook.embed"
COMMON_GROUPS, VITS_GROUPS = ("enc_p.", "ref_enc.", "ssl_proj."), ("flow.", "dec.")
TRAINING_ONLY = re.compile(r"enc_q\.|linear_mel\.|quantizer\..*\.(inited|cluster_size|embed_avg)$")
LORA_PREFIX = "cfm.base_model.model.estimator."


@dataclass(frozen=True, eq=False)
class SovitsFile:
    path: Path
    version: Version
    weights: dict[str, Tensor] = field(repr=False)  # under the published names, as stored
    vits: VitsConfig
    heads: int  # of enc_p's encoders


def read_t2s(path: Path) -> T2S:
    """The network in a GPT file, on the CPU in float32."""
    with blaming(path):
        weights, config = _read(path, "T2S")
        weights = check_tensors(weights)
        tokens, width = _shape(weights, "model.ar_audio_embedding.word_embeddings.weight", 2)
        phones, _ = _shape(weights, "model.ar_text_embedding.word_embeddings.weight", 2)
        _, bert_width = _shape(weights, "model.bert_proj.weight", 2)
        layers = count_layers(weights, "model.h.layers.")
        heads = _heads(config, "model.head", width)
        # The tensors alone cannot show that the last layers are gone.
        if "n_layer" in config["model"] and size_in(config, "model.n_layer") > layers:
            raise LoadError(f"The checkpoint lacks the tensors model.h.layers.{layers}.*.")
        sizes = T2SConfig(layers, width, heads, phones, tokens, bert_width, POSITIONS)
        published = {ours: theirs for theirs, ours in reversed(PUBLISHED_NAMES.items()) if ours}
        holder = load_weights(lambda: nn.ModuleDict({"model": T2S(sizes)}), weights, published)
        return cast(T2S, holder.model)


def read_sovits(path: Path) -> SovitsFile:
    """A v1, v2 or Pro file's tensors that inference uses, and the sizes to build it with."""
    with blaming(path):
        weights, config = _read(path, "SoVITS")
        weights = _used(weights, COMMON_GROUPS + VITS_GROUPS + PRO_GROUPS)
        _shape(weights, CODEBOOK, 2)
        _check_audio_settings(config)
        vits = _vits_config(weights, config)
        _, width = _shape(weights, "enc_p.text_embedding.weight", 2)
        if "Pro" in (version := version_of(path, weights, config)):
            for name, axes in ("sv_emb.weight", 2), ("ge_to512.weight", 2), ("prelu.weight", 1):
                _shape(weights, name, axes)
        heads = _heads(config, "model.n_heads", width)
        return SovitsFile(path, version, weights, vits, heads)


def read_flow(path: Path) -> tuple[dict[str, Tensor], int]:
    """A v3 or v4 file's tensors that inference uses, and the heads of enc_p's encoders."""
    weights, config = _read(path, "SoVITS")
    weights = _used(weights, COMMON_GROUPS + FLOW_GROUPS)
    _check_audio_settings(config)
    return weights, _heads(config, "model.n_heads", _shape(weights, "bridge.0.weight", 3)[1])


def is_lora(path: Path) -> bool:
    with blaming(path):
        return any(name.startswith(LORA_PREFIX) for name in _read(path, "SoVITS", "meta")[0])


def read_version(path: Path) -> Version:
    """A SoVITS file's version, without reading its tensors' values."""
    with blaming(path):
        weights, config = _read(path, "SoVITS", "meta")
        tensors = {name: value for name, value in weights.items() if isinstance(value, Tensor)}
        return version_of(path, tensors, config)


def _read(path: Path, wanted: str, device: str = "cpu") -> tuple[dict[str, Any], Any]:
    """The weights and config of a file, which must be of the `wanted` kind."""
    contents = read_torch(path, device)
    fields = contents if isinstance(contents, dict) else {}
    weights = fields.get("weight")
    if not isinstance(weights, dict) or not all(isinstance(name, str) for name in weights):
        if fields.keys() & {"optimizer", "optimizer_states"}:
            raise LoadError(
                "This is a snapshot for resuming training. Use the file that training exports to "
                "GPT_weights or SoVITS_weights."
            )
        raise LoadError(f"This is not a {wanted} file: it has no `weight` entry of named tensors.")
    for kind, prefix in ("T2S", "model.ar_"), ("SoVITS", ("enc_p.", *FLOW_GROUPS)):
        if any(name.startswith(prefix) for name in weights):
            if kind == wanted:
                return weights, fields.get("config")
            raise LoadError(
                f"This is a {kind} file, where a {wanted} file is needed. A pair is the T2S (GPT) "
                "file, usually .ckpt, then the SoVITS file, usually .pth."
            )
    raise LoadError(f"This is not a {wanted} file: its tensors are another model's.")


def _used(weights: dict[str, Any], groups: tuple[str, ...]) -> dict[str, Tensor]:
    """The tensors that inference uses, which must all be in these groups."""
    used = {name: tensor for name, tensor in weights.items() if not TRAINING_ONLY.match(name)}
    tensors = rename(check_tensors(used), WEIGHT_NORM_NAMES)
    for name in tensors:
        if name != CODEBOOK and not name.startswith(groups):
            raise LoadError(f"The checkpoint has an unexpected tensor, {name}.")
    return tensors


def _check_audio_settings(config: Any) -> None:
    standard = {
        "sampling_rate": SAMPLE_RATE,
        "hop_length": HOP,
        "filter_length": FFT_SIZE,
        "win_length": FFT_SIZE,
    }
    for key, wanted in standard.items():
        if (found := size_in(config, f"data.{key}")) != wanted:
            raise LoadError(f"The config's data.{key} is {found}; only {wanted} is supported.")


def _vits_config(weights: Mapping[str, Tensor], config: Any) -> VitsConfig:
    """Strides and dilations leave no mark on the tensors, so they come from the config."""
    rates = sizes_in(config, "model.upsample_rates")
    if math.prod(rates) != HOP:
        raise LoadError(f"The config's model.upsample_rates do not multiply to the hop, {HOP}.")
    key = "resblock_dilation_sizes"
    dilations = tuple(sizes_in({key: chain}, key) for chain in list_in(config, f"model.{key}"))
    paired = not any(name.startswith("dec.resblocks.0.convs.") for name in weights)

    def taps(conv: str) -> int:
        folded = f"{conv}.weight" in weights
        return _shape(weights, f"{conv}.weight" if folded else f"{conv}.weight_v", 3)[2]

    width, channels, _ = _shape(weights, "dec.conv_pre.weight", 3)
    first = "convs1.0" if paired else "convs.0"
    return VitsConfig(
        width=width,
        rates=rates,
        upsample_kernels=tuple(taps(f"dec.ups.{i}") for i in range(len(rates))),
        block_kernels=tuple(taps(f"dec.resblocks.{i}.{first}") for i in range(len(dilations))),
        block_dilations=dilations,
        paired=paired,
        speaker=_shape(weights, "dec.cond.weight", 3)[1],
        channels=channels,
        hidden=_shape(weights, "flow.flows.0.pre.weight", 3)[0],
    )


def _shape(weights: Mapping[str, Tensor], name: str, axes: int) -> tuple[int, ...]:
    return tensor_in(weights, name, *[-1] * axes).shape


def _heads(config: Any, key: str, width: int) -> int:
    if width % (heads := size_in(config, key)):
        raise LoadError(f"The config's {key}, {heads}, does not divide the width, {width}.")
    return heads
