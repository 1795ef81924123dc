"""The teacher, Piper's LJ Speech voice, read at the prior: no audio is needed to learn from it.

It was trained on British IPA. Spelling our phones in that alphabet by rule, instead of running its
phonemiser, ties every one of its symbols to exactly one of our phones.
"""

import json
from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from stretto.models.checkpoints import hub
from stretto.models.starter import piper
from stretto.models.starter.tokens import CLOSE, MARKS, OPEN

Word = tuple[str, ...]

IPA = {
    "AA": "ɒ", "AE": "a", "AH": "ʌ", "AO": "ɔː", "AW": "aʊ", "AY": "aɪ", "EH": "ɛ", "ER": "ɜː",
    "EY": "eɪ", "IH": "ɪ", "IY": "iː", "OW": "əʊ", "OY": "ɔɪ", "UH": "ʊ", "UW": "uː",
    "CH": "tʃ", "DH": "ð", "G": "ɡ", "HH": "h", "JH": "dʒ", "NG": "ŋ", "R": "ɹ", "SH": "ʃ",
    "TH": "θ", "Y": "j", "ZH": "ʒ",
}  # fmt: skip
UNSTRESSED = {"AH": "ə", "ER": "əɹ", "IY": "i"}
BEFORE_R = {"AA": "ɑː", "EH": "eə", "IH": "iə", "IY": "iə", "UH": "ʊə"}
SHORTENS_AO = {("F",), ("G",), ("NG",), ("S",), ("TH",)}  # off, dog, long, lost, cloth
STRESS = {"0": "", "1": "ˈ", "2": "ˌ"}

# The dictionary stresses every word; running speech does not stress these.
WEAK = (
    "AH1 V, AY1, Y UW1, HH IY1, SH IY1, W IY1, IH1 T, IH1 T S, IH1 Z, W AA1 Z, AA1 R, W ER1, "
    "AE1 T, AE1 Z, AE1 N, AE1 M, DH AE1 T, DH AE1 N, DH EY1, DH EH1 R, W IH1 DH, F R AH1 M, "
    "HH IH1 Z, HH ER1, M AY1, Y AO1 R, HH AE1 V, HH AE1 Z, HH AE1 D, K AE1 N, W IH1 L, IH1 F, "
    "AO1 R, W UH1 D, K UH1 D, B IY1, T UW1, F AO1 R, B AY1, AY1 M"
)
WEAK_WORDS = {tuple(word.split()) for word in WEAK.split(", ")}

PRIOR_OUTPUTS = ["/enc_p/Split_output_0", "/enc_p/Split_output_1", "/Ceil_output_0"]
SCALES = np.array([0.667, 1.0, 0.333], dtype=np.float32)  # noise, length, length noise


def spell_phone(word: Word, index: int) -> str:
    name, stress = word[index].rstrip("012"), word[index][-1]
    if stress not in STRESS:
        return IPA.get(name, name.lower())
    mark = "" if word in WEAK_WORDS else STRESS[stress]
    following = word[index + 1 :]
    if word[index] == "AH0" and (index == 0 or (not following and len(word) > 2)):
        return "ɐ"
    if stress == "0" and name in UNSTRESSED:
        return UNSTRESSED[name]
    if following[:1] == ("R",) and name in BEFORE_R:
        vowel_follows = len(following) > 1 and following[1][-1].isdigit()
        if not (vowel_follows and name == "EH"):
            return mark + BEFORE_R[name]
    if name == "AO" and following[:1] in SHORTENS_AO:
        return mark + IPA["AA"]
    if name == "ER" and following and following[0][-1].isdigit():
        return mark + "ɜːɹ"
    return mark + IPA[name]


def spell(words: Sequence[Word]) -> list[str]:
    """The teacher's symbols for each place of the script. A space goes with the phone before it."""
    places = [OPEN]
    for word in words:
        if len(places) > 1 and word[0] not in MARKS:
            places[-1] += " "
        places += [spell_phone(word, index) for index in range(len(word))]
    return [*places, CLOSE]


class Teacher:
    def __init__(self, seed: int) -> None:
        graph, config = (hub.fetch(piper.REPOSITORY, piper.GRAPH + end) for end in ("", ".json"))
        self.graph = graph
        self.ids = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
        model = onnx.shape_inference.infer_shapes(onnx.load(graph))
        inputs = [value.name for value in model.graph.input]
        encoder = onnx.utils.Extractor(model).extract_model(inputs, PRIOR_OUTPUTS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        onnxruntime.set_seed(seed)
        self.session = onnxruntime.InferenceSession(encoder.SerializeToString(), options)

    def symbols(self, words: Sequence[Word]) -> tuple[list[int], list[int]]:
        """The teacher's input, with a blank after all but the last, and each symbol's place."""
        ids, places = [], []
        for place, symbols in enumerate(spell(words)):
            for symbol in symbols:
                ids += [*self.ids[symbol], *self.ids["_"]]
                places += [place, place]
        return ids[:-1], places[:-1]

    def read(self, ids: list[int]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Each symbol's mean and log std, side by side, and how many frames it lasts."""
        feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": SCALES}
        mean, log_std, frames = self.session.run(PRIOR_OUTPUTS, feed)
        return np.concatenate([mean[0], log_std[0]]).T, frames.ravel().astype(np.int64)
