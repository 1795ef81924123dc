"""Puts a CosyVoice model together from its published files."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.folder import read_json, size_in
from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.cosyvoice.conditioning import Conditioner
from stretto.models.cosyvoice.flow.streams import Flow
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.llm import LanguageModel
from stretto.models.cosyvoice.model import CosyVoice
from stretto.models.cosyvoice.settings import read_yaml
from stretto.models.cosyvoice.text import TextReader
from stretto.models.cosyvoice.tokenizer import FIRST_TAG, load_tokenizer, tags
from stretto.models.cosyvoice.voices import SAMPLE_RATE, ClipEncoder, OnnxModel
from stretto.models.errors import LoadError, blaming
from stretto.models.layers.qwen import QwenConfig
from stretto.models.sharing import shared
from stretto.models.source import Source

log = logging.getLogger(__name__)

REPOSITORIES = {2: "FunAudioLLM/CosyVoice2-0.5B", 3: "FunAudioLLM/Fun-CosyVoice3-0.5B-2512"}
PACKAGES = ("onnxruntime", "tokenizers", "yaml")
BACKBONE = "CosyVoice-BlankEN"  # its own weights are not needed: llm.pt replaces them all


def load(source: Source) -> CosyVoice:
    if missing := [package for package in PACKAGES if not find_spec(package)]:
        raise LoadError(f"CosyVoice needs {missing[0]}: pip install 'stretto[cosyvoice]'")
    version, find = _locate(source)
    yaml = find(f"cosyvoice{version}.yaml")
    settings = read_yaml(yaml, "sample_rate", "flow", "hift", "feat_extractor")
    with blaming(yaml):
        highest = _highest_pitch(settings)
    with blaming(path := find(f"{BACKBONE}/config.json")):
        backbone = qwen_config(read_json(path))
    tokenize = load_tokenizer(
        find(f"{BACKBONE}/vocab.json"), find(f"{BACKBONE}/merges.txt"), version
    )
    listeners = [
        shared(OnnxModel, find(name))
        for name in (f"speech_tokenizer_v{version}.onnx", "campplus.onnx")
    ]
    files = lm_file, flow_file, hift_file = find("llm.pt"), find("flow.pt"), find("hift.pt")
    with blaming(lm_file):
        lm = LanguageModel.load(version, backbone, _tensors(lm_file))
        if len(lm.table) < lm.vocabulary.first_text + FIRST_TAG + len(tags(version)):
            raise LoadError("It has fewer text embeddings than there are text tokens.")
    with blaming(flow_file):
        flow = Flow.load(version, settings["flow"], _tensors(flow_file))
    with blaming(hift_file):
        hift = Hift.load(version, settings["hift"], _tensors(hift_file))
    for network in (lm, flow, hift):
        network.to(source.device, source.dtype)

    text = TextReader(version, tokenize, source.lexicon)
    conditioner = Conditioner(version, text, ClipEncoder(listeners[0], listeners[1], highest))
    shared_bytes = {id(part): part.weight_bytes for part in listeners if lm.table.is_cpu}
    log.info("Loaded CosyVoice %d from %s", version, yaml.parent)
    return CosyVoice(lm, flow, hift, conditioner, shared_bytes, files, hub.revision_of(yaml))


def qwen_config(config: dict[str, Any]) -> QwenConfig:
    """From transformers' `config.json`."""
    width, heads = size_in(config, "hidden_size", 8192), size_in(config, "num_attention_heads", 64)
    theta = config.get("rope_theta") or config.get("rope_parameters", {}).get("rope_theta")
    if not isinstance(theta, int | float) or not isinstance(config.get("rms_norm_eps"), float):
        raise LoadError("The config needs numbers for rope_theta and rms_norm_eps.")
    return QwenConfig(
        layers=size_in(config, "num_hidden_layers", 128),
        width=width,
        inner=size_in(config, "intermediate_size", 65_536),
        heads=heads,
        kv_heads=size_in(config, "num_key_value_heads", heads),
        head_dim=width // heads,
        rope_theta=float(theta),
        eps=config["rms_norm_eps"],
    )


def _locate(source: Source) -> tuple[int, Callable[[str], Path]]:
    """The version, and a way to get each file by its published name."""
    if source.name:
        version = 2 if "cosyvoice2" in source.name else 3
        return version, lambda name: hub.fetch(REPOSITORIES[version], name, source.revision)
    folder = source.folder or source.files[0].parent

    def find(name: str) -> Path:
        if not (path := folder / name).is_file():
            raise LoadError(f"{folder} lacks {name}, which is in {REPOSITORIES[version]}.")
        return path

    version = 3 if (folder / "cosyvoice3.yaml").exists() else 2
    return version, find


def _highest_pitch(settings: Mapping[str, Any]) -> float:
    """Of the mel's bands."""
    if settings["sample_rate"] != SAMPLE_RATE:
        raise LoadError(f"The sample_rate must be {SAMPLE_RATE}.")
    for entry in ("flow", "hift", "feat_extractor"):
        if not isinstance(settings[entry], dict):
            raise LoadError(f"The entry {entry} holds no settings.")
    highest = settings["feat_extractor"].get("fmax") or SAMPLE_RATE // 2
    if not isinstance(highest, int | float) or not 1000 < highest <= SAMPLE_RATE // 2:
        raise LoadError(f"The mel's fmax must be above 1000 and at most {SAMPLE_RATE // 2}.")
    return highest


def _tensors(path: Path) -> dict[str, Tensor]:
    weights = read_torch(path)
    if isinstance(weights, dict):  # upstream's trainer saves these two beside the tensors
        weights = {name: each for name, each in weights.items() if name not in ("epoch", "step")}
    return check_tensors(weights)
