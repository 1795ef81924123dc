"""Where the starter's word errors come from: each stage puts one more of our parts in place.

Run it with PYTHONPATH=tests, for the tests' sentences, listener and way to run a vocoder.
"""

import argparse

import numpy as np
import torch
from dataset import make_example
from support import SENTENCES
from support.graphing import decode
from support.listening import misheard
from teacher import Teacher

from stretto.engine import Engine, Request
from stretto.models.contract import Audio, Chunk, Chunks
from stretto.models.layers.vits import Vits
from stretto.models.layers.vits_streams import VitsStreams
from stretto.models.program import Ints, Program
from stretto.models.registry import Loader
from stretto.models.starter.model import DEFAULTS, Starter
from stretto.models.text import en

STAGES = ("teacher", "tokens", "refiner", "decoder")


class GivenPrior:
    """A vocoder for one whole segment, which speaks this prior in place of the refiner's."""

    def __init__(self, vits: Vits, prior: torch.Tensor) -> None:
        self.streams = VitsStreams(vits, 1, lambda _, frames: (prior[frames], None), lambda *_: [])
        self.hop, self.ends = vits.hop, np.array([len(prior)])

    def plan(self, chunks: Chunks, program: Program) -> tuple[Ints, Ints]:
        return self.streams.plan(chunks, chunks.starts, self.ends, lambda _: [], program)


@torch.inference_mode()
def speak(model: Starter, teacher: Teacher, stage: str, text: str, seed: int) -> Audio:
    words = en.pronounce(en.normalize(text))
    example = make_example(teacher, words)
    tokens, prompt = example.tokens.numpy()[:, None], model.prompt(words, 1)
    chunks = [Chunk(0, prompt, tokens, 0, len(tokens), True, seed, DEFAULTS.noise_scale)]
    if stage == "refiner":
        return decode(model.vocoder(1), chunks)[0]
    if stage == "tokens":  # the teacher's prior, with its timing rounded to whole tokens
        prior = example.priors[example.symbols].float()
    else:
        priors, frames = teacher.read(teacher.symbols(words)[0])
        prior = torch.from_numpy(priors.repeat(frames, axis=0))
    return decode(GivenPrior(model.vits, prior), chunks)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter", help="or a folder with starter.safetensors")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    args = parser.parse_args()
    model, teacher = Loader("cpu").load(args.model), Teacher(seed=0)
    engine = Engine(model)
    for stage in args.stages:
        print(f"\n{stage}")
        clips = [
            engine.say(Request(text=text, seed=seed)).samples
            if stage == "decoder"
            else speak(model, teacher, stage, text, seed)
            for seed, text in enumerate(SENTENCES)
        ]
        misheard(SENTENCES, [(clip, model.spec.sample_rate) for clip in clips])


if __name__ == "__main__":
    main()
