"""From a caller's text to the tokens of each segment.

The model reads ordinary spelling, so only numbers, signs and abbreviations are spelled out, and
only in English and Chinese. Tags stay as they are.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from stretto.models.cosyvoice.latin import latin_language
from stretto.models.cosyvoice.tokenizer import Tokenize, tags
from stretto.models.errors import InputError
from stretto.models.request import Request
from stretto.models.text import en, scripts, segment
from stretto.models.text.clean import CJK, HAN, KANA, clean, has_speech
from stretto.models.text.joining import joined
from stretto.models.text.lexicon import Lexicon
from stretto.models.text.segment import Segment
from stretto.models.text.tables import any_of
from stretto.models.text.zh.quantities import spell_out

LANGUAGES = ("auto", "en", "zh", "yue", "ja", "ko", "de", "es", "fr", "it", "ru")
MOST_TEXT_TOKENS = 500  # in a segment
LONGEST_SPELLED = 2 * segment.LIMIT  # a segment that spelling out makes longer is cut again
SHORTEST = 40  # in `segment.size`, or about 3 s: a sentence under this joins a neighbour

_CHINESE = ("zh", "yue")
_WIDE_MARKS = str.maketrans(",.!?:;\n", "，。！？：；。", "()【】")  # cleaning narrows them
_LOOSE_MARKS = re.compile(r" ?(?:, ?){0,3}([,.!?])")
_WIDE_GAP = re.compile(rf"(?<=[{CJK}，。！？：；]) | (?=[{CJK}])")
_ENDS_WITH_MARK = re.compile(r"[,.!?:;…，。！？：；、][\"')\]」』》]*+\Z")
_WIDE = re.compile(f"[{HAN}{KANA}]")  # the scripts that have no spaces
_PAIR = rf"<(?P<name>strong|laughter)>.{{0,{segment.LIMIT}}}?</(?P=name)>"


class Sentence(NamedTuple):
    text: str  # as the model reads it
    ids: list[int]
    start: int  # in the caller's text
    end: int


class TextReader:
    def __init__(self, version: int, tokenize: Tokenize, lexicon: Lexicon | None = None) -> None:
        self.tokenize, self._lexicon = tokenize, lexicon or Lexicon()
        tag = rf"{any_of(tags(version))}|<\|\w{{1,16}}\|>"
        self._tag, self._unbroken = re.compile(f"({tag})"), re.compile(f"{_PAIR}|{tag}", re.S)

    def segments(
        self, request: Request, text: str, offset: int, transcript: str
    ) -> Iterator[Sentence]:
        """With short sentences joined. Upstream warns of those under half the transcript."""
        least = min(max(segment.size(transcript) / 2, SHORTEST), segment.LIMIT)
        sentences = self.sentences(request, text, offset)
        return joined(sentences, lambda each: segment.size(each.text) < least, self._join)

    def sentences(self, request: Request, text: str, offset: int) -> Iterator[Sentence]:
        """Those of a piece of the request's text, which starts at `offset`."""
        if not text.strip():
            return
        request, language = replace(request, text=text), request.language
        if language == "auto" and {"ja"} == _languages(request.text) - {"en"}:
            language = "ja"  # which a heading in kanji would not show
        around = latin_language(request.text)
        for text, start, end in self._mended(request.text, request.segments()):
            text = self.normalize(text, language, around) if request.normalize else text
            pieces, span = [text], (offset + start, offset + end)
            if request.split and segment.size(text) > LONGEST_SPELLED:
                pieces = [piece.text for piece in self._mended(text, segment.split(text))]
            for piece in filter(has_speech, pieces):
                ids = self.tokenize(piece)
                if len(ids) > MOST_TEXT_TOKENS and not request.split:
                    raise InputError(
                        f"The text has {len(ids):,} tokens, and one segment of this model holds "
                        f"{MOST_TEXT_TOKENS}. Leave split on, or send less.",
                        "split",
                    )
                for first in range(0, len(ids), MOST_TEXT_TOKENS):
                    yield Sentence(piece, ids[first : first + MOST_TEXT_TOKENS], *span)

    def after(self, sentence: Sentence) -> list[int]:
        """A sentence's tokens when it follows another."""
        return self.tokenize(_spaced(sentence.text))

    def normalize(self, text: str, language: str, around: str | None = None) -> str:
        """The text as it is to be said, ending with a mark.

        `around` is the language of what it is part of, for Latin text that does not show its own.
        """
        parts = self._tag.split(text)  # words and tags by turns
        if language == "auto" and (found := _languages("".join(parts[::2])) - {"en"}):
            language = "zh" if "zh" in found else found.pop()
        if language == "auto" and (latin := latin_language(text) or around or "en") != "en":
            language = latin
        for index in range(0, len(parts), 2):
            part = parts[index]
            words = _spelled(self._lexicon.respell(clean(part)), language)
            parts[index] = (
                " " * part[:1].isspace() + words + " " * (words != "" and part[-1:].isspace())
            )
        text, words = "".join(parts).strip(), "".join(parts[::2]).strip()
        if not text or _ENDS_WITH_MARK.search(words):
            return text
        return text + ("。" if _WIDE.search(words[-2:]) else ".")

    def _join(self, first: Sentence, second: Sentence) -> Sentence | None:
        text = first.text + _spaced(second.text)
        if (
            segment.size(text) > LONGEST_SPELLED
            or len(ids := self.tokenize(text)) > MOST_TEXT_TOKENS
        ):
            return None
        return Sentence(text, ids, first.start, second.end)

    def _mended(self, text: str, segments: Iterable[Segment]) -> Iterator[Segment]:
        """Undo each cut that falls inside a tag, or between a pair of them."""
        spans = [match.span() for match in self._unbroken.finditer(text)]
        start = None
        for _, first, end in segments:
            start = first if start is None else start
            before = bisect_left(spans, (end,))
            if not before or spans[before - 1][1] <= end:
                yield Segment(text[start:end], start, end)
                start = None
        if start is not None:
            yield Segment(text[start:], start, len(text))


def _spaced(text: str) -> str:
    """As it follows other text."""
    return text if _WIDE.match(text) else f" {text}"


def _languages(text: str) -> set[str]:
    return {stretch.language for stretch in scripts.divide(text, "auto")}


def _spelled(text: str, language: str) -> str:
    if language in _CHINESE:
        said = "".join(
            _chinese(stretch, language) if spoken == language else _english(stretch)
            for spoken, stretch in scripts.divide(text, language)
        )
        return _WIDE_GAP.sub("", said)
    letters = (char for char in set(text) if char.isalpha() and not char.isascii())
    is_latin = all(unicodedata.name(char, "").startswith("LATIN") for char in letters)
    if language == "en" or (language == "auto" and is_latin):
        return _english(text)
    return text.replace("\n", " ")


def _english(text: str) -> str:
    return _LOOSE_MARKS.sub(r"\1", re.sub(" +", " ", en.spell_out(text)))


def _chinese(text: str, language: str) -> str:
    return spell_out(text, code_one="幺" if language == "zh" else "一").translate(_WIDE_MARKS)
