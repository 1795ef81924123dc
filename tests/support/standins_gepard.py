"""Gepard with stand-in weights, filled in memory. It needs only torch and numpy."""

import json
import random
from functools import cache

import numpy as np
import torch
from reference.fill import fill

from stretto.engine import Request, Voice
from stretto.engine.device.executor import Executor
from stretto.models.contract import Spans
from stretto.models.gepard.checkpoint import build_codec, build_talker
from stretto.models.gepard.codec import CodecConfig
from stretto.models.gepard.model import Gepard
from stretto.models.gepard.script import Script
from stretto.models.program import Program
from stretto.models.voice import Clip
from support import TESTS

REFERENCE = TESTS / "reference" / "gepard"
CODEC_WIDTHS = {"tiny": (4, 96), "full": (24, 864)}  # as in model_config.yaml


def byte_ids(text, special):
    """A token for every four bytes, which is about what the real tokenizer makes of English."""
    data = text.encode()
    return [sum(data[start : start + 4]) % 256 for start in range(0, len(data), 4)]


def noise_gepard(name="tiny", device="cpu", dtype=torch.float32):
    """`tiny` or `full`, with the weights of the recordings and a stand-in for the tokenizer.

    For prepared ids, use `model.prompt(ids, model.null_prefix, request)`. It stops at arbitrary
    lengths, so fix the number of frames when timing it.
    """
    folder, (encoder, decoder) = REFERENCE / name, CODEC_WIDTHS[name]
    config = json.loads((folder / "gepard_config.json").read_text())
    talker = build_talker(config, fill(folder / "talker.manifest.json"))
    sizes = CodecConfig(22_050, talker.levels, (2, 2, 4, 8, 8), encoder, (8, 8, 4, 2, 2), decoder)
    codec = build_codec(sizes, fill(folder / "codec.manifest.json"))
    return Gepard(talker, codec, Script(byte_ids), torch.device(device), dtype)


def embedded(model, prompt):
    """The backbone's input for an unguided prompt, on a CPU."""
    decoder, program = model.decoder(1), Program()
    inputs = map(torch.from_numpy, decoder.inputs([prompt], program))
    Executor(0, torch.float32, model.spec.device).run(program)
    positions = torch.arange(len(prompt.ids))
    return decoder.embed(Spans(positions[:1], torch.zeros_like(positions), positions), *inputs)


@cache
def recordings(name):
    """The cases, and every recorded array: codes as int64 tensors, and the rest as they are."""
    arrays = {**np.load(REFERENCE / name / "talker.npz"), **np.load(REFERENCE / name / "codec.npz")}
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
    cases = json.loads((REFERENCE / name / "cases.json").read_text(encoding="utf-8"))
    return cases, {key: t.long() if t.dtype == torch.int8 else t for key, t in tensors.items()}


def text_ids(case):
    """A recorded prompt's text, without what stands around it."""
    ids = case["prompt_ids"]
    return ids[1 : ids.index(ids[-2])]


def noise_voice(seconds):
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, round(22_050 * seconds))
    return Voice(Clip(samples.astype(np.float32), 22_050))


def mixed_requests(count, longest, speeds=(1, 1, 1.3)):
    """Guided and unguided by turns, cloned and not, and different in every setting."""
    rng, voices = random.Random(0), [None, None, noise_voice(0.5)]
    return [
        Request(
            text=rng.choice(["Good day.", "The train is late again, they say.", "No? Yes!"]),
            voice=voices[index % 3],
            speed=speeds[index // 2 % len(speeds)],
            seed=index,
            temperature=rng.choice([0, 0.3, 1]),
            top_k=rng.choice([0, 3]),
            top_p=rng.choice([1, 0.9]),
            repetition_penalty=rng.choice([1, 1.3]),
            cfg_scale=rng.choice([2, 3]) if index % 2 else None,
            cfg_frames=rng.choice([None, 3]),
            stop_threshold=rng.choice([None, 0.3, 0.9]),
            min_new_tokens=3,
            max_new_tokens=rng.randint(3, longest),
        )
        for index in range(count)
    ]
