"""Cuts chapters into passages, the unit that is made, kept and made again after an edit.

A passage is a paragraph, or a few sentences of a long one, in one voice. Its text alone says how
it sounds.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from stretto.models.text import markup, segment, tags
from stretto.server.books.document import Block, Kind, Section

# Seconds of silence, besides the model's own after a sentence. Where two apply, the longer does.
PARAGRAPH_PAUSE, HEADING_PAUSE, SCENE_PAUSE, CHAPTER_PAUSE = 0.5, 1.0, 1.5, 2.5

LONGEST = 1000  # a passage's size, as `segment.size` counts it: about a minute of speech
_SENTENCES = 4  # in a long paragraph's passages, on average
_SENTENCE_END = re.compile(r"[.!?…。！？]\W*+\Z")
_CLOSING_MARKS = re.compile(r"""[,.!?;:…。，、！？；：)"'”’」』]+""")
_OPENING_QUOTE = re.compile(r"""[“‘「『(]|(?<!\S)["']""")


class Passage(NamedTuple):
    text: str
    pause: float  # after it
    voice: str | None = None  # as a tag names it


class Chapter(NamedTuple):
    title: str
    passages: list[Passage]


def chapters(sections: Iterable[Section]) -> list[Chapter]:
    """Those with something to say. Tags hold from one to the next. A bad one is an `InputError`."""
    found: list[Chapter] = []
    in_force = _TagsInForce()
    for section in sections:
        if passages := _passages(section.blocks, in_force):
            passages[-1] = passages[-1]._replace(pause=CHAPTER_PAUSE)
            found.append(Chapter(section.title or f"Chapter {len(found) + 1}", passages))
    if found:
        found[-1].passages[-1] = found[-1].passages[-1]._replace(pause=0)
    return found


def _passages(blocks: list[Block], in_force: _TagsInForce) -> list[Passage]:
    passages: list[Passage] = []
    breaks = ""  # that stand by themselves, before the next passage

    def pause(seconds: float) -> None:
        if passages:
            passages[-1] = passages[-1]._replace(pause=max(passages[-1].pause, seconds))

    for block in blocks:
        seconds = HEADING_PAUSE if block.kind is Kind.HEADING else PARAGRAPH_PAUSE
        pause(seconds)
        before = len(passages)
        for text in (piece for turn in _turns(block.text) for piece in _pieces(turn)):
            opening = in_force.opening()
            parser = markup.Parser(markup.voice_names(opening + text))
            items = parser.feed(opening + text, last=True)
            in_force.read(text)
            if runs := [item for item in items if isinstance(item, markup.Run)]:
                # A line of its own keeps the tags from hiding a mark such as the # of a heading.
                lines = filter(None, (opening + breaks, text))
                passages.append(Passage("\n".join(lines), 0, runs[0].style.voice))
                breaks = ""
            else:
                found = (tag for tag in tags.find(text) if tag.name == "break")
                breaks += "".join(text[tag.start : tag.end] for tag in found)
        is_ornament = len(passages) == before and markup.without_tags(block.text).strip()
        pause(SCENE_PAUSE if is_ornament or block.kind is Kind.SCENE_BREAK else seconds)
    if breaks and passages:
        passages[-1] = passages[-1]._replace(text=passages[-1].text + breaks)
    return passages


def _turns(text: str) -> list[str]:
    """Cut where the voice changes, since each voice may have a model of its own."""
    cuts = [0]
    for tag in tags.find(text):
        if tag.name == "voice" and tag.closes:
            marks = _CLOSING_MARKS.match(text, tag.end)
            cuts.append(marks.end() if marks else tag.end)
        elif tag.name == "voice":
            quote = _OPENING_QUOTE.search(text, max(tag.start - 1, cuts[-1]), tag.start)
            cuts.append(quote.start() if quote else tag.start)
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]


def _pieces(text: str) -> Iterator[str]:
    """A sentence's own words decide whether a cut follows it, so an edit moves few cuts."""
    start = 0
    if segment.size(text) > LONGEST:
        for sentence, following in pairwise(segment.split(markup.masked(text))):
            words = " ".join(sentence.text.split())
            is_chosen = zlib.crc32(words.encode(errors="replace")) % _SENTENCES == 0
            is_full = segment.size(text[start : following.end]) > LONGEST
            if is_full or (is_chosen and _SENTENCE_END.search(words[-9:])):
                yield text[start : sentence.end].strip()
                start = sentence.end
    yield text[start:].strip()


class _TagsInForce:
    """The tags that earlier text has left open, which a passage must repeat to stand alone."""

    def __init__(self) -> None:
        self._settings: dict[str, str] = {}  # the last <speed> and <volume>
        self._open: list[tuple[str, str]] = []

    def opening(self) -> str:
        return "".join([*self._settings.values(), *(written for _, written in self._open)])

    def read(self, text: str) -> None:
        for tag in tags.find(text):
            written = text[tag.start : tag.end]
            places = [index for index, (name, _) in enumerate(self._open) if name == tag.name]
            if tag.name in ("speed", "volume"):
                self._settings[tag.name] = "" if tag.closes else written
            elif tag.closes and places:
                del self._open[places[-1] :]
            elif tag.name in ("voice", "prosody") and not (tag.closes or tag.is_empty):
                self._open.append((tag.name, written))
