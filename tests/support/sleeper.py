"""A model that sleeps in place of computing, and fails on request.

As a script, this is the `stretto` command with every model replaced by it.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
import torch

from stretto.kernels.cache import CacheShape
from stretto.models.contract import Cadence, Model, Prompt, Span, Spec
from stretto.models.request import Sampling
from support.standins import HostDecoder, HostVocoder

COMMAND = (sys.executable, __file__, "serve")
RATE, TOKEN_SAMPLES, TOKENS = 24_000, 2400, 10
SEGMENT_BYTES = 2 * TOKENS * TOKEN_SAMPLES  # a second of PCM
LENGTHS = {"empty": 0, "runaway": 99, "loop": 45}


@dataclass(frozen=True, kw_only=True, eq=False)
class Named(Prompt):
    name: str


class Sleeper(Model, HostVocoder):
    """Segments are separated by `|`, and each lasts a second unless it names a fault.

    A second of audio takes `cost` seconds, and a tenth of a second if it is named "slow".
    """

    def __init__(self, cost=0.0):
        self.cost = cost
        sampling, cpu = Sampling(1, 0, 1, 1, 0, 0, 100), torch.device("cpu")
        cache = CacheShape(1, 1, 32, 128)
        self.spec = Spec(RATE, cache, sampling, 0, 0, cpu, torch.float32, clones=True)

    def prompts(self, request):
        for name in request.text.split("|"):
            if name == "prepare":
                raise KeyError
            yield Named(spans=(Span(1),), cadence=Cadence(0.1, (5,)), most_tokens=50, name=name)

    def decoder(self, rows):
        return Decoder(rows)

    def vocoder(self, slots):
        return self

    def decode(self, chunks):
        return [self.audio(chunk, chunk.prompt.name) for chunk in chunks]

    def audio(self, chunk, name):
        if name == "vocode":
            raise RuntimeError
        tokens = chunk.tokens[chunk.start : chunk.stop].ravel()
        time.sleep({"hang": 1e6, "slow": 0.1}.get(name, self.cost) * len(tokens) / TOKENS)
        scale = {"nan": np.nan, "silence": 0}.get(name, 1e-3)
        return np.repeat(tokens * scale, TOKEN_SAMPLES).astype(np.float32)


class Decoder(HostDecoder):
    settings = 2

    def __init__(self, rows):
        self.hidden = torch.zeros(rows, 1)
        self.lengths, self.cycles = torch.ones(2, rows, dtype=torch.int64)

    def inputs(self, prompts, program):
        if any(prompt.name == "memory" for prompt in prompts):
            raise torch.OutOfMemoryError
        settings = [(LENGTHS.get(p.name, TOKENS), 2 if p.name == "loop" else 100) for p in prompts]
        return np.zeros(len(prompts), np.int64), np.array(settings)

    def embed(self, spans, ids, settings):
        self.lengths[spans.rows], self.cycles[spans.rows] = settings.unbind(1)
        return torch.zeros(len(ids), 1)

    def layers(self, x, positions, attend):
        return x

    def step(self, rows, draw, attend):
        tokens = 1 + draw.keys % 800 + draw.counts % self.cycles[rows]
        return tokens[:, None], draw.counts >= self.lengths[rows]


if __name__ == "__main__":
    import os

    from stretto.engine import core
    from stretto.models.registry import Loader
    from stretto.server.cli import app

    Loader.load = lambda *_: Sleeper(float(os.environ.get("SLEEPER_COST", 0)))
    core.HUNG_SECONDS = float(os.environ.get("SLEEPER_HUNG_SECONDS", core.HUNG_SECONDS))
    app()
