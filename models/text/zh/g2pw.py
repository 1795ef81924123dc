"""Reads polyphones with g2pW, a BERT classifier, from a G2PWModel folder."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from stretto.models.errors import LoadError
from stretto.models.text.zh import pinyin
from stretto.models.text.zh.script import traditional
from stretto.models.text.zh.words import Word

_ROBERTA = "chinese-roberta-wwm-ext-large"
# The model runs once for each polyphone, so a bounded context keeps long clauses linear.
_CONTEXT_CHARS = 64
_BATCH_ROWS = 16
# The tone rules decide 一 and 不. The others are read differently in Taiwan, where g2pW is from.
_NOT_ASKED = frozenset("一不和差期微危究企质击息惜突夕昔携")


class G2pw:
    """Safe to share between threads: nothing changes after loading."""

    def __init__(self, folder: Path) -> None:
        try:
            self._read_tables(folder)
            self._vocabulary = _vocabulary(folder)
            self._session = _session(folder / "g2pW.onnx")
            self._predict(next(iter(self._char_ids)), [0])  # do the tables fit the network?
        except Exception as error:  # onnxruntime raises nothing more specific
            raise LoadError(
                f"Cannot load g2pW from {folder}: {error}. It should hold the files of "
                "G2PWModel.zip. Remove the folder to read polyphones with pypinyin."
            ) from error

    def choose(self, words: list[Word]) -> None:
        """In place, for one clause. Dictionary words keep their mainland readings."""
        syllables = [syllable for word in words for syllable in word.syllables]
        is_open = [not pinyin.is_listed(word.text) for word in words for _ in word.text]
        text = traditional("".join(word.text for word in words))
        asked = [
            index
            for index, char in enumerate(text)
            if is_open[index] and char in self._char_ids and syllables[index].char not in _NOT_ASKED
        ]
        for start in range(0, len(asked), _BATCH_ROWS):
            batch = asked[start : start + _BATCH_ROWS]
            for index, reading in zip(batch, self._predict(text, batch), strict=True):
                if reading in pinyin.candidates(syllables[index].char):
                    syllables[index].read_as(reading)

    def _predict(self, text: str, indices: list[int]) -> list[str]:
        width = min(len(text), _CONTEXT_CHARS)
        starts = [min(max(0, index - width // 2), len(text) - width) for index in indices]
        tokens = np.array([self._token_ids(text[at : at + width]) for at in starts], np.int64)
        char_ids = np.array([self._char_ids[text[index]] for index in indices], np.int64)
        inputs = {
            "input_ids": tokens,
            "token_type_ids": np.zeros_like(tokens),
            "attention_mask": np.ones_like(tokens),
            "phoneme_mask": self._masks[char_ids].astype(np.float32),
            "char_ids": char_ids,
            "position_ids": np.array(indices, np.int64) - starts + 1,  # [CLS] comes first
        }
        probabilities = self._session.run(None, inputs)[0]
        return [self._readings[label] for label in probabilities.argmax(axis=1)]

    def _token_ids(self, text: str) -> list[int]:
        """A clause holds only Han characters, and each is one token."""
        unknown = self._vocabulary["[UNK]"]
        return [self._vocabulary.get(token, unknown) for token in ("[CLS]", *text, "[SEP]")]

    def _read_tables(self, folder: Path) -> None:
        """The model numbers its characters and its labels in sorted order."""
        lines = _text(folder / "POLYPHONIC_CHARS.txt").splitlines()
        rows = [line.split() for line in lines if line.strip()]
        config = _text(folder / "config.py")
        per_char = _flag(config, "use_char_phoneme", default=False)
        names = [f"{char} {bopomofo}" if per_char else bopomofo for char, bopomofo in rows]
        labels = {name: index for index, name in enumerate(sorted(set(names)))}
        self._char_ids = {char: i for i, char in enumerate(sorted({char for char, _ in rows}))}

        allows_all = not _flag(config, "use_mask", default=True)
        self._masks = np.full((len(self._char_ids), len(labels)), allows_all)
        for (char, _), name in zip(rows, names, strict=True):
            self._masks[self._char_ids[char], labels[name]] = True

        sounds = json.loads(_text(folder / "bopomofo_to_pinyin_wo_tune_dict.json"))
        self._readings = [
            re.sub("ü|u:", "v", sounds.get(name.split()[-1][:-1], "")) + name[-1] for name in labels
        ]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _flag(config: str, name: str, *, default: bool) -> bool:
    """The config is Python from a download, so it is searched rather than run."""
    match = re.search(rf"^{name} *= *(True|False)", config, re.MULTILINE)
    return match[1] == "True" if match else default


def _vocabulary(folder: Path) -> dict[str, int]:
    """The zip has no tokenizer. It shares RoBERTa's, beside it or where upstream installs it."""
    beside = folder.parent / _ROBERTA
    for place in (folder, beside, folder.parent.parent / "pretrained_models" / _ROBERTA):
        if (place / "tokenizer.json").is_file():
            return json.loads(_text(place / "tokenizer.json"))["model"]["vocab"]
    raise FileNotFoundError(f"it needs RoBERTa's tokenizer.json, inside it or in {beside}")


def _session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = 2  # leave the other cores to the engine and to other requests
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
