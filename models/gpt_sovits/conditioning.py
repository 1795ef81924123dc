"""What the networks are given: phones and BERT features of a text, tokens and timbre of a clip."""

from __future__ import annotations

from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from stretto.models.errors import InputError
from stretto.models.gpt_sovits.hubert import Hubert
from stretto.models.gpt_sovits.roberta import Roberta
from stretto.models.gpt_sovits.speaker import SpeakerModel
from stretto.models.gpt_sovits.timbre import Timbre
from stretto.models.layers.t2s import MOST_TRANSCRIPT_PHONES
from stretto.models.program import Array, Ints, zeros
from stretto.models.sharing import Recent
from stretto.models.text.frontend import FrontEnd, Run
from stretto.models.text.symbols import SYMBOLS_V1, SYMBOLS_V2, phone_ids
from stretto.models.voice import Voice

SHORTEST_CLIP, LONGEST_CLIP = 3.0, 10.0  # seconds; upstream's limits
MOST_AUXILIARY_SECONDS = 120.0  # in all
CACHED_VOICES = 128
BERT_WIDTH = 1024


class Phones(NamedTuple):
    ids: Ints
    bert: Array | None = None  # float32 [phones, BERT_WIDTH]; None stands for zeros

    def part(self, start: int, stop: int) -> Phones:
        return Phones(self.ids[start:stop], None if self.bert is None else self.bert[start:stop])


class Reference(NamedTuple):
    """A voice, encoded. With no transcript it has no phones or tokens, only a timbre."""

    phones: Phones
    tokens: Ints
    timbre: Array  # float32 [1, width]
    frames: Array | None = None  # for v3 and v4: the flow's first prompt


class Conditioner:
    def __init__(
        self,
        front_end: FrontEnd,
        timbre: Timbre,
        hubert: Hubert,
        speaker: SpeakerModel | None,
        roberta: Roberta | None,
        *,
        v1: bool,
    ) -> None:
        self.front_end, self.timbre = front_end, timbre
        self.hubert, self.speaker, self.roberta = hubert, speaker, roberta
        symbols = SYMBOLS_V1 if v1 else SYMBOLS_V2
        self._phone_id = cache(lambda phone: phone_ids([phone], symbols)[0])
        self._references = Recent[Reference](CACHED_VOICES)

    @property
    def shared_bytes(self) -> dict[int, int]:
        parts = (self.hubert, self.speaker, self.roberta)
        return {id(part): part.weight_bytes for part in parts if part}

    def phones(self, runs: list[Run]) -> Phones:
        phones = chain.from_iterable(chain.from_iterable(run.groups for run in runs))
        ids = np.fromiter(map(self._phone_id, phones), np.int64)
        if all(run.language != "zh" for run in runs):
            return Phones(ids)
        return Phones(ids, np.concatenate([self._bert(run) for run in runs]))

    def check(self, voice: Voice) -> list[Run]:
        """Refuse a voice that cannot be used, and otherwise return its transcript, read."""
        voice.clip.check("GPT-SoVITS", SHORTEST_CLIP, LONGEST_CLIP)
        if sum(clip.seconds for clip in voice.auxiliary) > MOST_AUXILIARY_SECONDS:
            limit = f"The auxiliary clips may last {MOST_AUXILIARY_SECONDS:g} s in all."
            raise InputError(limit, "aux_ref_audio_paths")
        if not voice.text.strip():
            return []
        too_long = InputError("The transcript is too long to be that of the clip.", "ref_text")
        if len(voice.text) > 4 * MOST_TRANSCRIPT_PHONES:
            raise too_long
        try:
            language = self.front_end.check(voice.text, voice.language)
            runs = self.front_end.read(voice.text, language, closed=True)
        except InputError as error:
            param = "ref_language" if error.param == "language" else "ref_text"
            raise InputError(f"In the clip's transcript: {error}", param) from error
        if sum(len(run.phones) for run in runs) > MOST_TRANSCRIPT_PHONES:
            raise too_long
        return runs

    def reference(self, voice: Voice) -> Reference:
        auxiliary = [clip.digest for clip in voice.auxiliary]
        key = (voice.text, voice.language, voice.clip.digest, *auxiliary)
        return self._references.get(key, lambda: self._encode(voice))

    def _encode(self, voice: Voice) -> Reference:
        phones, tokens = self.phones(self.check(voice)), zeros(0)
        if len(phones.ids):
            tokens = self.timbre.prompt_tokens(self.hubert.features(voice.clip)).numpy()
        timbre = self.timbre.embed((voice.clip, *voice.auxiliary), self.speaker)
        return Reference(phones, tokens, timbre[None].float().cpu().numpy())

    def _bert(self, run: Run) -> Array:
        word2ph = [len(group) for group in run.groups]
        if run.language != "zh":
            return zeros(sum(word2ph), BERT_WIDTH, dtype=np.float32)
        assert self.roberta is not None, "without it, the front end refuses Mandarin"
        return self.roberta.features(run.normalized, word2ph).float().cpu().numpy()
