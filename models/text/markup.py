"""Turns a text with tags into runs of plain text, each with one speed, volume and voice.

The runs, end to end, are the *plain text*. Families see only that, and `Parser.source_span` leads
from it back to the caller's text. docs/text.md lists the tags.
"""

from __future__ import annotations

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from stretto.models.text import segment, tags
from stretto.models.text.clean import CJK, has_speech
from stretto.models.text.segment import Span
from stretto.models.text.tags import Tag

LONGEST_BREAK = 30.0  # seconds, of one or of several in a row
MOST_SILENCE = 3600.0  # seconds, that a request's breaks and its `pause` may add
DEEPEST_NESTING = 16  # of <prosody> and <voice>
SPEEDS, VOLUMES = (0.25, 4.0), (0.0, 4.0)

_STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.75, "x-strong": 1}
_RATES = {"x-slow": 0.6, "slow": 0.8, "medium": 1, "default": 1, "fast": 1.25, "x-fast": 1.6}
_LEVELS = {"silent": 0, "x-soft": 0.25, "soft": 0.5, "medium": 1, "default": 1, "loud": 1.4}
_LEVELS |= {"x-loud": 2}
_QUANTITY = re.compile(r"([+-]?)(\d{1,9}\.?\d*|\.\d+) ?(ms|s|%|db|)", re.A)
_SIGNS = {".": "dot", "-": "dash", "_": "underscore", "/": "slash", "@": "at", "+": "plus"}
_SIGNS |= {"#": "hash", "&": "and", "*": "star", "=": "equals", "%": "percent", "$": "dollar"}
_SIGNS |= {"!": "exclamation mark", "?": "question mark", ":": "colon"}
_DIAL_SIGNS = {"+": "plus", "#": "hash", "*": "star"}
_CLOSING_MARKS = re.compile(r"\s*+(?:[,.!?;:…。，、！？；：)\]”’」』]++[\"']*+(?!\d))++")
_ENDS_WITH_MARK = re.compile(r"[,.!?;:…—。，、！？；：][\"')\]”’」』*_]*+\Z")
_LETTER_AND_DIGIT = re.compile(r"[A-Z]\d|\d[A-Z]")
_SPACED_LETTER = re.compile(rf"[^\W_{CJK}]")


class Style(NamedTuple):
    """Speed and volume multiply the request's. A voice of None is the request's."""

    speed: float = 1.0
    volume: float = 1.0
    voice: str | None = None


class Run(NamedTuple):
    text: str
    start: int  # in the plain text
    style: Style
    cut: bool = False  # a tag ends it, so no segment may read on into the next run
    pauses: bool = True  # false if a break follows, or the rest of its sentence

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Break(NamedTuple):
    seconds: float


class _Part(NamedTuple):
    """Plain text, and the span of the caller's text that it stands for."""

    text: str
    source_start: int
    source_end: int
    literal: bool = True  # character for character
    start: int = 0  # in the plain text, once its run has ended


