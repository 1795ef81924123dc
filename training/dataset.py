"""Scripts as the teacher speaks them, rounded to whole tokens."""

import random
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from corpus import scripts
from teacher import Teacher, Word

from stretto.models.starter import tokens


class Example(NamedTuple):
    script: torch.Tensor  # [places]
    tokens: torch.Tensor  # [tokens]
    priors: torch.Tensor  # [symbols, mean and log std]
    symbols: torch.Tensor  # [frames]: each frame's row of `priors`


def make_example(teacher: Teacher, words: list[Word]) -> Example:
    ids, places = teacher.symbols(words)
    priors, frames = teacher.read(ids)
    spoken = np.bincount(places, frames).astype(np.int64)
    # Rounding the running total keeps the pace, where rounding each phone would bias it.
    ends = np.rint(spoken.cumsum() / tokens.FRAMES_PER_TOKEN).astype(np.int64)
    lengths = np.diff(ends, prepend=0).clip(1, tokens.LONGEST_PHONE)
    # Stretch each phone's frames over its tokens.
    kept = lengths * tokens.FRAMES_PER_TOKEN
    source = np.interp(np.arange(kept.sum()) + 0.5, [0, *kept.cumsum()], [0, *spoken.cumsum()])
    symbols = np.repeat(np.arange(len(ids)), frames)[source.astype(np.int64)]
    return Example(
        torch.tensor(tokens.script_ids(words)),
        torch.from_numpy(tokens.encode(lengths)),
        torch.from_numpy(priors).half().contiguous(),
        torch.from_numpy(symbols),
    )


def make_examples(teacher: Teacher, wordnet: Path, count: int, seed: int) -> list[Example]:
    examples = []
    for words in islice(scripts(wordnet, random.Random(seed)), count):
        examples.append(make_example(teacher, words))
        if len(examples) % 500 == 0:
            print(f"data {len(examples)}/{count}", flush=True)
    return examples


def batches(examples: list[Example], budget: int, steps: int, seed: int) -> list[list[Example]]:
    """`steps` batches of similar lengths, each of at most `budget` tokens, padding included."""
    rng = random.Random(seed)
    result: list[list[Example]] = []
    while len(result) < steps:
        epoch: list[list[Example]] = [[]]
        for example in sorted(examples, key=lambda e: -len(e.tokens) * rng.uniform(0.9, 1.1)):
            if epoch[-1] and (len(epoch[-1]) + 1) * len(epoch[-1][0].tokens) > budget:
                epoch.append([])
            epoch[-1].append(example)
        rng.shuffle(epoch)
        result += epoch
    return result[:steps]
