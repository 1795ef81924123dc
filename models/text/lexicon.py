"""A user's pronunciation dictionary: on each line a word, then its phones or a respelling."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from stretto.models.errors import LoadError
from stretto.models.text.charsets import decode_text
from stretto.models.text.clean import CJK, HANGUL
from stretto.models.text.en.words import add_s
from stretto.models.text.lexicon_lines import rows
from stretto.models.text.lexicon_readings import Entry, Groups, entries

MAX_BYTES = 8 << 20
_LONGEST_INITIALISM = 3  # an entry for US or WHO should leave "us" and "who" alone

_ACCENT = "[\u0300-\u036f\u3099\u309a]"  # in decomposed text, it follows its letter
_SPACED_LETTER = rf"(?:[^\W_{CJK}]|[\u0300-\u036f])"
# A word is matched whole, though an "'s" or a Korean particle may follow it.
_START = re.compile(
    rf"(?<!{_SPACED_LETTER})(?<!{_SPACED_LETTER}'){_SPACED_LETTER}|(?<![{HANGUL}])[{HANGUL}]"
    rf"|(?!{_SPACED_LETTER})[^\s{HANGUL}]"
)
_GOES_ON = re.compile(rf"{_ACCENT}|(?<={_SPACED_LETTER})(?:{_SPACED_LETTER}|'(?!s\b)[A-Za-z])")
_POSSESSIVE = re.compile(r"'s\b")


class Lexicon:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        lengths = defaultdict(set)
        for entry in entries:
            for written in {entry.word, unicodedata.normalize("NFD", entry.word)}:
                word = _folded(written)
                self._entries[word].append(entry)
                lengths[word[0]].add(len(word))
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}

    @classmethod
    def parse(cls, text: str, *, table: bool = False) -> Lexicon:
        """`table` says that the text is CSV. Raises `ValueError` naming a line and its fault."""
        return cls(entries(rows(text, table=table)))

    @classmethod
    def load(cls, path: str | Path) -> Lexicon:
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise ValueError(f"It is over the limit of {MAX_BYTES >> 20} MiB.")
            text = decode_text(data)
        except (OSError, ValueError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else error
            raise LoadError(f"The lexicon {path} cannot be read. {cause}") from error
        try:
            return cls.parse(text, table=Path(path).suffix.lower() in (".csv", ".tsv"))
        except ValueError as error:
            raise LoadError(f"The lexicon {path}, {error}") from error

    def respell(self, text: str) -> str:
        """Cleaned text with each respelling in its word's place. A respelling is not respelled."""
        parts, done = [], 0
        for start, end, entry in self._find(text, None):
            if not entry.groups:
                after = " " * (text[end : end + 1].isalnum() and text[end].isascii())
                before = " " * (text[start - 1 : start].isalnum() and text[start - 1].isascii())
                parts += [text[done:start], before, entry.respelling, after]
                done = end
        return "".join(parts) + text[done:]

    def split(self, text: str, language: str) -> Iterator[tuple[str, Groups]]:
        """The text of one language in pieces: words with their phones, and the rest with none."""
        done = 0
        for start, end, entry in self._find(text, language):
            if start < done:
                continue
            if start > done:
                yield text[done:start], ()
            word, groups, done = text[start:end], entry.groups, end
            if language == "en" and _POSSESSIVE.match(text, end):
                word, groups, done = word + "'s", (add_s(groups[0]),), end + 2
            yield word, groups
        if done < len(text):
            yield text[done:], ()

    def _find(self, text: str, language: str | None) -> Iterator[tuple[int, int, Entry]]:
        """The longest entry at each place: of any kind, or only the phones of one language."""
        if not self._entries:
            return
        folded, position = _folded(text), 0
        while first := _START.search(text, position):
            start, position = first.span()
            for length in self._lengths.get(folded[start], ()):
                end = start + length
                found = self._entries.get(folded[start:end]) if end <= len(text) else None
                if found and not _GOES_ON.match(text, end):
                    usable = [entry for entry in found if language in (None, entry.language)]
                    if entry := _best(usable, text[start:end]):
                        yield start, end, entry
                        position = end
                        break


def _best(entries: list[Entry], written: str) -> Entry | None:
    """The last entry in the same case, or else the last that takes any case."""
    written = unicodedata.normalize("NFC", written)
    exact = [entry for entry in entries if entry.word == written]
    loose = [e for e in entries if len(e.word) > _LONGEST_INITIALISM or not e.word.isupper()]
    return next(reversed(exact or loose), None)


def _folded(text: str) -> str:
    """Lower case, with every character in its place."""
    return text.replace("İ", "i").lower()
