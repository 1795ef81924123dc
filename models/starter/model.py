"""Loads the starter voice, and turns requests into its prompts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import torch

from stretto.models import hub
from stretto.models.contract import Cadence, Model, Span, Spec
from stretto.models.errors import InputError
from stretto.models.gpt_sovits.t2s import T2S, T2SDecoder
from stretto.models.layers.vits import Vits
from stretto.models.registry import Source
from stretto.models.request import Request, Sampling
from stretto.models.starter import piper, tokens
from stretto.models.starter.refiner import Refiner
from stretto.models.starter.vocoder import StarterPrompt, StarterVocoder
from stretto.models.text import english, segment
from stretto.models.weights import load_weights, read_safetensors, rename, under, weight_bytes

WEIGHTS = Path(__file__).parent / "data" / "starter.safetensors"
DEFAULTS = Sampling(
    temperature=0.5,
    top_k=5,
    top_p=1.0,
    repetition_penalty=1.0,
    noise_scale=0.5,
    min_new_tokens=4,
    max_new_tokens=tokens.LONGEST_SEGMENT,
)
CHUNK_TOKENS = (32, 12, 48)  # at normal speed: the opening, shortest and longest
SENTENCE_PAUSE, CLAUSE_PAUSE = 0.25, 0.1  # seconds
MOST_PHONES = tokens.PLACES - 3  # leaving room for a closing mark and the two silences

Word = tuple[str, ...]


class Starter(Model):
    def __init__(self, t2s: T2S, refiner: Refiner, vits: Vits, revision: str | None = None) -> None:
        self.t2s, self.refiner, self.vits = t2s, refiner, vits
        self.spec = Spec(
            sample_rate=piper.SAMPLE_RATE,
            cache=t2s.cache_shape,
            sampling=DEFAULTS,
            weight_bytes=weight_bytes(t2s, refiner, vits),
            slot_bytes=StarterVocoder.slot_bytes(vits),
            device=t2s.waves.device,
            dtype=t2s.waves.dtype,
            revision=revision,
        )

    def prompts(self, request: Request) -> Iterator[StarterPrompt]:
        english.check(request.text)
        spoken = False
        for text in segment.split(request.text) if request.split else [request.text]:
            words = english.pronounce(english.normalize(text) if request.normalize else text)
            if not request.split and (phones := sum(map(len, words))) > MOST_PHONES:
                raise InputError(
                    f"The text has {phones} phones, and one segment of this model holds "
                    f"{MOST_PHONES}. Leave split on, or send less.",
                    "split",
                )
            for part in _fit(words):
                spoken = True
                yield self.prompt(part, request.speed)
        if not spoken:
            raise InputError("The text has nothing to say.", "input")

    def prompt(self, words: list[Word], speed: float) -> StarterPrompt:
        script = torch.tensor(tokens.script_ids(words))
        seconds = tokens.FRAMES_PER_TOKEN * self.vits.hop / piper.SAMPLE_RATE / speed
        pause = CLAUSE_PAUSE if words[-1] == (",",) else SENTENCE_PAUSE
        return StarterPrompt(
            spans=(Span(len(script), prefix=len(script)),),
            cadence=Cadence(seconds, *(math.ceil(size * speed) for size in CHUNK_TOKENS)),
            pause_samples=round(pause * piper.SAMPLE_RATE / speed),
            phones=script,
            tokens=script[:0],
            speed=speed,
        )

    def decoder(self, rows: int) -> T2SDecoder:
        return T2SDecoder(self.t2s, rows)

    def vocoder(self, slots: int) -> StarterVocoder:
        return StarterVocoder(self.refiner, self.vits, slots)


def _is_mark(word: Word) -> bool:
    return not word[0].isalnum()


def _fit(words: list[Word]) -> Iterator[list[Word]]:
    """Scripts like those of training: a word first, marks singly, a mark last, and not too long."""
    script: list[Word] = []
    size = 0
    for word in words:
        if _is_mark(word):
            if script and not _is_mark(script[-1]):
                script.append(word)
                size += 1
            continue
        for start in range(0, len(word), MOST_PHONES):
            part = word[start : start + MOST_PHONES]
            if size + len(part) > MOST_PHONES:
                yield script if _is_mark(script[-1]) else [*script, (",",)]
                script, size = [], 0
            script.append(part)
            size += len(part)
    if script:
        yield script if _is_mark(script[-1]) else [*script, (".",)]


def load(source: Source, device: torch.device, dtype: torch.dtype) -> Starter:
    """A folder may hold our weights, Piper's graph, or both; the usual ones stand in."""
    own, graph = source.find(WEIGHTS.name), source.find(Path(piper.GRAPH).name)
    graph = graph or hub.fetch(piper.REPOSITORY, piper.GRAPH, source.revision)
    weights = read_safetensors(own or WEIGHTS)
    t2s = T2S.load(tokens.DECODER, rename(under(weights, "decoder."), {"decoder.": ""}))
    refiner = load_weights(Refiner, rename(under(weights, "refiner."), {"refiner.": ""}))
    vits = Vits.load(piper.CONFIG, piper.read_weights(graph))
    for network in (t2s, refiner, vits):
        network.to(device, dtype)
    english.warm()
    return Starter(t2s, refiner, vits, hub.revision_of(graph))
