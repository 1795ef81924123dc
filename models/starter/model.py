"""Loads the starter voice, and turns requests into its prompts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from stretto.kernels.linear import pack_linears
from stretto.models.checkpoints import hub
from stretto.models.checkpoints.weights import (
    load_weights,
    read_safetensors,
    rename,
    under,
    weight_bytes,
)
from stretto.models.contract import Cadence, Model, Span, Spec
from stretto.models.errors import InputError
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.layers.t2s import T2S, T2SDecoder, T2SPrompt
from stretto.models.layers.vits import Vits
from stretto.models.precision import Need, dtype_names
from stretto.models.request import Request, Sampling
from stretto.models.source import Source
from stretto.models.starter import piper, tokens
from stretto.models.starter.refiner import Refiner
from stretto.models.starter.vocoder import StarterVocoder
from stretto.models.text.frontend import FrontEnd
from stretto.models.text.lexicon import Lexicon
from stretto.models.text.words import Words, locate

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
CHUNK_TOKENS = (32, 12, 24, 48)  # at normal speed
SENTENCE_PAUSE, CLAUSE_PAUSE = 0.25, 0.1  # seconds
MOST_PHONES = tokens.PLACES - 3  # leaving room for a closing mark and the two silences

Word = tuple[str, ...]


class Starter(Model):
    def __init__(
        self,
        t2s: T2S,
        refiner: Refiner,
        vits: Vits,
        lexicon: Lexicon | None = None,
        revision: str | None = None,
        files: tuple[Path, ...] = (),
    ) -> None:
        self.t2s, self.refiner, self.vits = t2s, refiner, vits
        pack_linears(t2s)
        tile_convolutions(vits)
        self.front_end = FrontEnd(english_only=True, lexicon=lexicon)
        self.front_end.warm()
        self.spec = Spec(
            sample_rate=piper.SAMPLE_RATE,
            cache=t2s.cache_shape,
            sampling=DEFAULTS,
            weight_bytes=weight_bytes(t2s, refiner, vits),
            slot_bytes=StarterVocoder.slot_bytes(vits),
            device=t2s.waves.device,
            dtype=t2s.waves.dtype,
            files=files,
            revision=revision,
            family="starter",
            precision=dtype_names(
                decoder=t2s.waves.dtype,
                refiner=refiner.prior.weight.dtype,
                vocoder=vits.pre.weight.dtype,
            ),
        )

    def phonemes(self, text: str, language: str) -> tuple[str, list[str]]:
        return self.front_end.phonemes(text, language)

    def check_text(self, text: str, request: Request) -> str:
        return self.front_end.check(text, request.language, normalize=request.normalize)

    def prompts(self, request: Request) -> Iterator[T2SPrompt]:
        front_end, language = self.front_end, self.check_text(request.text, request)
        for text, start, end in request.segments():
            runs = front_end.read(text, language, normalize=request.normalize, padded=False)
            words = [word for run in runs for word in run.groups if word]
            if not request.split and (phones := sum(map(len, words))) > MOST_PHONES:
                raise InputError.unsplit(phones, MOST_PHONES)
            parts = list(_fit(words))
            located: Iterable[Words | None] = [None] * len(parts)
            if parts and request.timestamps == "word":
                written = request.text[start:end]
                located = _divided(
                    locate(written, runs, front_end, normalize=request.normalize), parts
                )
            for part, own in zip(parts, located, strict=True):
                prompt = self.prompt(part, request.speed, request.pause)
                yield replace(prompt, text_span=(start, end), words=own)

    def prompt(self, words: list[Word], speed: float, pause: float | None = None) -> T2SPrompt:
        script = np.array(tokens.script_ids(words), np.int64)
        seconds = tokens.FRAMES_PER_TOKEN * self.vits.hop / piper.SAMPLE_RATE
        if pause is None:
            pause = (CLAUSE_PAUSE if words[-1] == (",",) else SENTENCE_PAUSE) / speed
        return T2SPrompt(
            spans=(Span(len(script), prefix=len(script)),),
            cadence=Cadence(
                seconds, tuple(math.ceil(size * speed) for size in CHUNK_TOKENS), speed
            ),
            most_tokens=len(script) * tokens.LONGEST_PHONE + 1,
            pause_samples=round(pause * piper.SAMPLE_RATE),
            phones=script,
            tokens=script[:0],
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


def _divided(words: Words, parts: list[list[Word]]) -> list[Words]:
    """The words of each part's script, which has silences and marks of its own."""
    scripts = [((tokens.OPEN,), *part, (tokens.CLOSE,)) for part in parts]
    spoken = np.array([not _is_mark(word) for script in scripts for word in script for _ in word])
    of_phones = np.zeros(len(spoken), np.int64)
    of_phones[spoken] = words.of_phones[words.of_phones > 0]
    edges = accumulate((sum(map(len, script)) for script in scripts), initial=0)
    return [Words(words.spans, of_phones).part(start, stop) for start, stop in pairwise(edges)]


def load(source: Source) -> Starter:
    """A folder may hold our weights, Piper's graph, or both; the usual ones stand in."""
    given = {
        path.name: path for path in (source.folder.iterdir() if source.folder else source.files)
    }
    own, graph = given.get(WEIGHTS.name), given.get(Path(piper.GRAPH).name)
    files = tuple(filter(None, (own, graph)))
    graph = graph or hub.fetch(piper.REPOSITORY, piper.GRAPH, source.revision)
    weights = read_safetensors(own or WEIGHTS)
    t2s = T2S.load(tokens.DECODER, rename(under(weights, "decoder."), {"decoder.": ""}))
    refiner = load_weights(Refiner, rename(under(weights, "refiner."), {"refiner.": ""}))
    vits = Vits.load(piper.CONFIG, piper.read_weights(graph))
    for network in (t2s, refiner, vits):
        network.to(source.device, source.dtype_for(Need.HALF))
    return Starter(t2s, refiner, vits, source.lexicon, hub.revision_of(graph), files)
