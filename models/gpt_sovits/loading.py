"""Puts a GPT-SoVITS model together from its files."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import torch

from stretto.models.checkpoints import hub
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits import files
from stretto.models.gpt_sovits.checkpoint import is_lora, read_sovits, read_t2s, read_version
from stretto.models.gpt_sovits.conditioning import Conditioner
from stretto.models.gpt_sovits.flow.conditioning import FlowConditioner
from stretto.models.gpt_sovits.flow.loading import load_parts
from stretto.models.gpt_sovits.flow.model import FlowModel
from stretto.models.gpt_sovits.hubert import Hubert
from stretto.models.gpt_sovits.model import GptSovits, VitsModel
from stretto.models.gpt_sovits.prior import PriorEncoder
from stretto.models.gpt_sovits.roberta import Roberta
from stretto.models.gpt_sovits.speaker import SpeakerModel
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.gpt_sovits.versions import FlowVersion
from stretto.models.layers.t2s import T2S
from stretto.models.layers.vits import Vits
from stretto.models.precision import Need
from stretto.models.sharing import shared
from stretto.models.source import Source
from stretto.models.text.frontend import FrontEnd
from stretto.models.text.symbols import SYMBOLS_V1, SYMBOLS_V2

log = logging.getLogger(__name__)

Pair = tuple[Path, Path]


def load(source: Source) -> GptSovits:
    device, dtype = source.device, source.dtype_for(Need.HALF)
    pair = t2s_path, sovits_path = files.find_pair(source)
    version, t2s = read_version(sovits_path), read_t2s(t2s_path).to(device, dtype)
    if t2s.config.phones < len(SYMBOLS_V1 if version == "v1" else SYMBOLS_V2):
        raise LoadError(f"{t2s_path} is a v1 model, and {sovits_path} is {version}.")
    spec = {"files": pair, "revision": hub.revision_of(t2s_path)}
    if version == "v3" or version == "v4":
        model: GptSovits = _flow_model(source, pair, version, t2s, spec)
    else:
        model = _vits_model(source, pair, t2s, spec)
    log.info("Loaded GPT-SoVITS %s from %s and %s", version, *pair)
    return model


def _vits_model(source: Source, pair: Pair, t2s: T2S, spec: dict[str, Any]) -> VitsModel:
    sovits, device = read_sovits(pair[1]), source.device
    with blaming(pair[1]):
        encoder = PriorEncoder.load(sovits.weights, sovits.heads).to(t2s.waves)
        vits = Vits.load(sovits.vits, sovits.weights).to(t2s.waves)
        timbre = Timbre.load(sovits.weights, sovits.version, sovits.vits.speaker).to(device)
    speaker, v1 = None, sovits.version == "v1"
    if "Pro" in sovits.version:
        speaker = shared(SpeakerModel, files.find_part(source, pair, files.SPEAKER), device)
    front_end, hubert, roberta = _encoders(source, pair, t2s.waves.dtype, v1=v1)
    conditioner = Conditioner(front_end, timbre, hubert, speaker, roberta, v1=v1)
    return VitsModel(t2s, encoder, vits, conditioner, **spec)


def _flow_model(
    source: Source, pair: Pair, version: FlowVersion, t2s: T2S, spec: dict[str, Any]
) -> FlowModel:
    base, lora = pair[1], None
    if is_lora(base):
        published = files.Part(files.BASE_PAIRS[f"gpt-sovits-{version}"][1])
        base, lora = files.find_part(source, pair, published), base
    vocoder = files.find_part(source, pair, files.BIGVGAN if version == "v3" else files.HIFIGAN)
    parts = load_parts(version, base, lora, vocoder, source.device, t2s.waves.dtype)
    front_end, hubert, roberta = _encoders(source, pair, t2s.waves.dtype, v1=False)
    conditioner = FlowConditioner(front_end, parts.timbre, hubert, roberta, parts.networks)
    return FlowModel(t2s, parts, conditioner, **spec)


def _encoders(
    source: Source, pair: Pair, dtype: torch.dtype, *, v1: bool
) -> tuple[FrontEnd, Hubert, Roberta | None]:
    """Of text and of clips."""
    hubert = shared(Hubert, files.find_part(source, pair, files.HUBERT), source.device)
    try:
        roberta_folder = files.find_part(source, pair, files.ROBERTA)
    except LoadError as error:
        log.warning("Mandarin will be refused: it needs RoBERTa. %s", error)
        roberta, lacking = None, {"zh": "It needs RoBERTa, which this server could not load."}
    else:
        roberta, lacking = shared(Roberta, roberta_folder, source.device, dtype), {}

    g2pw = files.find_near(source, pair, *files.G2PW)
    front_end = FrontEnd(v1=v1, lexicon=source.lexicon, g2pw=g2pw, lacking=lacking)
    front_end.warm(["zh"] if g2pw else [])
    return front_end, hubert, roberta
