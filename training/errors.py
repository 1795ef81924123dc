"""Where the starter's word errors come from: each stage puts one more of our parts in place.

Run it with PYTHONPATH=tests, for the tests' sentences and listener.
"""

import argparse

import torch
from dataset import make_example
from listening import SENTENCES, misheard
from teacher import Teacher

from stretto.engine import Engine, Request
from stretto.models.contract import Audio, Chunk, Graphs
from stretto.models.layers.vits_streams import Piece
from stretto.models.registry import Loader
from stretto.models.starter.model import DEFAULTS, Starter
from stretto.models.text import en

STAGES = ("teacher", "tokens", "refiner", "decoder")


@torch.inference_mode()
def speak(model: Starter, teacher: Teacher, stage: str, text: str, seed: int) -> Audio:
    words = en.pronounce(en.normalize(text))
    example = make_example(teacher, words)
    tokens, vocoder = example.tokens.numpy()[:, None], model.vocoder(1, Graphs())
    chunk = Chunk(
        0, model.prompt(words, 1), tokens, 0, len(tokens), True, seed, DEFAULTS.noise_scale
    )
    if stage == "refiner":
        return vocoder.decode([chunk])[0]
    if stage == "tokens":  # the teacher's prior, with its timing rounded to whole tokens
        prior = example.priors[example.symbols].float()
    else:
        priors, frames = teacher.read(teacher.symbols(words)[0])
        prior = torch.from_numpy(priors.repeat(frames, axis=0))
    return vocoder.streams.decode([Piece(chunk, prior, 0)])[0]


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
