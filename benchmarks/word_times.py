"""How far the middles of the starter's streamed words are from where wav2vec2 hears them.

The same audio is also timed by the estimate that a family with no alignment gets.
"""

import argparse
import asyncio
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

from stretto.engine import Engine, Request
from stretto.models.registry import Loader

LISTENER, RATE = "facebook/wav2vec2-base-960h", 16_000
FRAME_SECONDS, WINDOW_SECONDS = 0.02, 0.025
SENTENCES = Path(__file__).parent.parent / "tests" / "sentences.txt"


def forced_alignment(scores, labels, blank):
    """Each frame's place among the labels, or -1 for a blank, on the best CTC path."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    no_skip = np.where((states != blank) & (states != np.roll(states, 2)), 0, -np.inf)
    best, moves = np.where(np.arange(len(states)) < 2, scores[0, states], -np.inf), []
    for frame in scores[1:]:
        padded = np.pad(best, (2, 0), constant_values=-np.inf)
        options = np.stack([best, padded[1:-1], padded[:-2] + no_skip])
        moves.append(options.argmax(0))
        best = options.max(0) + frame[states]
    path = [len(states) - 2 + best[-2:].argmax()]
    for move in reversed(moves):
        path.append(path[-1] - move[path[-1]])
    path = np.array(path[::-1])
    return np.where(path % 2, path // 2, -1)


class Listener:
    def __init__(self):
        self.processor = Wav2Vec2Processor.from_pretrained(LISTENER)
        self.model = Wav2Vec2ForCTC.from_pretrained(LISTENER)

    @torch.inference_mode()
    def middles(self, samples, rate, spellings):
        """For each word, halfway from its first letter to its last."""
        heard = self.processor(
            soxr.resample(samples, rate, RATE), sampling_rate=RATE, return_tensors="pt"
        )
        scores = self.model(heard.input_values).logits[0].log_softmax(1).numpy()
        tokenizer, text = self.processor.tokenizer, "|".join(spellings)
        places = forced_alignment(
            scores, tokenizer.convert_tokens_to_ids(list(text)), tokenizer.pad_token_id
        )
        middles, start = [], 0
        for spelling in spellings:
            (frames,) = ((places >= start) & (places < start + len(spelling))).nonzero()
            middles.append((frames[0] + frames[-1]) / 2 * FRAME_SECONDS + WINDOW_SECONDS / 2)
            start += len(spelling) + 1
        return np.array(middles)


async def speak(model, texts, speed):
    """Each text's samples and words."""
    spoken = []
    async with Engine(model) as engine:
        for seed, text in enumerate(texts):
            request = Request(text=text, timestamps="word", seed=seed, speed=speed)
            stream = await engine.stream(request)
            spoken.append((np.concatenate([chunk async for chunk in stream]), stream.words))
    return spoken


def report(name, spoken, heard):
    words = [word for _, own in spoken for word in own]
    errors = 1000 * (np.array([(word.start + word.end) / 2 for word in words]) - heard)
    median, p95, most = np.percentile(abs(errors), [50, 95, 100])
    print(
        f"{name}: median {median:.0f} ms, p95 {p95:.0f} ms, at most {most:.0f} ms, "
        f"{errors.mean():+.0f} ms on average; {sum(word.estimated for word in words)} of "
        f"{len(words)} words in {len(spoken)} texts are marked estimated",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=Path, default=SENTENCES, help="a file with one on a line")
    parser.add_argument("--speed", type=float, default=1.0)
    options = parser.parse_args()
    texts = options.texts.read_text(encoding="utf-8").splitlines()
    model, listener = Loader().load("starter"), Listener()

    def spelling(word):
        return "|".join(re.findall("[A-Z']+", model.phonemes(word.text, "en")[0].upper()))

    spoken, rate = asyncio.run(speak(model, texts, options.speed)), model.spec.sample_rate
    heard = np.concatenate(
        [listener.middles(samples, rate, list(map(spelling, words))) for samples, words in spoken]
    )
    report("Aligned", spoken, heard)

    prompts = model.prompts
    model.prompts = lambda request: (replace(each, words=None) for each in prompts(request))
    report("Estimated from letters", asyncio.run(speak(model, texts, options.speed)), heard)


if __name__ == "__main__":
    main()
