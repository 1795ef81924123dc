"""From a caller's text to segments, and from a segment to phones.

A segment is cleaned, respelled, divided by language and read.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path

from stretto.models.errors import InputError
from stretto.models.text import cuts, en, languages, scripts, segment
from stretto.models.text.clean import clean, is_speech, plain_characters, without_faces
from stretto.models.text.en.abbreviations import heading_in_digits
from stretto.models.text.languages import NAMES, Reader, Run
from stretto.models.text.lexicon import Lexicon
from stretto.models.text.segment import Segment
from stretto.models.text.symbols import MARKS

__all__ = ["FrontEnd", "Run", "Segment", "segments"]

_FEWEST_PHONES, _FEWEST_ENGLISH_PHONES = 6, 4  # GPT-SoVITS was given nothing shorter
_UNMARKED_BLOCK_END = re.compile(r"(?<![!,.?…:;。、])\n")
_OPENING_MARKS = re.compile(r"[\s\"'”)\]」』》]*+(?:([!?…]|[.。](?![A-Za-z\d]))|[,:;、—])")


def segments(text: str, mode: str, method: str | None = None) -> Iterator[Segment]:
    """Cut in our way, or by one of api_v2's methods."""
    return cuts.split(text, method, english=mode == "en") if method else segment.split(text)


class FrontEnd:
    """One model's way of reading. `lacking` gives the reason for each language that it refuses."""

    def __init__(
        self,
        *,
        v1: bool = False,
        english_only: bool = False,
        lexicon: Lexicon | None = None,
        g2pw: Path | None = None,
        lacking: Mapping[str, str] | None = None,
    ) -> None:
        others = () if english_only else ("zh", "ja") if v1 else ("zh", "ja", "ko", "yue")
        self.modes = ("auto", "en", *others, *(f"all_{language}" for language in others))
        self.modes += ("auto_yue",) * ("yue" in others)
        self._languages = ("en", *others)
        self._lacking = lacking or {}
        self._lexicon = lexicon or Lexicon()
        self._reader = Reader(v1=v1, g2pw=g2pw, dotted_initials=not english_only)

    def warm(self, others: Iterable[str] = ()) -> None:
        """Load English, and those of these languages that can be spoken. The rest load on use."""
        en.warm()
        for language in others:
            if language in NAMES and not self._refusal(language):
                self._reader.read(language, languages.SAMPLES[language])

    def check(self, text: str, mode: str, *, normalize: bool = True) -> str:
        """Raise the `InputError` that any part of the text would, without reading it all.

        Returns the mode to read its segments in. That is `mode`, unless the text as a whole shows
        what `auto` could not tell from one segment, such as a heading in kanji or a bare number.
        """
        if not text.strip():
            raise InputError("The text is empty.", "input")
        parts = defaultdict(list)
        for language, part in self._divide(self._prepared(text, normalize), mode):
            parts[language].append(part)
        texts = {language: " ".join(each) for language, each in parts.items()}
        if not any(map(is_speech, texts.values())):
            raise InputError("The text has nothing to speak: no words or numbers.", "input")
        for language, joined in texts.items():
            self._require(language, joined)
            pieces = self._lexicon.split(joined, language)
            languages.check_letters(language, " ".join(p for p, phones in pieces if not phones))
        if (named := mode.removeprefix("all_")) in NAMES and self._refusal(named):
            return "auto"  # the text needs none of it, but a segment that is only a number would
        main = max(texts, key=lambda language: segment.size(texts[language]))
        return main if mode.startswith("auto") and texts.keys() - {"en"} == {main} else mode

    def read(
        self,
        text: str,
        mode: str,
        *,
        normalize: bool = True,
        closed: bool = False,
        padded: bool = True,
    ) -> list[Run]:
        """One segment's runs; none if it has nothing to say.

        `closed` ends it with a mark, and `padded` applies GPT-SoVITS's rules for short texts.
        """
        leads = text.startswith(cuts.LEAD)
        text = self._prepared(text.removeprefix(cuts.LEAD), normalize)
        runs = _joined(self._pieces(text, mode, normalize)) if is_speech(text) else []
        if not runs:
            return []
        if closed and runs[-1].phones[-1] not in MARKS:
            runs[-1:] = _joined([runs[-1], _mark(runs[-1].language, ".")])
        if leads or (padded and sum(len(_padded(run).phones) for run in runs) < _FEWEST_PHONES):
            runs[0] = _led(runs[0])
        return list(map(_padded, runs)) if padded else runs

    def phonemes(self, text: str, mode: str) -> tuple[str, list[str]]:
        """The words and phones of a text, taken as one segment."""
        runs = self.read(text, self.check(text, mode))
        return "".join(run.normalized for run in runs), [p for run in runs for p in run.phones]

    def _prepared(self, text: str, normalize: bool) -> str:
        if not normalize:
            return self._lexicon.respell(plain_characters(without_faces(text)))
        return heading_in_digits(self._lexicon.respell(clean(text)))

    def _divide(self, text: str, mode: str) -> list[scripts.Stretch]:
        if mode not in self.modes:
            raise languages.unspoken(mode, self.modes)
        return scripts.divide(text, mode)

    def _pieces(self, text: str, mode: str, normalize: bool) -> Iterator[Run]:
        """Each stretch of a language, cut again around the words whose phones the lexicon gives."""
        follows = False
        for language, stretch in self._divide(text, mode):
            self._require(language, stretch)
            if language != "en":
                stretch = _UNMARKED_BLOCK_END.sub("。", stretch).replace("\n", " ")
            for piece, groups in self._lexicon.split(stretch, language):
                if groups:
                    yield Run(language, piece, groups)
                else:
                    run = self._reader.read(language, piece, normalize=normalize)
                    yield from _with_opening_mark(run, piece) if follows else [run]
                follows = True

    def _require(self, language: str, text: str) -> None:
        if refusal := self._refusal(language):
            letter = next((char for char in text if char.isalpha() and not char.isascii()), "")
            found = f"The text has {NAMES[language]}, such as {letter!r}. " if letter else ""
            raise InputError(found + refusal, "input" if letter else "language")

    def _refusal(self, language: str) -> str | None:
        name = NAMES[language]
        if language not in self._languages:
            spoken = ", ".join(NAMES[each] for each in self._languages)
            return f"This model cannot speak {name}. It speaks {spoken}."
        if not languages.is_installed(language):
            return f"{name} is not installed. In Stretto's folder: pip install '.[{language}]'"
        return self._lacking.get(language)


