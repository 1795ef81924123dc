"""Puts a GPT-SoVITS model together from its files."""

from __future__ import annotations

import logging

from stretto.models.checkpoints import hub
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits import files
from stretto.models.gpt_sovits.checkpoint import read_sovits, read_t2s
from stretto.models.gpt_sovits.conditioning import Conditioner
from stretto.models.gpt_sovits.files import discover
from stretto.models.gpt_sovits.hubert import Hubert
from stretto.models.gpt_sovits.model import GptSovits
from stretto.models.gpt_sovits.prior import PriorEncoder
from stretto.models.gpt_sovits.roberta import Roberta
from stretto.models.gpt_sovits.speaker import SpeakerModel
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.layers.vits import Vits
from stretto.models.precision import Need
from stretto.models.sharing import shared
from stretto.models.source import Source
from stretto.models.text.frontend import FrontEnd
from stretto.models.text.symbols import SYMBOLS_V1, SYMBOLS_V2

__all__ = ["discover", "load"]

log = logging.getLogger(__name__)


def load(source: Source) -> GptSovits:
    device, dtype = source.device, source.dtype_for(Need.HALF)
    pair = t2s_path, sovits_path = files.find_pair(source)
    sovits = read_sovits(sovits_path)
    t2s = read_t2s(t2s_path)
    v1 = sovits.version == "v1"
    if t2s.config.phones < len(SYMBOLS_V1 if v1 else SYMBOLS_V2):
        raise LoadError(f"{t2s_path} is a v1 model, and {sovits_path} is {sovits.version}.")
    with blaming(sovits_path):
        encoder = PriorEncoder.load(sovits.weights, sovits.heads)
        vits = Vits.load(sovits.vits, sovits.weights)
        timbre = Timbre.load(sovits).to(device)
    for network in (t2s, encoder, vits):
        network.to(device, dtype)

    hubert = shared(Hubert, files.find_part(source, pair, files.HUBERT), device)
    speaker = None
    if "Pro" in sovits.version:
        speaker = shared(SpeakerModel, files.find_part(source, pair, files.SPEAKER), device)
    try:
        roberta_folder = files.find_part(source, pair, files.ROBERTA)
    except LoadError as error:
        log.warning("Mandarin will be refused: it needs RoBERTa. %s", error)
        roberta, lacking = None, {"zh": "It needs RoBERTa, which this server could not load."}
    else:
        roberta, lacking = shared(Roberta, roberta_folder, device, dtype), {}

    g2pw = files.find_near(source, pair, *files.G2PW)
    front_end = FrontEnd(v1=v1, lexicon=source.lexicon, g2pw=g2pw, lacking=lacking)
    front_end.warm(["zh"] if g2pw else [])
    log.info("Loaded GPT-SoVITS %s from %s and %s", sovits.version, *pair)
    conditioner = Conditioner(front_end, timbre, hubert, speaker, roberta, v1=v1)
    return GptSovits(
        t2s, encoder, vits, conditioner, sovits.sample_rate, pair, hub.revision_of(t2s_path)
    )