class Parser:
    """Reads one request's text, piece by piece. Tags hold from one piece to the next.

    `voices` are the names that <voice> may have. With none, that tag is dropped.
    """

    def __init__(self, voices: Collection[str] | None = None, *, enabled: bool = True) -> None:
        self.source = self.plain = ""
        self._voices, self._enabled = voices, enabled
        self._parts: list[_Part] = []  # of the plain text
        self._length = 0  # of those
        self._position = 0  # in the source: what follows may be the beginning of a tag
        self._speed = self._volume = 1.0  # as <speed> and <volume> last set them
        self._open: list[tuple[str, Style]] = []  # each element, with the style inside it
        # The run that is being gathered, and what has come since its last text.
        self._run: list[_Part] = []
        self._style = Style()
        self._seconds: float | None = None
        self._ends_sentence = False
        self._silence = self.all_silence = 0.0  # since the last speech, and since the start
        self._items: list[Run | Break] = []

    def feed(self, piece: str, *, last: bool = False) -> list[Run | Break]:
        """What is to be said and left silent. Raises `InputError` for a bad tag."""
        self.source += piece
        known = len(self._parts)
        offset, text, done = self._position, self.source[self._position :], 0
        for tag in tags.find(text, growing=not last) if self._enabled else ():
            if tag.unfinished:
                text = text[: tag.start]
                break
            self._add_text(text[done : tag.start], offset + done)
            self._read(tag._replace(start=offset + tag.start, end=offset + tag.end))
            done = tag.end
        self._add_text(text[done:], offset + done)
        self._position = offset + len(text)
        self._end_run()
        self.plain += "".join(part.text for part in self._parts[known:])
        items, self._items = self._items, []
        return items

    def source_span(self, start: int, end: int) -> Span:
        """Where a span of the plain text came from."""
        first, last = self._part_at(start), self._part_at(max(end - 1, start))
        return (
            first.source_start + (start - first.start) * first.literal,
            last.source_start + end - last.start if last.literal else last.source_end,
        )

    def source_spans(self, spans: list[Span], offset: int) -> list[Span]:
        """The same for spans in order, which are counted from `offset`."""
        part = self._part_at(offset)
        if spans and part.literal and offset + spans[-1][1] <= part.start + len(part.text):
            shift = offset + part.source_start - part.start
            return [(start + shift, end + shift) for start, end in spans]
        return [self.source_span(offset + start, offset + end) for start, end in spans]

    def _part_at(self, position: int) -> _Part:
        return self._parts[bisect_right(self._parts, position, key=attrgetter("start")) - 1]

    def _read(self, tag: Tag) -> None:
        if tag.fault:
            raise tag.error(tag.fault)
        if tag.content is not None:
            return self._add_element(tag, without_tags(tag.content))
        if tag.name in ("p", "s", "speak"):
            self._ends_sentence = True
        elif tag.name == "break" and not tag.closes:
            self._seconds = (self._seconds or 0) + _seconds(tag)
        elif tag.name == "speed":
            self._speed = 1.0 if tag.closes else _ratio(tag, "ratio", {}, SPEEDS)
        elif tag.name == "volume":
            self._volume = 1.0 if tag.closes else _ratio(tag, "ratio", {}, VOLUMES)
        elif tag.name in ("prosody", "voice") and not tag.is_empty:
            (self._leave if tag.closes else self._enter)(tag)
        if self._run and _separates(tag) and not self._run[-1].text[-1].isspace():
            self._run.append(_Part(" ", tag.start, tag.start, literal=False))
        return None

    def _enter(self, tag: Tag) -> None:
        if len(self._open) == DEEPEST_NESTING:
            raise tag.error(f"is nested more than {DEEPEST_NESTING} deep")
        speed, volume, voice = self._open[-1][1] if self._open else Style()
        if tag.name == "prosody" and "rate" in tag.attributes:
            speed *= _ratio(tag, "rate", _RATES, SPEEDS)
        if tag.name == "prosody" and "volume" in tag.attributes:
            volume *= _ratio(tag, "volume", _LEVELS, VOLUMES)
        if tag.name == "voice" and self._voices is not None and "name" in tag.attributes:
            voice = html.unescape(tag.attributes["name"])
            if voice not in self._voices:
                raise tag.error(f"names {voice[:80]!r}, which is not among the request's voices")
        self._open.append((tag.name, Style(speed, volume, voice)))

    def _leave(self, tag: Tag) -> None:
        """It also closes whatever was left open inside it."""
        places = [index for index, (name, _) in enumerate(self._open) if name == tag.name]
        if places:
            del self._open[places[-1] :]

    def _current_style(self) -> Style:
        speed, volume, voice = self._open[-1][1] if self._open else Style()
        return Style(speed * self._speed, volume * self._volume, voice)

    def _is_cut(self) -> bool:
        has_changed = self._current_style() != self._style
        return has_changed or self._ends_sentence or self._seconds is not None

    def _add_text(self, text: str, start: int) -> None:
        if self._is_cut():
            # In "<prosody>slowly</prosody>. Then", the full stop belongs to the run before it.
            if self._run and (marks := _CLOSING_MARKS.match(text)):
                self._strip_run()
                self._run.append(_Part(marks[0], start, start + marks.end()))
                text, start = text[marks.end() :], start + marks.end()
            text, start = (rest := text.lstrip()), start + len(text) - len(rest)
            if not text:
                return
            self._end_run()
        if text:
            self._append(_Part(text, start, start + len(text)))

    def _add_element(self, tag: Tag, content: str) -> None:
        if self._is_cut():
            self._end_run()
        if tag.name == "sub":
            text = html.unescape(tag.attributes["alias"]).strip()
        else:
            text = _spelled(html.unescape(content), tag.attributes.get("interpret-as", "").lower())
        if text:
            self._append(_Part(text, tag.start, tag.end, literal=False))

    def _append(self, part: _Part) -> None:
        """An element's words are kept apart from the letters beside it."""
        if self._run and not (part.literal and self._run[-1].literal):
            meeting = self._run[-1].text[-1], part.text[0]
            if all(map(_SPACED_LETTER.match, meeting)):
                self._run.append(_Part(" ", part.source_start, part.source_start, literal=False))
        self._run.append(part)

    def _strip_run(self) -> None:
        while self._run and not self._run[-1].text.strip():
            self._run.pop()
        if self._run and (part := self._run[-1]).literal:
            text = part.text.rstrip()
            self._run[-1] = _Part(text, part.source_start, part.source_start + len(text))

    def _end_run(self) -> None:
        cut, style = self._is_cut(), self._current_style()
        if cut:
            self._strip_run()
        text = "".join(part.text for part in self._run)
        if has_speech(text):
            ends_sentence = self._ends_sentence or style.voice != self._style.voice
            goes_on = cut and not ends_sentence and not _ENDS_WITH_MARK.search(text[-16:])
            end = self._run[-1].source_end
            if goes_on:  # A family would close it with a full stop, and its voice would fall.
                self._run.append(_Part(",", end, end, literal=False))
            pauses = not goes_on and self._seconds is None
            self._items.append(Run(text + "," * goes_on, self._length, self._style, cut, pauses))
            self._keep([*self._run, _Part("\n", end, end, literal=False)])
            self._silence = 0.0
        if self._seconds is not None:
            self._add_break(self._seconds)
        self._run, self._style, self._seconds, self._ends_sentence = [], style, None, False

    def _add_break(self, seconds: float) -> None:
        self._silence += seconds
        self.all_silence += seconds
        tag = Tag(0, 0, "break")
        if self._silence > LONGEST_BREAK:
            raise tag.error(f"may last {LONGEST_BREAK:g} s at most, with those beside it")
        if self.all_silence > MOST_SILENCE:
            raise tag.error(f"may add {MOST_SILENCE:,g} s at most to one request")
        self._items.append(Break(seconds))

    def _keep(self, parts: list[_Part]) -> None:
        for text, start, end, literal, _ in parts:
            self._parts.append(_Part(text, start, end, literal, self._length))
            self._length += len(text)


