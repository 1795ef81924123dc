"""Training text, from the glosses of WordNet 3.0 (Princeton University; WordNet licence)."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from teacher import Word

from stretto.models.starter.tokens import PLACES
from stretto.models.text.dictionary import dictionary

# Phones in a script, and the share of scripts that stop growing there.
TARGETS = {1: 0.55, 50: 0.2, 100: 0.1, 170: 0.07, PLACES: 0.08}


def phrases(wordnet: Path) -> tuple[list[list[Word]], list[list[Word]]]:
    """The example sentences and the definitions whose words are all in the dictionary."""
    known = {**dictionary(), ",": (",",)}
    examples, definitions = [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (wordnet / f"data.{part}").read_text().splitlines():
            for piece in line.partition("| ")[2].split(";"):
                words = re.findall(r"\w+(?:'\w+)?|,", piece.lower())
                if len(words) > 1 and "," not in (words[0], words[-1]) and known.keys() >= {*words}:
                    (examples if '"' in piece else definitions).append([known[w] for w in words])
    return examples, definitions


def scripts(wordnet: Path, rng: random.Random) -> Iterator[list[Word]]:
    """Endless segments, from one word to the longest script, with every kind of ending."""
    examples, definitions = phrases(wordnet)
    vocabulary = list(dictionary().values())
    while True:
        if rng.random() < 0.1:  # lone words and short lists, common and rare
            pool = rng.choice([rng.choice(examples), vocabulary])
            words = [
                word for word in rng.choices(pool, k=rng.choice([1, 1, 2, 3])) if word != (",",)
            ]
        else:
            [target] = rng.choices(list(TARGETS), list(TARGETS.values()))
            words = []
            while sum(map(len, words)) < target:
                if words:
                    words += rng.choices(
                        [[], [(",",)], [(".",)], [("?",)], [("!",)]], [8, 10, 2, 1, 1]
                    )[0]
                words += rng.choice(examples if rng.random() < 0.75 else definitions)
            while sum(map(len, words)) > PLACES - 3 or words[-1][0] in ",.?!":
                words.pop()
        if words:
            yield [*words, *rng.choices([(".",), ("?",), ("!",), (",",)], [12, 3, 2, 3])]
