"""The starter's two vocabularies. The shipped weights depend on every number here.

A *script* is a segment's phones, between an opening and a closing silence. A token stands for two
frames. It names the place in the script that is being spoken, and how many more tokens that phone
will last, so the first token of a phone gives its length and the vocoder needs no look-ahead to
place it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stretto.models.layers.t2s import T2SConfig

VOWELS = ("AA", "AE", "AH", "AO", "AW", "AY", "EH", "ER", "EY", "IH", "IY", "OW", "OY", "UH", "UW")
CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
OPEN, CLOSE = "^", "$"
MARKS = (",", ".", "!", "?")
PHONES = (OPEN, CLOSE, *MARKS, *CONSONANTS.split(), *(v + s for v in VOWELS for s in "012"))
PHONE_IDS = {phone: index for index, phone in enumerate(PHONES)}
PHONE_IDS |= {"-": PHONE_IDS[","], "…": PHONE_IDS["."]}
PHONE_IDS |= {vowel: PHONE_IDS[vowel + "0"] for vowel in VOWELS}
SCRIPT_IDS = 2 * len(PHONES)  # each phone inside a word, and at the end of one

FRAMES_PER_TOKEN = 2
PLACES = 256  # the longest script
LONGEST_PHONE = 12  # in tokens
END = PLACES * LONGEST_PHONE
LONGEST_SEGMENT = 1536  # in tokens; a full script takes about 900

DECODER = T2SConfig(
    layers=3,
    width=128,
    heads=4,
    phones=SCRIPT_IDS,
    tokens=END + 1,
    bert_width=0,
    positions=PLACES + LONGEST_SEGMENT,
)

Ints = NDArray[np.int64]


def script_ids(words: Iterable[Sequence[str]]) -> list[int]:
    """The script for some words and marks, each a sequence of phones."""
    return [
        2 * PHONE_IDS[phone] + (index == len(word) - 1)
        for word in ([OPEN], *words, [CLOSE])
        for index, phone in enumerate(word)
    ]


def encode(lengths: Ints) -> Ints:
    """The tokens for a script whose phones last `lengths` tokens each."""
    places = np.repeat(np.arange(len(lengths)), lengths)
    remaining = lengths.cumsum()[places] - 1 - np.arange(len(places))
    return places * LONGEST_PHONE + remaining


def decode(tokens: Ints) -> tuple[Ints, Ints, Ints]:
    """For each token: its place, and the tokens of that phone before and after it."""
    places, remaining = np.divmod(tokens, LONGEST_PHONE)
    index = np.arange(len(tokens))
    starts = np.maximum.accumulate(np.where(np.diff(places, prepend=-1) != 0, index, 0))
    return places, np.minimum(index - starts, LONGEST_PHONE - 1 - remaining), remaining
