"""Puts a CosyVoice model together from its published files."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.config import read_json
from stretto.models.checkpoints.folder import find_files
from stretto.models.checkpoints.pickles import check_tensors, read_torch
from stretto.models.cosyvoice.conditioning import Conditioner
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.llm import LanguageModel
from stretto.models.cosyvoice.model import CosyVoice, place
from stretto.models.cosyvoice.settings import read_yaml
from stretto.models.cosyvoice.text import TextReader
from stretto.models.cosyvoice.tokenizer import FIRST_TAG, load_tokenizer, tags
from stretto.models.cosyvoice.voices import SAMPLE_RATE, ClipEncoder, OnnxModel
from stretto.models.errors import LoadError, blaming, require_extra
from stretto.models.layers.qwen import QwenConfig
from stretto.models.sharing import shared
from stretto.models.source import Source

log = logging.getLogger(__name__)

REPOSITORIES = {2: "FunAudioLLM/CosyVoice2-0.5B", 3: "FunAudioLLM/Fun-CosyVoice3-0.5B-2512"}
BACKBONE = "CosyVoice-BlankEN"  # its own weights are not needed: llm.pt replaces them all


def load(source: Source) -> CosyVoice:
    require_extra("cosyvoice", "onnxruntime", "tokenizers", "yaml")
    version, paths = _locate(source)
    yaml, config, vocabulary, merges, *onnx_files, lm_file, flow_file, hift_file = paths
    settings = read_yaml(yaml, "sample_rate", "flow", "hift", "feat_extractor")
    with blaming(yaml):
        highest = _highest_pitch(settings)
    with blaming(config):
        backbone = QwenConfig.read(read_json(config))
    tokenize = load_tokenizer(vocabulary, merges, version)
    listeners = [shared(OnnxModel, path) for path in onnx_files]
    with blaming(lm_file):
        lm = LanguageModel.load(version, backbone, _tensors(lm_file))
        if len(lm.table) < lm.vocabulary.first_text + FIRST_TAG + len(tags(version)):
            raise LoadError("It has fewer text embeddings than there are text tokens.")
    with blaming(flow_file):
        flow = Flow.load(version, settings["flow"], _tensors(flow_file))
    with blaming(hift_file):
        hift = Hift.load(version, settings["hift"], _tensors(hift_file))
    place(lm, flow, hift, source.device, source.dtype)

    text = TextReader(version, tokenize, source.lexicon)
    conditioner = Conditioner(version, text, ClipEncoder(listeners[0], listeners[1], highest))
    shared_bytes = {id(part): part.weight_bytes for part in listeners if lm.table.is_cpu}
    log.info("Loaded CosyVoice %d from %s", version, yaml.parent)
    files = lm_file, flow_file, hift_file
    return CosyVoice(lm, flow, hift, conditioner, shared_bytes, files, hub.revision_of(yaml))


def _locate(source: Source) -> tuple[int, list[Path]]:
    """The version, and its files."""
    if source.name:
        folder, version = None, 2 if "cosyvoice2" in source.name else 3
    else:
        folder = source.folder or source.files[0].parent
        version = 3 if (folder / "cosyvoice3.yaml").exists() else 2
    names = (
        f"cosyvoice{version}.yaml",
        *(f"{BACKBONE}/{name}" for name in ("config.json", "vocab.json", "merges.txt")),
        *(f"speech_tokenizer_v{version}.onnx", "campplus.onnx"),
        *("llm.pt", "flow.pt", "hift.pt"),
    )
    return version, find_files(folder, REPOSITORIES[version], names, source.revision)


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
