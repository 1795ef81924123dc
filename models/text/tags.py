"""Finds the tags in a text. `markup.py` gives them their meaning."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from stretto.models.errors import InputError
from stretto.models.text.tables import any_of, word_set

LONGEST_TAG = 1000  # characters, with the content of an element that is read as a whole
SPELLED = word_set("characters spell-out verbatim digits number_digit telephone")

_NAMES = word_set(
    """
    break spell speed volume speak p s say-as sub prosody voice
    emotion emphasis phoneme lang mark audio desc w lexicon lookup meta metadata
    amazon:domain amazon:effect amazon:emotion amazon:breath amazon:auto-breaths google:style
    mstts:express-as mstts:silence mstts:viseme mstts:backgroundaudio bookmark ?xml
    """
)
_NAME = rf"</?(?P<name>{any_of(_NAMES)})"
_ATTRIBUTE_NAME = r"[\w:.-]++"
_BODY = r"""(?:"[^"<]*+"|[^"<>])*+"""
# Only an attribute with its "=" tells a tag from a comparison, such as "x <s and y> z".
_OPENING = re.compile(rf"{_NAME}(?=\s*+/?>|\s++{_ATTRIBUTE_NAME}\s*+=)|<!--", re.I | re.A)
_TAG = re.compile(rf"{_NAME}(?P<body>{_BODY})>|<!--.*?-->", re.I | re.A | re.S)
_UNFINISHED_TAG = re.compile(rf"""{_NAME}{_BODY}(?:"[^"<]*+)?|<!--.*""", re.I | re.A | re.S)
_BEGINNINGS = {name[:size] for name in (*_NAMES, "!--") for size in range(len(name) + 1)}
_UNFINISHED_OPENING = re.compile(
    rf"(?:{_NAME}(?:\s*+/|\s++(?:{_ATTRIBUTE_NAME}\s*+)?)|</?(?:{any_of(_BEGINNINGS)}))\Z",
    re.I | re.A,
)
_ATTRIBUTE = re.compile(
    rf"""\s*+({_ATTRIBUTE_NAME})\s*+=\s*+"""
    r"""(?:"([^"]*+)"|'([^']*+)'|[“”]([^“”]*+)[“”]|([^\s"']++))"""
)


class Tag(NamedTuple):
    """A tag, or the whole of an element that is read as one word. A comment has no name."""

    start: int
    end: int
    name: str = ""
    attributes: dict[str, str] = {}  # noqa: RUF012
    closes: bool = False
    is_empty: bool = True  # it closes itself
    content: str | None = None
    fault: str | None = None  # why it cannot be read; its span is then only its beginning
    unfinished: bool = False  # more text could still make it a tag; its span is the text's rest

    def error(self, fault: str) -> InputError:
        return InputError(f"The tag <{self.name or '!--'}> {fault}.", "input")


def find(text: str, *, growing: bool = False) -> Iterator[Tag]:
    """In order. Any other "<" is text. Only a `growing` text can end in an unfinished tag."""
    position = 0
    while (start := text.find("<", position)) >= 0:
        stop = start + LONGEST_TAG
        tag = _tag_at(text, start, stop, may_grow=growing and len(text) < stop)
        if tag:
            yield tag
        position = tag.end if tag else start + 1


def _tag_at(text: str, start: int, stop: int, *, may_grow: bool) -> Tag | None:
    unfinished = Tag(start, len(text), unfinished=True)
    if not (opening := _OPENING.match(text, start, stop)):
        return unfinished if may_grow and _UNFINISHED_OPENING.match(text, start) else None
    tag = Tag(start, opening.end(), (opening["name"] or "").lower())
    if not (match := _TAG.match(text, start, stop)):
        if may_grow and _UNFINISHED_TAG.fullmatch(text, start):
            return unfinished
        return tag._replace(fault=f"needs its quotes closed, and a > in {LONGEST_TAG:,} characters")

    body = match["body"].rstrip() if tag.name else "/"
    is_empty, body = body.endswith(("/", "?")), body.rstrip("/?")
    if _ATTRIBUTE.sub("", body).strip():
        return tag._replace(fault='must have its attributes written as name="value"')
    attributes = {name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(body)}
    tag = Tag(start, match.end(), tag.name, attributes, text[start + 1] == "/", is_empty)
    if not _is_read_whole(tag):
        return tag
    if closing := re.compile(rf"</{tag.name}\s*+>", re.I | re.A).search(text, tag.end, stop):
        return tag._replace(end=closing.end(), content=text[tag.end : closing.start()])
    fault = f"needs its </{tag.name}> within {LONGEST_TAG:,} characters"
    return unfinished if may_grow else tag._replace(fault=fault)


def _is_read_whole(tag: Tag) -> bool:
    """A <sub> with no alias is HTML's subscript."""
    if tag.closes or tag.is_empty:
        return False
    spells = tag.name == "say-as" and tag.attributes.get("interpret-as", "").lower() in SPELLED
    return spells or tag.name == "spell" or (tag.name == "sub" and "alias" in tag.attributes)
