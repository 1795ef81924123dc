"""Record the clip that a cloning model speaks with when a request gives it no voice."""

import wave

import numpy as np
import onnxruntime
from teacher import SCALES, Teacher

from stretto.models.starter import piper
from stretto.models.text import en
from stretto.models.voice import DEFAULT_CLIP, DEFAULT_TRANSCRIPT


def main() -> None:
    teacher = Teacher(seed=0)
    ids, _ = teacher.symbols(en.pronounce(DEFAULT_TRANSCRIPT))
    feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": SCALES}
    [audio] = onnxruntime.InferenceSession(teacher.graph).run(None, feed)
    samples = np.pad(audio.ravel() * (0.8 / np.abs(audio).max()), piper.SAMPLE_RATE // 8)
    with wave.open(str(DEFAULT_CLIP), "wb") as file:
        file.setparams((1, 2, piper.SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main()
