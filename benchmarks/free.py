"""A model that costs nothing, to show what the rest costs. `free.py RATE` serves it."""

import socket
import sys
import tempfile
from dataclasses import replace

import numpy as np
import torch
from standins import TokenModel, small_t2s, t2s_prompt

from stretto.engine import Engine
from stretto.models.contract import Cadence
from stretto.models.gpt_sovits.model import CHUNK_TOKENS

TONE = np.sin(np.arange(2**16, dtype=np.float32) / 20) / 4


class Free(TokenModel):
    """It never stops by itself: each request gives its length."""

    def __init__(self, sample_rate=32_000):
        super().__init__(small_t2s())
        cache = replace(self.spec.cache, columns=2048)
        self.spec = replace(self.spec, sample_rate=sample_rate, cache=cache)
        self.prompt = replace(t2s_prompt([1] * 8), cadence=Cadence(0.04, CHUNK_TOKENS))

    def prompts(self, request):
        yield self.prompt

    def decoder(self, rows):
        return Networks(rows, self.spec.sample_rate)

    def vocoder(self, slots, graphs):
        return Networks(slots, self.spec.sample_rate)


class Networks:
    def __init__(self, rows, sample_rate):
        self.hidden, self.token_samples = torch.zeros(rows, 1), sample_rate // 25

    def embed(self, prompts, rows):
        return torch.zeros(sum(len(prompt.phones) for prompt in prompts), 1)

    def layers(self, x, positions, attend):
        return x

    def step(self, rows, draw, attend):
        return draw.counts[:, None], draw.counts < 0

    def decode(self, chunks):
        return [TONE[: (chunk.stop - chunk.start) * self.token_samples] for chunk in chunks]


if __name__ == "__main__":
    import logging

    from stretto.server.commands.memory import collect_only_new_objects
    from stretto.server.settings import Settings
    from stretto.server.transport.server import Server

    logging.basicConfig(level=logging.INFO)
    torch.set_num_threads(1)
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    collect_only_new_objects()  # as `stretto serve` does
    with tempfile.TemporaryDirectory() as voices:
        Server(Engine(Free(int(sys.argv[1])), max_batch=256), Settings(voices=voices)).run(
            [listener]
        )
