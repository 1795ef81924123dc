"""CosyVoice with stand-in weights, filled in memory. It needs only torch and numpy."""

import json
import zlib

import torch
from reference.fill import fill_tensor

from stretto.models.cosyvoice.conditioning import Conditioner
from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.llm import SPEECH_TOKENS, LanguageModel
from stretto.models.cosyvoice.model import CosyVoice, place
from stretto.models.cosyvoice.text import TextReader
from stretto.models.layers.qwen import QwenConfig
from support import TESTS

PACK = TESTS / "reference" / "cosyvoice"
TEXT_TOKENS = 256


def weights(name, part):
    specs = json.loads((PACK / name / f"{part}.json").read_text())
    tensors = {}
    for key, spec in specs.items():
        if key.endswith("embed_tokens.weight"):
            tensors[key] = fill_tensor(key, spec | {"shape": [TEXT_TOKENS, spec["shape"][1]]}, 0)
        elif key.endswith("inv_freq"):
            tensors[key] = 10_000 ** -(torch.arange(spec["shape"][0]) / spec["shape"][0])
        elif "same_as" not in spec:
            tensors[key] = fill_tensor(key, spec, 0)
    return tensors


def token_for_each_word(text):
    return [zlib.crc32(word.encode()) % TEXT_TOKENS for word in text.split()]


def noise_features(clip):
    generator, tokens = torch.Generator().manual_seed(len(clip.samples)), int(25 * clip.seconds)
    return FlowVoice(
        torch.randint(SPEECH_TOKENS, (tokens,), generator=generator).numpy(),
        torch.randn(2 * tokens, 80, generator=generator).numpy() - 4,
        torch.randn(192, generator=generator).numpy(),
    )


def noise_cosyvoice(name="v3-tiny", device="cpu", dtype=torch.float32):
    """`v2`, `v3`, `v2-tiny` or `v3-tiny`. It takes ordinary requests, with a token for each word
    and made-up features for each clip. v3 stops by chance, so set `min_new_tokens`."""
    config = json.loads((PACK / name / "config.json").read_text())
    version, settings = config["version"], config["model"]
    networks = (
        LanguageModel.load(version, QwenConfig.read(config["backbone"]), weights(name, "llm")),
        Flow.load(version, settings["flow"], weights(name, "flow")),
        Hift.load(version, settings["hift"], weights(name, "hift")),
    )
    conditioner = Conditioner(version, TextReader(version, token_for_each_word), noise_features)
    place(*networks, torch.device(device), dtype)
    return CosyVoice(*networks, conditioner)
