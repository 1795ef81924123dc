"""Whisper hears 30 seconds at a time. Each window starts where the last whole passage ended."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from torch import Tensor

from stretto.models.checkpoints import pretrained
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Audio
from stretto.models.errors import InputError, LoadError
from stretto.models.precision import Need
from stretto.models.recognition import Checkpoint, Hints, Passage, Recogniser, Transcript
from stretto.models.source import Source
from stretto.models.voice import Clip
from stretto.models.whisper.window import Reading, WindowReader

FILES = (
    pretrained.WEIGHTS,
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
TICK = 320  # samples from one time token to the next
LEAST_SAMPLES = 1600  # less than this, left over at the end, holds no word


class Whisper(Recogniser):
    def __init__(self, network: Any, features: Any, tokenizer: Any, names: dict[str, str]) -> None:
        self.reader, self.features, self.tokenizer = WindowReader(network), features, tokenizer
        self.device, self.dtype = network.device, network.dtype
        self.sample_rate = features.sampling_rate
        self.names = names  # of languages, by their codes
        self.languages = sorted(self.reader.languages) or ["en"]
        self.reserved_bytes = weight_bytes(network) + self.reader.working_bytes

    def listen(self, clip: Clip, hints: Hints, checkpoint: Checkpoint) -> Transcript:
        reader, language, rate = self.reader, hints.language, self.sample_rate
        context = self._context(hints.prompt)
        passages: list[Passage] = []
        warnings, place, text = [], 0, ""
        while not place or len(clip.samples) - place >= LEAST_SAMPLES:
            checkpoint()
            window = clip.samples[place : place + self.features.n_samples]
            heard = reader.encode(self._spectrum(window))
            spoken = language or reader.language_of(heard)
            reading = reader.read(heard, spoken, context, self._text, checkpoint)
            used = len(window)
            if not reading.is_silence:
                language = spoken
                found, used = self._passages(reading, len(window))
                for start, end, tokens in found:
                    if (words := self._text(tokens)).strip():
                        text += words  # which begin with a space, in a language that has them
                        details = {"seek": 100 * place // rate, "tokens": tokens, **reading.scores}
                        times = (place + start) / rate, (place + end) / rate
                        passages.append(Passage(*times, words.strip(), details=details))
                span = f"from {place / rate:.1f} to {(place + used) / rate:.1f} s"
                if reading.repeats:
                    warnings.append(f"The model repeated itself {span}: words may be missing.")
                elif reading.cut and used == len(window):
                    warnings.append(f"The text {span} was cut off by the token limit.")
            place += used
        name = self.names.get(language or "")
        return Transcript(text.strip(), clip.seconds, tuple(passages), name, tuple(warnings))

    def _passages(
        self, reading: Reading, length: int
    ) -> tuple[list[tuple[int, int, list[int]]], int]:
        """Each one's first sample, last sample and tokens; and how much of the window is done."""
        found = list(self._between_times(reading.tokens, length))
        last_two = [token >= self.reader.first_time for token in reading.tokens[-2:]]
        if last_two == [False, True] and not reading.cut:  # how it says that no speech follows
            return found, length
        whole = found if last_two[-1:] == [True] else found[:-1]
        at_end = length < self.features.n_samples and not reading.cut and whole != found
        return (found, length) if at_end or not whole or not whole[-1][1] else (whole, whole[-1][1])

    def _between_times(
        self, tokens: list[int], length: int
    ) -> Iterator[tuple[int, int, list[int]]]:
        start, first_time = 0, self.reader.first_time
        words: list[int] = []
        for is_time, run in groupby(tokens, lambda token: token >= first_time):
            if not is_time:
                words = list(run)
                continue
            times = [min(TICK * (token - first_time), length) for token in run]
            if words:
                yield start, times[0], words
            start, words = times[-1], []
        if words:
            yield start, length, words

    def _spectrum(self, window: Audio) -> Tensor:
        features = self.features(window, sampling_rate=self.sample_rate, return_tensors="pt")
        return features.input_features.to(self.device, self.dtype)

    def _context(self, prompt: str) -> list[int]:
        ids = self.tokenizer.encode(
            f" {prompt}", add_special_tokens=False, split_special_tokens=True
        )
        if len(ids) > (most := self.reader.most_context):
            raise InputError(f"The prompt has {len(ids)} tokens; Whisper takes {most}.", "prompt")
        return [each for each in ids if each < self.reader.end] if prompt else []

    def _text(self, tokens: list[int]) -> str:
        words = [token for token in tokens if token < self.reader.end]
        return self.tokenizer.decode(words, clean_up_tokenization_spaces=False)


def load(source: Source) -> Whisper:
    folder = pretrained.locate(source, source.name or "", *FILES)
    with pretrained.reading(folder) as transformers:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        kind = transformers.WhisperForConditionalGeneration
        network = pretrained.network(kind, folder, source.dtype_for(Need.HALF))
        network = pretrained.placed(network, source.device)
        tokenizer = transformers.WhisperTokenizer.from_pretrained(folder)
        if len(tokenizer) < network.config.eos_token_id:
            raise LoadError("It lacks tokenizer.json.")
        if not hasattr(network.generation_config, "no_timestamps_token_id"):
            raise LoadError("It lacks the generation_config.json of the model it was tuned from.")
        features = transformers.WhisperFeatureExtractor.from_pretrained(folder)
        return Whisper(network, features, tokenizer, LANGUAGES)
