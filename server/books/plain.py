"""Finds the chapters, paragraphs and scene breaks of plain text and Markdown."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise

from stretto.models.text.clean import without_markup
from stretto.models.text.markup import without_tags
from stretto.models.text.segment import size
from stretto.server.books.document import Block, Document, Kind, Section

_LONGEST_HEADING = 100  # characters, of one that no # marks
_LONGEST_WRAPPED_LINE = 100  # with a longer line, each line is a paragraph
_NAMED_LEVEL = 0  # of a heading such as "Chapter 3", which always starts a chapter

# Each line is a field, part of one or a comment. Prose between two scene breaks is not.
_FRONT_MATTER = re.compile(
    r"\A---[ \t]*\n(?=[\w-]+:)((?:(?>[\w-]+(?: [\w-]+)?:.*|[ \t#\]].*|- .*|)\n){1,100}?)"
    r"(?:---|\.\.\.)[ \t]*\n"
)
_FIELD = re.compile(r"""^(title|author):[ \t]*["']?(.*?)["']?[ \t]*$""", re.M)
_COMMENT = re.compile(r"<!--(?:(?!<!--|-->).)*+-->", re.S)
_FENCE = re.compile(r" {0,3}(?:```|~~~)")
_MARKED_HEADING = re.compile(r" {0,3}(#{1,6})\s+\S")
_UNDERLINE = re.compile(r" {0,3}(?:(=){3,}|-{3,})[ \t]*")
_SCENE_BREAK = re.compile(r"\s*+(?:(?:\\?[-*_~=#•·◆◇＊※—]\s*+){3,}+|[*#⁂❦§◆◇＊※]\s*+|<hr ?/?>\s*+)")
_NUMBER = (
    r"(?:\d+|[IVXLC]+|(?i:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty(?:[- ]\w+)?))"
)
_NAMED_HEADING = re.compile(
    rf"(?:(?=[A-Z])(?i:chapter|part|book)\s{_NUMBER}|(?=[A-Z])(?i:prologue|epilogue|preface"
    r"|foreword|afterword|introduction))(?:\.?|\s?[-:.—–]+\s*\S.*|\s[A-Z“\"][^.]*)"
    r"|[IVXL]+\.?|(?:第\s?[\d〇零一二三四五六七八九十百千两兩]+\s?[章回卷話话]|제\s?\d+\s?장"
    r"|序章|[终終]章|楔子)(?:[\s:：][^。]*)?"
)
CHAPTER = re.compile(rf"#*\s*(?i:chapter)\s{_NUMBER}\b")  # at any depth, as under parts
_CLOSED = re.compile(r"[.!?…。！？][\"'”’」』)）*_]*+\s*+\Z")


def read(text: str, name: str = "") -> Document:
    """`name` is the title of a chapter that has no heading."""
    fields: dict[str, str] = {}
    if front := _FRONT_MATTER.match(text):
        fields, text = dict(_FIELD.findall(front[1])), text[front.end() :]
    blocks = list(_blocks(_COMMENT.sub("", text).split("\n")))
    # Under a book's one title, its chapters are the next level of heading.
    levels = Counter(level for level, _ in blocks if level)
    deepest = min((n for n in levels if levels[n] > 1), default=min(levels, default=0))
    sections, has_body = [Section(fields.get("title", name))], False
    for level, block in blocks:
        if level is not None and (level <= deepest or CHAPTER.match(block.text)):
            if has_body:  # otherwise, "Part One" opens the chapter whose heading follows it
                sections.append(Section(""))
            sections[-1].title, has_body = without_markup(without_tags(block.text)), False
        has_body |= block.kind is Kind.PARAGRAPH and bool(without_tags(block.text).strip())
        sections[-1].blocks.append(block)
    return Document(sections, fields.get("title", ""), fields.get("author", ""))


def _blocks(lines: list[str]) -> Iterator[tuple[int | None, Block]]:
    """Each block, with its level if it is a heading."""
    paragraph: list[str] = []
    is_code = is_underline = False
    for line, following in pairwise([*lines, ""]):
        is_code ^= bool(_FENCE.match(line))
        if is_underline:
            is_underline = False
            continue
        level = None if is_code else _level(line, following, paragraph)
        is_break = not is_code and bool(_SCENE_BREAK.fullmatch(line))
        if level is None and not is_break and line.strip():
            paragraph.append(line)
            continue
        yield from ((None, block) for block in _paragraphs(paragraph))
        paragraph = []
        if is_break:
            yield None, Block(Kind.SCENE_BREAK)
        elif level is not None:
            is_underline = bool(_UNDERLINE.fullmatch(following))
            yield level, Block(Kind.HEADING, " ".join(line.split()))
    yield from ((None, block) for block in _paragraphs(paragraph))


def _level(line: str, following: str, before: list[str]) -> int | None:
    if marked := _MARKED_HEADING.match(line):
        return len(marked[1])
    words = line.strip().strip("*_")
    stands_alone = len(words) <= _LONGEST_HEADING and (
        not before or _CLOSED.search(before[-1][-9:])
    )
    if not words or not stands_alone:
        return None
    if not before and not _CLOSED.search(words) and (underline := _UNDERLINE.fullmatch(following)):
        return 1 if underline[1] else 2
    goes_on = following.lstrip()[:1].islower()
    return _NAMED_LEVEL if _NAMED_HEADING.fullmatch(words) and not goes_on else None


def _paragraphs(lines: list[str]) -> Iterator[Block]:
    """With no blank line, a paragraph ends at a sentence before an indent or among long lines."""
    is_wrapped = all(size(line) <= _LONGEST_WRAPPED_LINE for line in lines)
    numbers = [0]
    for line, following in pairwise(lines):
        is_indented = _indent(following) > _indent(line) or following.startswith("\u3000")
        ends = bool(_CLOSED.search(line[-9:])) and (is_indented or not is_wrapped)
        numbers.append(numbers[-1] + ends)
    for _, group in groupby(zip(numbers, lines, strict=False), key=lambda pair: pair[0]):
        yield Block(Kind.PARAGRAPH, "\n".join(line.rstrip() for _, line in group).strip())


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
