"""Cuts text into segments of about a sentence, the unit that the engine batches."""

import re
from collections.abc import Iterator

from stretto.models.text.clean import BLOCK_START, has_speech
from stretto.models.text.en.abbreviations import dot_ends_sentence

_CLOSERS = r"[\"'”’»)\]*_」』）]*+"
# A Latin mark counts only before a space, which keeps decimals, versions, times and URLs whole.
_BOUNDARY = re.compile(
    rf"(?<![.!?…])(?P<marks>[.!?…]++)(?P<closers>{_CLOSERS})(?=\s)"
    rf"|[。！？]++{_CLOSERS}"
    r"|(?P<newline>\r\n?|[\n\u2029])"
)
_CLAUSE_END = re.compile(rf"[,;:]{_CLOSERS}(?=\s)|[，、；：—]|\s[-–]+(?=\s)|\s(?=\()")
_SPACE = re.compile(r"\s")
_NOT_SPACE = re.compile(r"\S")
_NEW_BLOCK = re.compile(rf"{BLOCK_START}|[ \t]*+[\r\n]")
_ONE_LINE_BLOCK = re.compile(r"\#{1,6}[ \t]|\|")
_LIST_NUMBER = re.compile(r"\d{1,3}\.")
_LOWER_CASE_NEXT = re.compile(r"\s{1,8}[a-z]")
# Spaces inside one expression: "$5 million", "9:45 pm", "March 3, 2021", "Dr. Reyes".
_BOUND_BEFORE = re.compile(r"[\d.$£€]")
_BOUND_AFTER = re.compile(r"\d")
_DAY_AND_YEAR = re.compile(r"(?<=\d,)\s\d{4}\b")


def split(text: str, limit: int = 200) -> Iterator[str]:
    """Slices of the text, in order, each with something to say and at most `limit` characters.

    A piece with nothing to say joins a neighbour, or is left out if neither has room.
    """
    if limit < 1:
        raise ValueError(f"The limit must be at least 1, not {limit}.")
    held_start = held_end = 0
    held_speaks = False
    for start, end in _pieces(text, limit):
        speaks = has_speech(text[start:end])
        if held_end and not (held_speaks and speaks) and end - held_start <= limit:
            held_end, held_speaks = end, held_speaks or speaks
            continue
        if held_speaks:
            yield text[held_start:held_end].rstrip()
        held_start, held_end, held_speaks = start, end, speaks
    if held_speaks:
        yield text[held_start:held_end].rstrip()


def _pieces(text: str, limit: int) -> Iterator[tuple[int, int]]:
    end = 0
    while first := _NOT_SPACE.search(text, end):
        start = first.start()
        stop = start + limit
        end = _sentence_end(text, start, stop) or (
            len(text) if stop >= len(text) else _forced_end(text, start, stop)
        )
        yield start, end


def _sentence_end(text: str, start: int, stop: int) -> int | None:
    """Where the sentence at `start` ends, if that is by `stop`."""
    for match in _BOUNDARY.finditer(text, start, stop + 1):
        if match["newline"]:
            if _NEW_BLOCK.match(text, match.end()) or _ONE_LINE_BLOCK.match(text, start):
                return match.start()
        elif match.end() <= stop and _ends_sentence(text, start, match):
            return match.end()
    return None


def _ends_sentence(text: str, start: int, match: re.Match[str]) -> bool:
    marks = match["marks"]
    if not marks:
        return True
    trails_off = marks.endswith(("..", "…"))
    if (trails_off or match["closers"]) and _LOWER_CASE_NEXT.match(text, match.end()):
        return False  # as in: "Why?" she asked.
    if marks != ".":
        return True
    if _LIST_NUMBER.fullmatch(text, start, match.end()):
        return False
    return dot_ends_sentence(text, match.start())


def _forced_end(text: str, start: int, stop: int) -> int:
    """The best place to cut a sentence that runs past `stop`."""
    earliest = start + (stop - start) // 4  # a scrap of a clause sounds worse than a cut elsewhere
    clauses = [
        match.end()
        for match in _CLAUSE_END.finditer(text, earliest, stop + 1)
        if match.end() <= stop and not _DAY_AND_YEAR.match(text, match.end())
    ]
    if clauses:
        return clauses[-1]
    spaces = [match.start() for match in _SPACE.finditer(text, start, stop + 1)]
    free = (space for space in reversed(spaces) if space >= earliest and _is_free(text, space))
    return next(free, spaces[-1] if spaces else stop)


def _is_free(text: str, space: int) -> bool:
    return not (_BOUND_BEFORE.match(text, space - 1) or _BOUND_AFTER.match(text, space + 1))
