"""A stand-in model whose sound is known from the request, and ways to check what clients hear."""

import json
import time
import zlib
from dataclasses import replace

import numpy as np

from stretto.engine import Engine
from stretto.engine.plans import Step
from stretto.models.text.frontend import FrontEnd
from stretto.models.voice import default_voice
from support.serving import wait_until
from support.standins import CADENCE, HostVocoder, TokenModel, assert_idle, noted, small_t2s

SENTENCES = ("Good morning.", "It is a fine day for a walk.")
TEXT = " ".join(SENTENCES)
RATE, TOKENS, PAUSE = 22_050, 20, 0.1
SECONDS = TOKENS * CADENCE.model_seconds  # of a segment, at normal speed
FAULT = "Fault."  # a sentence that the vocoder fails on


def hum(tune, t):
    """A gliding vowel, at times `t`. Each tune has a pitch and a glide of its own."""
    pitch, glide = np.random.default_rng(zlib.crc32(repr(tune).encode())).uniform(
        [90, 4], [260, 12]
    )
    phase = 2 * np.pi * (pitch * t + 3 * np.sin(glide * t))
    return (0.25 * sum(np.sin(k * phase) / k for k in range(1, 5))).astype(np.float32)


class Hummer(TokenModel, HostVocoder):
    """Real segmenting and decoding. Each segment is hummed to a tune of its text and transcript,
    so that a client that can send no seed still gets known audio."""

    def __init__(self, tokens=TOKENS, clones=False):
        super().__init__(small_t2s(tokens + 100))
        sampling = replace(self.spec.sampling, min_new_tokens=tokens, max_new_tokens=tokens)
        self.spec = replace(self.spec, sample_rate=RATE, sampling=sampling, clones=clones)
        self.front_end = FrontEnd(english_only=True)

    def prompts(self, request):
        self.front_end.check(request.text, request.language)
        self.instructions = request.instructions
        voice = None if request.voice is default_voice() else request.voice
        for text, start, end in request.segments():
            yield noted(
                self.random_prompt(text),
                (text, voice and voice.text),
                cadence=replace(CADENCE, speed=request.speed),
                pause_samples=round(PAUSE * RATE),
                text_span=(start, end),
            )

    def phonemes(self, text, language):
        return self.front_end.phonemes(text, language)

    def vocoder(self, slots):
        return self

    def decode(self, chunks):
        if any(chunk.prompt.note[0] == FAULT for chunk in chunks):
            raise RuntimeError
        return [self.render(chunk) for chunk in chunks]

    def render(self, chunk):
        step = chunk.prompt.cadence.token_seconds * RATE
        samples = np.arange(round(chunk.start * step), round(chunk.stop * step))
        return hum(chunk.prompt.note, samples / RATE)


def humming(max_batch=8, **models):
    """The guard would take a segment of fixed length for a runaway."""
    return Engine(models or {"hummer": Hummer()}, guard=False, max_batch=max_batch)


def expected(sentences=SENTENCES, rate=24_000, *, transcript=None, speed=1):
    """From the formula, with no engine and no resampler."""
    period = SECONDS / speed + PAUSE
    t = np.arange(round(len(sentences) * period * rate)) / rate
    audio = np.zeros(len(t), np.float32)
    for index, sentence in enumerate(sentences):
        inside = (t >= index * period) & (t < (index + 1) * period - PAUSE)
        audio[inside] = hum((sentence, transcript), t[inside] - index * period)
    return audio


def from_pcm(data):
    return np.frombuffer(data, "<i2") / 32768


def assert_same_speech(heard, wanted, *, delay=0, padding=0):
    """Exactly as long, apart from a codec's padding, with the error 20 dB below the signal."""
    assert 0 <= len(heard) - delay - len(wanted) <= padding
    error = heard[delay : delay + len(wanted)] - wanted
    assert np.sum(error**2) < np.sum(wanted**2) / 100


def sse_events(lines):
    lines = [line for line in lines if line]
    assert all(line.startswith("data: ") and len(line) < 2**16 for line in lines)
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def assert_freed_before_the_next_step(engine, begin):
    """`begin()` starts a long request, and returns a function that abandons it."""
    run_plan, steps, leave, freed = engine._worker.run, [], [], []

    def watched(plan):
        if isinstance(plan, Step):
            steps.append(plan)
            if len(steps) == 3:
                wait_until(lambda: leave)
                leave[0]()
                # The step lasts until the news arrives, so that the count is not a race.
                wait_until(lambda: not engine._scheduler.running, 10)
                freed.append(len(steps))
        return run_plan(plan)

    engine._worker.run = watched
    try:
        leave.append(begin())
        wait_until(lambda: freed, 15)
        time.sleep(0.05)  # for any step that should not come
    finally:
        engine._worker.run = run_plan
    assert len(steps) == 3
    assert_idle(engine)
