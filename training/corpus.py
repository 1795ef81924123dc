"""Training text, from the glosses of WordNet 3.0 (Princeton University; WordNet licence)."""

import random
from collections.abc import Iterator
from pathlib import Path

from teacher import Word

from stretto.models.starter.tokens import PLACES
from stretto.models.text import en
from stretto.models.text.en.dictionary import dictionary
from stretto.models.text.symbols import MARKS

# Phones in a script, and the share of scripts that stop growing there.
TARGETS = {1: 0.55, 50: 0.2, 100: 0.1, 170: 0.07, PLACES: 0.08}


def phrases(wordnet: Path) -> tuple[list[str], list[str]]:
    """The example sentences and the definitions."""
    examples, definitions = [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (wordnet / f"data.{part}").read_text().splitlines():
            for piece in line.partition("| ")[2].split(";"):
                if len(piece.split()) > 1:
                    (examples if '"' in piece else definitions).append(piece)
    return examples, definitions


def read(text: str) -> list[Word]:
    """As the server's front end reads it, but with a comma for each pause and none at the end."""
    words = en.pronounce(en.normalize(text))
    return _trimmed([(",",) if word[0] in MARKS else word for word in words if word])


def scripts(wordnet: Path, rng: random.Random) -> Iterator[list[Word]]:
    """Endless segments, from one word to the longest script, with every kind of ending."""
    examples, definitions = phrases(wordnet)
    vocabulary = list(dictionary())
    while True:
        if rng.random() < 0.1:  # lone words and short lists, common and rare
            pool = rng.choice([rng.choice(examples).split(), vocabulary])
            words = read(" ".join(rng.choices(pool, k=rng.choice([1, 1, 2, 3]))))
        else:
            [target] = rng.choices(list(TARGETS), list(TARGETS.values()))
            words = []
            while sum(map(len, words)) < target:
                phrase = read(rng.choice(examples if rng.random() < 0.75 else definitions))
                if words and phrase:
                    words += rng.choices(
                        [[], [(",",)], [(".",)], [("?",)], [("!",)]], [8, 10, 2, 1, 1]
                    )[0]
                words += phrase
            while sum(map(len, words)) > PLACES - 3:
                words = _trimmed(words[:-1])
        if words:
            yield [*words, *rng.choices([(".",), ("?",), ("!",), (",",)], [12, 3, 2, 3])]


def _trimmed(words: list[Word]) -> list[Word]:
    return words[:-1] if words and words[-1][0] in MARKS else words
