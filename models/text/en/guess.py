"""Guesses a word's phones from its spelling, with g2p-en's GRU encoder and decoder."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stretto.models.text.symbols import ARPABET
from stretto.models.text.tables import data_path

Floats = NDArray[np.float32]

# Both vocabularies begin with special tokens. The phones include a UW with no stress.
_END_OF_WORD, _FIRST_LETTER = 2, 3
_START, _END, _FIRST_PHONE = 2, 3, 4
_PHONES = sorted({*ARPABET, "UW"})
_MOST_PHONES = 24


@dataclass(frozen=True)
class _Gru:
    inputs: Floats  # [token, 3 * width]: the embedding, already through the input weights
    weight: Floats
    bias: Floats

    def step(self, token: int, state: Floats) -> Floats:
        gates = 2 * len(state)
        given, carried = self.inputs[token], _product(self.weight, state) + self.bias
        sigmoid = 0.5 + 0.5 * np.tanh(0.5 * (given[:gates] + carried[:gates]))
        reset, update = sigmoid.reshape(2, -1)
        candidate = np.tanh(given[gates:] + reset * carried[gates:])
        return candidate + update * (state - candidate)


@dataclass(frozen=True)
class _Network:
    encoder: _Gru
    decoder: _Gru
    head_weight: Floats
    head_bias: Floats


def _product(matrix: Floats, vector: Floats) -> Floats:
    # Not `@`: BLAS would wake threads that then compete with the speech model for cores.
    return np.einsum("oi,i->o", matrix, vector)


@cache
def _network() -> _Network:
    with np.load(data_path("en/g2p_en.npz")) as file:
        weights = {name: file[name].astype(np.float32) for name in file.files}

    def gru(part: str) -> _Gru:
        inputs = np.einsum("ti,oi->to", weights[f"{part}_emb"], weights[f"{part}_w_ih"])
        inputs += weights[f"{part}_b_ih"]
        return _Gru(inputs, weights[f"{part}_w_hh"], weights[f"{part}_b_hh"])

    return _Network(gru("enc"), gru("dec"), weights["fc_w"], weights["fc_b"])


def guess(word: str) -> tuple[str, ...]:
    """`word` has only the letters a to z."""
    network = _network()
    state = np.zeros(network.head_weight.shape[1], np.float32)
    for token in (*(ord(letter) - ord("a") + _FIRST_LETTER for letter in word), _END_OF_WORD):
        state = network.encoder.step(token, state)

    phones: list[str] = []
    token = _START
    while len(phones) < _MOST_PHONES:
        state = network.decoder.step(token, state)
        scores = _product(network.head_weight, state) + network.head_bias
        token = _END + int(scores[_END:].argmax())
        if token == _END:
            break
        phone = _PHONES[token - _FIRST_PHONE]
        phones.append("UW0" if phone == "UW" else phone)
    return tuple(phones)
