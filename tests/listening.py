"""Word errors by Whisper-base. The sentences are model-written, and none was trained on."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import jiwer
import soxr
import torch
from serving import decode
from transformers import WhisperForConditionalGeneration, WhisperProcessor

SENTENCES = (Path(__file__).parent / "sentences.txt").read_text(encoding="utf-8").splitlines()
WHISPER = "openai/whisper-base"


@cache
def whisper():
    processor = WhisperProcessor.from_pretrained(WHISPER)
    return processor, WhisperForConditionalGeneration.from_pretrained(WHISPER)


def transcribe(files):
    processor, model = whisper()
    texts = []
    for start in range(0, len(files), 8):
        clips = [soxr.resample(*decode(file), 16_000) for file in files[start : start + 8]]
        features = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        with torch.inference_mode():
            ids = model.generate(features, language="en", task="transcribe")
        texts += processor.batch_decode(ids, skip_special_tokens=True)
    return texts


def word_error_rate(server, sentences, **fields):
    """Send every sentence at once, and print those that were misheard."""
    with ThreadPoolExecutor(len(sentences)) as pool:
        replies = list(pool.map(lambda text: server.speak(text, **fields), sentences))
    assert [reply.status_code for reply in replies] == [200] * len(sentences)
    normalize = whisper()[0].tokenizer.normalize
    said = [normalize(text) for text in sentences]
    heard = [normalize(text) for text in transcribe([reply.content for reply in replies])]
    for pair in zip(said, heard, strict=True):
        if pair[0].split() != pair[1].split():
            print("said: {}\nheard: {}".format(*pair))
    rate = jiwer.wer(said, heard)
    print(f"{rate:.1%} word errors in {sum(len(text.split()) for text in said)} words")
    return rate