def _mark(language: str, mark: str) -> Run:
    return Run(language, mark, ((mark,),))


def _with_opening_mark(run: Run, text: str) -> list[Run]:
    """A language may drop a mark that opens its text, but after other words it is a pause."""
    opening = _OPENING_MARKS.match(text)
    if not opening or any(phone in MARKS for phone in run.phones[:1]):
        return [run]
    return [_mark(run.language, (opening[1] or ",").replace("。", ".")), run]


def _joined(pieces: Iterable[Run]) -> list[Run]:
    runs = []
    heard = [piece for piece in pieces if any(piece.groups)]
    heard[:-1] = map(_left_open, heard[:-1])
    for language, group in groupby(heard, key=lambda piece: piece.language):
        _, texts, groups = zip(*group, strict=True)
        if language == "en":
            texts = (texts[0], *(" " * (text[0] not in MARKS) + text for text in texts[1:]))
        runs.append(Run(language, "".join(texts), tuple(g for each in groups for g in each)))
    return runs


def _left_open(run: Run) -> Run:
    """Korean closes a text that ends in a letter, which is wrong in the middle of a sentence."""
    if run.language == "ko" and run.groups[-1] == (".",) and run.normalized[-1].isalpha():
        return run._replace(groups=run.groups[:-1])
    return run


def _led(run: Run) -> Run:
    if run.phones[0] == ".":
        return run
    return _joined([_mark(run.language, "."), run])[0]


def _padded(run: Run) -> Run:
    if run.language != "en" or len(run.phones) >= _FEWEST_ENGLISH_PHONES:
        return run
    return run._replace(groups=((",",), *run.groups))
