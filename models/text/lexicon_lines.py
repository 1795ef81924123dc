"""Finds the word and the reading on each line of a lexicon, which is a table or a plain list."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

MAX_LINE = 4000  # characters, with notes
_TITLE_LINES = 10  # the most that may stand above a header

_COMMENT = re.compile(r'\A\s*+(?:#|"#\s|;;;|//).*')
_TRAILING_COMMENT = re.compile(r"\s#(?:\s.*)?\Z")
_EXCELS_SEPARATOR = re.compile(r'(?i)"?sep=(.)"?[,;\t]*')
# A line that one of these divides is CSV, and may have more columns.
_DELIMITERS = ("\t", ",", ";", "|", "，")
# The first of these that a line has divides it.
_SEPARATORS = {
    "\t": re.compile(r"\t"),
    " = ": re.compile(r"\s(?:[-=]>|[=→])\s"),
    "=": re.compile(r"[-=]>|[=＝→]"),
    "|": re.compile(r"\|"),
    ";": re.compile(";"),
    ",": re.compile(r"(?<!\d),|,(?!\d{3})"),
    "，": re.compile("，"),
    ":": re.compile(r":\s|：|\s[-–—]\s"),
    "  ": re.compile(r"\s\s"),
    " ": re.compile(r"\s"),
    "bare :": re.compile(":"),
}
_QUOTED = re.compile(r'"[^"]*+"')
_REST_OF_NAME = re.compile(r"[A-Z][a-z]+ [a-z]")  # as after the "St." of "St. John sin jin"
_SPLIT_NUMBER = re.compile(r"[$€£]?\d{1,3},\d{3}\b")

_WORD_HEADING = re.compile(
    r"(?:\w+ )?(?:word|term|name|grapheme|phrase|character)s?|text|spelling|written(?: \w+)?"
    r"|original|entry|headword|orthography|token|from|find|source|[单單]?[词詞][语語]?|[汉漢]?字"
    r"|単語|表記|단어|acronyms?|abbreviations?|input"
)
# The first kind names a column of readings whatever is beside it. The second is also plain words.
_READING_HEADING = re.compile(
    r"(?:\w+ )?(?P<certain>pronunciations?|pronounced?(?: as)?|phonemes|phonetic(?:s| spelling)?"
    r"|respelling|arpabet|pinyin|jyutping|sounds like|(?:say|read|spoken|said)(?: it)? (?:as|like)"
    r"|how (?:to say|it sounds)(?: it)?|[读讀][音法]|[发發発]音|拼音|[粤粵]拼|読み方?|발음)"
    r"|phones?|phoneme|readings?|say|spoken(?: \w+)?|alias|replacement|replace(?: with)?|to|ipa"
    r"|expansion|output"
)
_NOTATIONS = {"拼音": "pinyin", "粤拼": "jyutping", "粵拼": "jyutping"}


class Row(NamedTuple):
    number: int  # of its line
    word: str
    reading: str
    heading: str = ""  # of the reading's column, in lower case


class _Header(NamedTuple):
    word: int
    readings: dict[int, str]  # columns, and their headings
    width: int


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {number}: {error}") from error


def rows(text: str, *, table: bool) -> Iterator[Row]:
    """`table` says that the text is CSV. Raises `ValueError` naming a line and its fault."""
    lines = _content(text)
    delimiter = None
    if lines and (declared := _EXCELS_SEPARATOR.fullmatch(lines[0][1].strip(" "))):
        delimiter, lines = declared[1], lines[1:]
    start, headed = _find_header(lines, delimiter)
    lines = lines[start:]
    usual = next(iter(Counter(_separator(line) for _, line in lines).most_common(1)), (" ",))[0]
    delimiter = delimiter or headed or (usual if table and usual in _DELIMITERS else None)
    header = None
    records = _table(lines, delimiter) if delimiter else _list(lines, usual)
    for index, (number, cells) in enumerate(records):
        with at_line(number):
            cells = [_bare(cell) for cell in cells]
            if found := _header(cells, first=not index):
                header = found
            elif any(cells):
                yield _row(number, cells, header)


def _content(text: str) -> list[tuple[int, str]]:
    """Numbered lines, with no comments or blank ones."""
    lines = []
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > MAX_LINE:
            with at_line(number):
                raise ValueError(f"It has {len(line):,} characters, too many for one entry.")
        if (line := _COMMENT.sub("", line)).strip().strip(',;" \t'):
            lines.append((number, line))
    return lines


def _separator(line: str) -> str:
    line = _QUOTED.sub("x", _TRAILING_COMMENT.sub("", line)).strip().rstrip(",;")
    name = next((name for name, mark in _SEPARATORS.items() if mark.search(line)), " ")
    return "," if name == ";" and line.count(",") > line.count(";") else name


def _find_header(lines: list[tuple[int, str]], declared: str | None) -> tuple[int, str | None]:
    """Where a table's header is, below any title, and its delimiter."""
    for index, (_, line) in enumerate(lines[:_TITLE_LINES]):
        delimiter = declared or _separator(line)
        if declared or delimiter in _DELIMITERS:
            cells = [_bare(cell) for cell in line.split(delimiter)]
            if _columns(cells):
                return index, delimiter
            if sum(map(bool, cells)) > 1:
                break
        elif "=" in delimiter:
            break
    return 0, None


