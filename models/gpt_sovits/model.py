"""GPT-SoVITS as the contract's `Model`."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from stretto.kernels.linear import pack_linears
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Cadence, Model, Span, Spec
from stretto.models.errors import InputError
from stretto.models.gpt_sovits.checkpoint import SAMPLE_RATE
from stretto.models.gpt_sovits.conditioning import (
    LONGEST_CLIP,
    SHORTEST_CLIP,
    Conditioner,
    Phones,
    Reference,
)
from stretto.models.gpt_sovits.prior import FRAMES_PER_TOKEN, PriorEncoder
from stretto.models.gpt_sovits.vocoder import MOST_PHONES, MOST_TOKENS, SovitsPrompt, SovitsVocoder
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.layers.t2s import T2S, BertFeatures, T2SDecoder
from stretto.models.layers.vits import Vits
from stretto.models.precision import dtype_names
from stretto.models.request import Request, Sampling
from stretto.models.text.frontend import Run
from stretto.models.text.words import Words, locate
from stretto.models.voice import Voice, default_voice

DEFAULTS = Sampling(
    temperature=1.0,
    top_k=15,
    top_p=1.0,
    repetition_penalty=1.35,
    noise_scale=0.5,
    min_new_tokens=11,
    max_new_tokens=MOST_TOKENS,
)
# At normal speed, by the type of device.
CHUNK_TOKENS = {
    # A CPU is barely faster than real time, so chunks grow no faster than a listener's slack can.
    "cpu": (36, 8, 12, 16, 24, 32, 40),
    # Tokens come many times faster than real time, and each chunk runs the prior again.
    "cuda": (36, 32, 64, 128),
}
# The guard's bound, in tokens. Speech takes about 2 for a phone, and the slowest that upstream
# trains on, 3 phones a second, takes 8.3.
TOKENS_TO_SPARE, MOST_TOKENS_PER_PHONE = 150, 9
PAUSE_SECONDS = 0.3


class GptSovits(Model):
    """What every version does alike: from text and a voice to semantic tokens."""

    def __init__(
        self,
        t2s: T2S,
        conditioner: Conditioner,
        own_bytes: int,
        shared_bytes: Mapping[int, int],
        **spec: Any,
    ) -> None:
        """The bytes are those of the networks after T2S, and `spec` has their other facts."""
        self.t2s, self.conditioner = t2s, conditioner
        pack_linears(t2s)
        own_bytes += weight_bytes(t2s, conditioner.timbre) + BertFeatures.most_bytes(t2s)
        self.spec = Spec(
            cache=t2s.cache_shape,
            weight_bytes=own_bytes,
            shared_bytes={**conditioner.shared_bytes, **shared_bytes},
            device=t2s.waves.device,
            dtype=t2s.waves.dtype,
            precision=dtype_names(t2s=t2s.waves.dtype, sovits=t2s.waves.dtype),
            clones=True,
            clip_seconds=(SHORTEST_CLIP, LONGEST_CLIP),
            languages=conditioner.front_end.modes,
            family="gpt-sovits",
            **spec,
        )

    def check_text(self, text: str, request: Request) -> str:
        return self.conditioner.front_end.check(text, request.language, normalize=request.normalize)

    def check_voice(self, voice: Voice) -> None:
        self.conditioner.check(voice)

    def phonemes(self, text: str, language: str) -> tuple[str, list[str]]:
        return self.conditioner.front_end.phonemes(text, language)

    def prompts(self, request: Request) -> Iterator[SovitsPrompt]:
        conditioner, front_end = self.conditioner, self.conditioner.front_end
        language = self.check_text(request.text, request)
        voice = request.voice or default_voice()
        reference = conditioner.reference(voice)
        for text, first, last in request.segments():
            runs = front_end.read(
                text, language, normalize=request.normalize, closed=request.normalize
            )
            cuts = _cuts(runs)
            if len(cuts) > 2 and not request.split:
                raise InputError.unsplit(cuts[-1], MOST_PHONES)
            phones, words = conditioner.phones(runs), None
            if runs and request.timestamps == "word":
                written = request.text[first:last]
                words = locate(written, runs, front_end, normalize=request.normalize)
            for start, stop in pairwise(cuts):
                place = (first, last), words and words.part(start, stop)
                yield self.prompt(phones.part(start, stop), reference, request, *place)

    def prompt(
        self,
        phones: Phones,
        reference: Reference,
        request: Request,
        text_span: tuple[int, int] = (0, 0),
        words: Words | None = None,
    ) -> SovitsPrompt:
        ids, rate = np.concatenate([reference.phones.ids, phones.ids]), self.spec.sample_rate
        return SovitsPrompt(
            spans=(Span(len(ids) + len(reference.tokens), prefix=len(ids)),),
            cadence=self.cadence(reference, request),
            most_tokens=TOKENS_TO_SPARE + MOST_TOKENS_PER_PHONE * len(phones.ids),
            pause_samples=int(rate * (PAUSE_SECONDS if request.pause is None else request.pause)),
            text_span=text_span,
            words=words,
            phones=ids,
            bert=phones.bert,
            transcript_bert=reference.phones.bert,
            tokens=reference.tokens,
            spoken=phones.ids,
            timbre=reference.timbre,
            streamed=request.stream,
        )

    def decoder(self, rows: int) -> T2SDecoder:
        return T2SDecoder(self.t2s, rows)

    @abstractmethod
    def cadence(self, reference: Reference, request: Request) -> Cadence: ...


class VitsModel(GptSovits):
    """v1, v2, v2Pro and v2ProPlus."""

    def __init__(
        self, t2s: T2S, encoder: PriorEncoder, vits: Vits, conditioner: Conditioner, **spec: Any
    ) -> None:
        self.encoder, self.vits = encoder, vits
        tile_convolutions(vits)
        tile_convolutions(encoder)
        super().__init__(
            t2s,
            conditioner,
            weight_bytes(encoder, vits),
            {},
            sample_rate=SAMPLE_RATE,
            sampling=DEFAULTS,
            slot_bytes=SovitsVocoder.slot_bytes(encoder, vits),
            **spec,
        )

    def cadence(self, reference: Reference, request: Request) -> Cadence:
        seconds = FRAMES_PER_TOKEN * self.vits.hop / SAMPLE_RATE
        return _cadence(seconds, CHUNK_TOKENS[self.spec.device.type], request.speed)

    def vocoder(self, slots: int) -> SovitsVocoder:
        return SovitsVocoder(self.encoder, self.vits, slots)


@lru_cache(64)
def _cadence(seconds: float, sizes: tuple[int, ...], speed: float) -> Cadence:
    # Below normal speed the tokens that the prior holds back make up more of the look-ahead.
    return Cadence(seconds, tuple(math.ceil(size * max(speed, 0.4)) for size in sizes), speed)


def _cuts(runs: list[Run]) -> list[int]:
    """Where a segment's phones are cut, between words, if spelling out has made them too many."""
    sizes = [len(group) for run in runs for group in run.groups]
    if 0 < sum(sizes) <= MOST_PHONES:
        return [0, sum(sizes)]
    cuts, last = [0], 0
    for end in accumulate(sizes):
        while end - cuts[-1] > MOST_PHONES:
            cuts.append(last if last > cuts[-1] else cuts[-1] + MOST_PHONES)
        last = end
    return [*cuts, last] if last else cuts
