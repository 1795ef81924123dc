"""Word errors by Whisper-base. The sentences are model-written, and none was trained on."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import jiwer
import soxr
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from support.serving import decode

WHISPER = "openai/whisper-base"


@cache
def whisper():
    processor = WhisperProcessor.from_pretrained(WHISPER)
    return processor, WhisperForConditionalGeneration.from_pretrained(WHISPER)


def transcribe(recordings):
    """Each is samples and their rate."""
    processor, model = whisper()
    texts = []
    for start in range(0, len(recordings), 8):
        clips = [soxr.resample(*pair, 16_000) for pair in recordings[start : start + 8]]
        features = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        with torch.inference_mode():
            ids = model.generate(features, language="en", task="transcribe", max_new_tokens=160)
        texts += processor.batch_decode(ids, skip_special_tokens=True)
    return texts


def word_error_rate(server, sentences, **fields):
    """With every sentence sent at once."""
    with ThreadPoolExecutor(len(sentences)) as pool:
        replies = list(pool.map(lambda text: server.speak(text, **fields), sentences))
    assert [reply.status_code for reply in replies] == [200] * len(sentences)
    return misheard(sentences, [decode(reply.content) for reply in replies])


def misheard(sentences, recordings):
    """The word error rate. Prints the sentences that were misheard."""
    normalize = whisper()[0].tokenizer.normalize
    said = [normalize(text) for text in sentences]
    heard = [normalize(text) for text in transcribe(recordings)]
    for pair in zip(said, heard, strict=True):
        if pair[0].split() != pair[1].split():
            print("said: {}\nheard: {}".format(*pair))
    rate = jiwer.wer(said, heard)
    print(f"{rate:.1%} word errors in {sum(len(text.split()) for text in said)} words")
    return rate