def masked(text: str) -> str:
    """A growing text, up to any unfinished tag, with every character in its place.

    Tags become spaces, and an element that is read as one word becomes a word.
    """
    return _replaced(
        text, lambda tag: (" " if tag.content is None else "x") * (tag.end - tag.start), True
    )


def complete(text: str, first: bool) -> int:
    """`segment.complete`, for a text with tags."""
    cut = segment.complete(masked(text), first)
    return next((tag.end for tag in tags.find(text) if tag.start < cut < tag.end), cut)


def without_tags(text: str) -> str:
    """For a reader's eyes: elements keep their content as it was written."""
    return _replaced(text, lambda tag: without_tags(tag.content or "") or " " * _separates(tag))


def voice_names(text: str) -> list[str]:
    """Those of its <voice> tags, each once. Raises `InputError` for any bad tag."""
    Parser().feed(text, last=True)
    named = (tag for tag in tags.find(text) if tag.name == "voice" and "name" in tag.attributes)
    return list(dict.fromkeys(html.unescape(tag.attributes["name"]) for tag in named))


def _replaced(text: str, replacement: Callable[[Tag], str], growing: bool = False) -> str:
    parts, done = [], 0
    for tag in tags.find(text, growing=growing):
        if not tag.fault:
            parts += [text[done : tag.start], "" if tag.unfinished else replacement(tag)]
            done = tag.end
    return "".join(parts) + text[done:]


def _separates(tag: Tag) -> bool:
    """Whether the words on its two sides are different words, even with no space."""
    return tag.is_empty or tag.name in ("break", "speed", "volume", "p", "s", "speak", "voice")


def _seconds(tag: Tag) -> float:
    if "time" not in tag.attributes:
        with suppress(KeyError):
            return _STRENGTHS[tag.attributes.get("strength", "medium").strip().lower()]
        raise tag.error(f"needs a time, or a strength among {', '.join(_STRENGTHS)}")
    value = tag.attributes["time"]
    match = _QUANTITY.fullmatch(value.strip().lower())
    if match and match[1] != "-" and match[3] in ("s", "ms"):
        seconds = float(match[2]) / (1000 if match[3] == "ms" else 1)
        if seconds <= LONGEST_BREAK:
            return seconds
    raise tag.error(
        f'needs a time such as "500ms" or "1.5s", up to {LONGEST_BREAK:g} s, not {value[:40]!r}'
    )


def _ratio(
    tag: Tag, attribute: str, named: Mapping[str, float], limits: tuple[float, float]
) -> float:
    """From a name, a number, a percentage, a change such as "+20%", or decibels."""
    value, (low, high) = tag.attributes.get(attribute, ""), limits
    ratio = named.get(value.strip().lower())
    if match := _QUANTITY.fullmatch(value.strip().lower()):
        sign, number, unit = match[1], float(match[1] + match[2]), match[3]
        if unit == "db" and limits is VOLUMES:
            ratio = 10 ** min(number / 20, high)
        elif unit in ("", "%"):
            ratio = number / 100 + bool(sign) if unit else number
    if ratio is None or not low <= ratio <= high:
        names = f", or one of {', '.join(named)}" if named else ""
        raise tag.error(f"needs a {attribute} from {low:g} to {high:g}{names}, not {value[:40]!r}")
    return ratio


def _spelled(text: str, kind: str) -> str:
    """Each letter, digit and sign as a word. A space, or a sign with no name, is a pause."""
    signs = _SIGNS
    if kind in ("telephone", "digits", "number_digit"):
        signs = _DIAL_SIGNS if kind == "telephone" else _DIAL_SIGNS | {".": "point"}
    words: list[str] = []
    pause = False
    for char in text.strip():
        word = char.upper() if char.isalnum() else signs.get(char)
        # Side by side, a letter and a digit could be read as words: "2 V" is two volts.
        if word and words and (pause or _LETTER_AND_DIGIT.fullmatch(words[-1] + word)):
            words[-1] += ","
        words += [word] if word else []
        pause = not word
    return " ".join(words)