def _table(lines: list[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """A quoted cell may go on over several lines."""
    texts = (line.rstrip(" ") + "\n" for _, line in lines)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        number, line = lines[reader.line_num]
        with at_line(number):
            try:
                cells = next(reader)
            except csv.Error:
                raise ValueError("A cell that opens with a quote must end with one.") from None
            if delimiter == "," and (split := _SPLIT_NUMBER.match(line)):
                raise ValueError(f"Is {split[0]} one number? If so, put its cell in quotes.")
        yield number, [_TRAILING_COMMENT.sub("", cell) for cell in cells]


def _list(lines: list[tuple[int, str]], usual: str) -> Iterator[tuple[int, list[str]]]:
    """Each line has a separator of its own. `usual` is that of most."""
    for number, line in lines:
        line, name = _TRAILING_COMMENT.sub("", line).strip(), _separator(line)
        if name in _DELIMITERS:
            ((_, cells),) = _table([(number, line)], name)
            cells = list(filter(None, cells)) if name == "\t" else cells  # tabs may align a column
        else:
            cells = _SEPARATORS[name].split(line.rstrip(",;"), maxsplit=1)
        if _is_ambiguous(cells[0].strip(), name, usual):
            with at_line(number):
                raise ValueError(
                    f"Is the word {cells[0].strip()[:40]!r}, or does it end sooner, as on other "
                    "lines? Put a tab between the word and its reading."
                )
        if name == " " and _REST_OF_NAME.match(cells[-1]):
            with at_line(number):
                if usual in _DELIMITERS:
                    raise ValueError(
                        f"It has no {usual!r}, as the other lines do, to end its word."
                    )
                if cells[0].endswith("."):
                    raise ValueError(f"Is the word {cells[0][:40]!r}? Put = after the whole of it.")
        yield number, cells


def _is_ambiguous(word: str, name: str, usual: str) -> bool:
    """As `a,b,c = d` is among lines of CSV, and `a b, c` among lines that a space divides."""
    if usual == " ":
        return name in (",", ";", "，", ":") and " " in word
    return usual in (",", ";") and "=" in name and usual in word


def _bare(cell: str) -> str:
    """Without quotes, or a dictionary's slashes."""
    cell = cell.strip()
    return cell[1:-1] if len(cell) > 2 and cell[0] == cell[-1] and cell[0] in '"/' else cell


def _heading(cell: str) -> str:
    return " ".join(re.sub(r"\(.*?\)|[\W_]", " ", cell[:60].lower()).split())


def _columns(cells: list[str]) -> _Header | None:
    """The header, if it names both the words' column and a column of readings."""
    names = [_heading(cell) for cell in cells]
    readings = {i: name for i, name in enumerate(names) if _READING_HEADING.fullmatch(name)}
    if not readings:
        return None
    words = [
        i for i, name in enumerate(names) if i not in readings and _WORD_HEADING.fullmatch(name)
    ]
    if not words:
        return None
    best = sorted(readings, key=lambda i: (readings[i] == "ipa", not _is_certain(readings[i])))
    return _Header(words[0], {i: readings[i] for i in best}, len(cells))


def _is_certain(name: str) -> bool:
    return bool((match := _READING_HEADING.fullmatch(name)) and match["certain"])


def _header(cells: list[str], *, first: bool) -> _Header | None:
    """The first line may call its words anything. A later one starts another table."""
    header = _columns(cells)
    if not first:
        return header if header and any(map(_is_certain, header.readings.values())) else None
    if header or len(cells) < 2:
        return header
    if _is_certain(name := _heading(cells[1])):
        return _Header(0, {1: name}, len(cells))
    if _is_certain(_heading(cells[0])):
        raise ValueError("Is this a header or an entry? Start with a header: word,pronunciation.")
    return None


def _row(number: int, cells: list[str], header: _Header | None) -> Row:
    """Other columns are notes."""
    if not header:
        return Row(number, cells[0], cells[1] if len(cells) > 1 else "")
    if any(cells[header.width :]):
        raise ValueError(
            f"It has more cells than the header's {header.width}. Quote a cell that has a comma."
        )
    cells = cells + [""] * (header.width - len(cells))
    column = next((i for i in header.readings if cells[i]), next(iter(header.readings)))
    heading = header.readings[column].split()[-1]
    return Row(number, cells[header.word], cells[column], _NOTATIONS.get(heading, heading))
