"""Where a text may be cut: at the end of a sentence, of a clause or of a word."""

import re
from collections.abc import Iterator

from stretto.models.text import html_tags, latex
from stretto.models.text.clean import BLOCK_START, LINK, LINK_TARGET, ONE_LINE_BLOCK, URL
from stretto.models.text.en.abbreviations import dot_ends_sentence
from stretto.models.text.plain import CJK, HAN, KANA, SUPERSCRIPTS

CLOSERS = rf"[\"'”’»)\]*_」』）》】{SUPERSCRIPTS}]*+"
# A Latin mark counts only before a space or beside CJK, which keeps numbers and URLs whole.
_SENTENCE_END = re.compile(
    rf"(?<![.!?…])(?P<marks>[.!?…]++)(?P<closers>{CLOSERS})(?=\s)"
    rf"|(?:[。｡！？][。｡！？!?]*+|(?<=[{CJK}])[.．!?]++(?![A-Za-z\d])|(?<![!?])[!?]++(?=[{CJK}]))"
    rf"{CLOSERS}(?![とっ](?<=[」』].))"  # と makes a Japanese quotation part of the sentence
    r"|(?P<newline>\r\n?|[\n\u2029])"
)
_CLAUSE_END = re.compile(
    rf"[,;:]{CLOSERS}(?=\s|[{CJK}])|(?<=[{CJK}])[,;:]"
    rf"|(?:(?<!\d)[，：]|[，：](?!\d)|[、；]|—++){CLOSERS}"
    r"|\s[-–]+(?=\s)|\s(?=\()"
)
_NEW_BLOCK = re.compile(rf"{BLOCK_START}|[ \t]*+[\r\n]")
_LIST_NUMBER = re.compile(r"(?:^|[.!?。] )[ \t>]*+(?:\#{1,6} )?(?:\*\*)?\d{1,3}\.\Z", re.M)
_LOWER_CASE_NEXT = re.compile(r"\s{1,8}[a-z]")
# "March 3, 2021", and the Korean "2024. 6. 9."
_INSIDE_DATE = re.compile(
    r"(?<=\d,)\s\d{4}\b|(?<=\d{4}\.) \d\d?\.|(?<=\d\. \d\.|\. \d\d\.) \d\d?\b"
)
_URL = re.compile(rf"\S{{0,8}}?{URL}")
_LONGEST_ADDRESS = 2000
_LONGEST_MARKUP = 200  # characters before a cut
_MARKUP = (
    ("[", LINK),
    ("[", LINK_TARGET),
    ("[", html_tags.CITATION),
    ("【", html_tags.CITATION),
    ("<", html_tags.TAG),
)

# Places to cut a clause, from the best down. The first leaves out the spaces inside an expression
# ("$5 million", "9:45 pm", "Dr. Reyes"); then come the likely word ends of unspaced scripts.
_WORD_ENDS = (
    re.compile(r"(?<![\d.$£€])(?=\s\D)"),
    re.compile(
        rf"(?<=[的了着是在和与但而吗呢吧嘅咗])(?=[{HAN}])|(?<=[をはがにでのとも])(?=[{HAN}ァ-ヺ])"
    ),
    re.compile(r"(?=\s)"),
    re.compile(rf"(?<=[{CJK}])(?=[{HAN}가-힣\dA-Za-z])|(?<=[{KANA}])(?=[あかさたなはまら])"),
)


def sentence_end(text: str, start: int, stop: int) -> int | None:
    """Where the sentence at `start` ends, if that is by `stop`."""
    for match in _SENTENCE_END.finditer(text, start, stop + 1):
        if match["newline"]:
            if _NEW_BLOCK.match(text, match.end()) or ONE_LINE_BLOCK.match(text, start):
                return match.start()
        elif match.end() <= stop and _ends_sentence(text, match) and is_open(text, match.end()):
            return match.end()
    return None


def clause_ends(text: str, start: int, stop: int) -> Iterator[int]:
    ends = (match.end() for match in _CLAUSE_END.finditer(text, start, stop + 1))
    return (end for end in ends if end <= stop and is_open(text, end))


def forced_end(text: str, start: int, stop: int) -> int:
    """The best place to cut a sentence that runs past `stop`. Only an address may overrun it."""
    earliest = start + max((stop - start) // 4, 1)  # a scrap sounds worse than a poorer cut
    if end := max(clause_ends(text, earliest, stop), default=0):
        return end
    for pattern, since in (*((each, earliest) for each in _WORD_ENDS), (_WORD_ENDS[2], start + 1)):
        ends = [match.start() for match in pattern.finditer(text, since, stop + 2)]
        if end := next((e for e in reversed(ends) if e <= stop and not _markup_at(text, e)), 0):
            return end
    address = _markup_at(text, stop) or _URL.match(text, start, start + _LONGEST_ADDRESS)
    return max(address.end(), stop) if address else stop


def is_open(text: str, end: int) -> bool:
    """Whether a cut here is outside every date, markdown link, tag and formula."""
    return not (_INSIDE_DATE.match(text, end) or _markup_at(text, end))


def is_full_stop(text: str, dot: int) -> bool:
    """False for the dot of an abbreviation, or of a list item's number."""
    is_list_number = _LIST_NUMBER.search(text, max(dot - 16, 0), dot + 1)
    return not is_list_number and dot_ends_sentence(text, dot)


def _ends_sentence(text: str, match: re.Match[str]) -> bool:
    marks = match["marks"]
    if not marks:
        return True
    trails_off = marks.endswith(("..", "…"))
    if (trails_off or match["closers"]) and _LOWER_CASE_NEXT.match(text, match.end()):
        return False  # as in: "Why?" she asked.
    return marks != "." or is_full_stop(text, match.start())


def _markup_at(text: str, index: int) -> re.Match[str] | None:
    start = max(index - _LONGEST_MARKUP, 0)
    found: list[re.Match[str] | None] = [
        pattern.match(text, opening, opening + _LONGEST_ADDRESS)
        for bracket, pattern in _MARKUP
        if (opening := text.rfind(bracket, start, index)) >= 0
    ]
    if text.find("$", start, index) >= 0 or text.find("\\", start, index) >= 0:
        found += latex.formulas(text, start, index + _LONGEST_MARKUP)
    return next((each for each in found if each and each.start() < index < each.end()), None)
