"""GPT-SoVITS v3 and v4 with stand-in weights. They need only torch and numpy."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from reference.gpt_sovits import make_checkpoint as common
from reference.gpt_sovits_v4 import make_checkpoint as stand_ins

from stretto.models.gpt_sovits.checkpoint import read_t2s
from stretto.models.gpt_sovits.flow.conditioning import FlowConditioner
from stretto.models.gpt_sovits.flow.loading import load_parts
from stretto.models.gpt_sovits.flow.model import FlowModel
from stretto.models.text.frontend import FrontEnd
from support import TESTS
from support.standins import NoHubert

RECORDED = TESTS / "reference" / "gpt_sovits_v4" / "recorded"


def noise_flow(name="v4_tiny", device="cpu", dtype=torch.float32):
    """`v3`, `v4`, or either with `_tiny`, for English, with nothing to download."""
    version, device = name[:2], torch.device(device)
    with TemporaryDirectory() as scratch:
        stand_ins.make_checkpoint(name, folder := Path(scratch))
        vocoder = folder / (stand_ins.BIGVGAN if version == "v3" else stand_ins.HIFIGAN)
        parts = load_parts(
            version, folder / stand_ins.SOVITS[version], None, vocoder, device, dtype
        )
        t2s = read_t2s(folder / common.T2S_V3).to(device, dtype)
    front_end = FrontEnd(english_only=True)
    conditioner = FlowConditioner(front_end, parts.timbre, NoHubert(), None, parts.networks)
    return FlowModel(t2s, parts, conditioner)
