"""What comes before the text, in each of the three ways of using a voice."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple

from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.cosyvoice.text import TextReader
from stretto.models.cosyvoice.tokenizer import END_OF_PROMPT
from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.sharing import Recent
from stretto.models.voice import Clip, Voice, default_voice

log = logging.getLogger(__name__)

SHORTEST_CLIP, ADVISED_CLIP, LONGEST_CLIP = 0.5, 3.0, 30.0  # seconds
MOST_CONTEXT_TOKENS = 500  # of an instruction or a transcript
MOST_CONTEXT_CHARACTERS = 4000
CACHED_VOICES = 128
V3_PREFIX = "You are a helpful assistant."


class Context(NamedTuple):
    voice: FlowVoice
    instruction: list[int]  # through the marker, if there is one
    transcript: list[int]
    speech: list[int]  # the clip's tokens, if the language model is to carry on from them
    counted: int = 0  # of the instruction's tokens, those that count towards the text's length
    spoken: str = ""  # what the clip says, if the language model reads that


class Conditioner:
    def __init__(self, version: int, text: TextReader, encode: Callable[[Clip], FlowVoice]) -> None:
        self.version, self.text, self.encode = version, text, encode
        self._prefix = V3_PREFIX + END_OF_PROMPT if version == 3 else ""
        self._voices = Recent[FlowVoice](CACHED_VOICES)

    def check(self, voice: Voice, *, normalize: bool = True) -> tuple[list[int], list[int]]:
        """Refuse a voice that cannot be used, or return its transcript's instruction and words."""
        voice.clip.check("CosyVoice", SHORTEST_CLIP, LONGEST_CLIP)
        _limit(len(voice.text), MOST_CONTEXT_CHARACTERS, "characters", "ref_text")
        instruction, words = divide(voice.text)
        if normalize:
            words = self.text.normalize(words, voice.language.removeprefix("all_"))
        first, second = map(self.text.tokenize, (instruction or self._prefix, words.strip()))
        _limit(len(first) + len(second), MOST_CONTEXT_TOKENS, "tokens", "ref_text")
        return first, second

    def context(self, request: Request) -> Context:
        """An instruction goes in place of the transcript. One in the text itself comes first."""
        voice = request.voice or default_voice()
        lead, transcript = self.check(voice, normalize=request.normalize)
        inline, asked = divide(request.text)[0], (request.instructions or "").strip()
        if asked and END_OF_PROMPT not in asked:
            asked = f"{V3_PREFIX} " * (self.version == 3) + asked + END_OF_PROMPT
        if instruction := inline or asked:
            param = "input" if inline else "instructions"
            _limit(len(instruction), MOST_CONTEXT_CHARACTERS, "characters", param)
            lead, transcript = self.text.tokenize(instruction), []
            _limit(len(lead), MOST_CONTEXT_TOKENS, "tokens", param)
        features = self._voices.get(voice.clip.digest, lambda: self._encode(voice.clip))
        if transcript:
            return Context(
                features, lead, transcript, features.tokens.tolist(), spoken=divide(voice.text)[1]
            )
        return Context(features, lead, [], [], counted=len(lead) if inline or not asked else 0)

    def _encode(self, clip: Clip) -> FlowVoice:
        if clip.seconds < ADVISED_CLIP:
            log.warning(
                "A clip lasts only %.1f s. CosyVoice clones better from %g s or more.",
                clip.seconds,
                ADVISED_CLIP,
            )
        return self.encode(clip)


def divide(text: str) -> tuple[str, str]:
    """The instruction that a text starts with, marker and all, and the rest."""
    before, marker, after = text.partition(END_OF_PROMPT)
    return (before + marker, after) if marker else ("", text)


def _limit(size: int, most: int, unit: str, param: str) -> None:
    if size > most:
        what = "transcript" if param == "ref_text" else "instruction"
        raise InputError(f"The {what} is too long: {size:,} {unit}, over {most:,}.", param)
