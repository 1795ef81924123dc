"""Strips what no language reads aloud: markdown, tags, footnote marks and pictures."""

import re
import unicodedata

from stretto.models.text import html_tags, latex
from stretto.models.text.cjk import notation
from stretto.models.text.en.words import is_known
from stretto.models.text.plain import (
    CJK,
    HAN,
    HANGUL,
    KANA,
    SUPERSCRIPTS,
    plain_characters,
    unescaped,
    without_terminal_escapes,
)

__all__ = ["CJK", "HAN", "HANGUL", "KANA", "clean", "has_speech", "is_speech", "plain_characters"]

URL = r"(?:https?://|www\.)(?:[.,;:!?]*+[-A-Za-z0-9_/%#=&~+@])++"

# Matched at the start of a line. Segmenting uses them too, to tell a new block from a wrapped line.
BLOCK_START = (
    r"[ \t>]*+(?:[-*+•‣◦▪][ \t]|(?:\*\*)?\d{1,3}[.)][ \t]|\#{1,6}[ \t]|\||```|~~~"
    r"|\*\*[^*\n]{1,60}(?::\*\*|\*\*:)|[●■▶►➤✓✔✅❌])"
)
ONE_LINE_BLOCK = re.compile(
    r"\#{1,6}[ \t]|\||(?:\*\*[^*\n]{1,100}+\*\*:?"
    r"|(?:Chapter|CHAPTER|Part|PART|Book|BOOK) [A-Z\d][\w-]{0,20}+(?: ?[-:.—–].{0,60}+)?)"
    r"[ \t\r]*+$",
    re.M,
)

# A face such as (•ㅂ•)و or ¯\_(ツ)_/¯ is a picture, though it borrows letters.
_FACE = re.compile(
    r"[ヽ٩ლ\\]?(?:¯\\?_)?[(（]([^()（）\n]{1,14})[)）](?:_/¯|[ノﾉو۶ლ](?![ァ-ヺー]))?"
)
_BARE_FACE = re.compile(
    rf"(?<!\w)([^\W\0-\u03ff{HAN}])_\1(?!\w)"  # ಠ_ಠ
    r"|\^[-_.oOω]?\^++|>[_.]?<(?![\w/])|([@*=+])_\2"
    r"|(?<!\S)(?:>?[:;=]-?[()/\\*]|[:;]-?[DP])(?!\S)"
    r"|(?<!\S)</?3++(?= *+(?:[!\n]|\Z)| [A-Z])|(?<=\bI )<3\b"  # a heart, and not "under 3"
)
_EYE = re.compile("[•・･´`｀^＾°≧≦◕￣¯ಠ╹＞＜]")
_WORDS = re.compile(rf"[^\W_]{{2}}|[0-9{HAN}]")
_COMMA_BETWEEN_NUMBERS = re.compile("(?<=[0-9])，(?=[0-9])")  # never a thousands separator
_SHORT_CJK_LINE = re.compile(rf".{{0,19}}[{CJK}]")  # too short to have been wrapped

_BLOCK_START = re.compile(BLOCK_START)
_QUOTE_MARKS = re.compile(r"(?:>++(?!=| ?\d++(?![.)] )) *+)*+")
LINK_TARGET = re.compile(r"\[[^\[\]^]++\]: <?https?://\S++(?: \"[^\"]*+\")?")  # of [text][name]
_SILENT_LINE = re.compile(
    r"(?:```|~~~)[`~]*+[\w+#-]*+|[-=*_|: #~§]*+|[-+|○△□◎×/<> ]{3,}+|" + LINK_TARGET.pattern
)
_HARD_BREAK = re.compile(r"(?<=[^\s\\:]) ?\\$(?=\n)", re.M)
_REFERENCE_LINK = re.compile(r"(?<![\w\])])\[([^\W\d][^\[\]]++)\]\[[\w -]*+\]")
_LINE_MARK = re.compile(r"\A(?:#{1,6} |[-*+•‣◦▪→⇒] ++(?:\[[ xX]\] )?)|(?<= )##++\Z")
_LIST_NUMBER = re.compile(r"\A(?:\*\*)?0?(\d{1,3})[.)] (?=\S)")
LINK = re.compile(r"!?\[([^\[\]]*+)\]\((?:[^\s()\[\]]|\([^\s()]*+\))*+(?: \"[^\"]*+\")?\)")
_FOOTNOTE = re.compile(
    r"\[\^\d{1,3}\]:?|(?<=[^\W\d][.,。])(?:\[\d{1,3}\])++"
    rf"|(?:(?<=[A-Za-z]{{4}})|(?<=[{CJK}])) ?(?:\[[1-9]\d?\])++(?=[.,。])"
)
# A raised number is a power after a number, a bracket, a short name or a unit.
_RAISED_FOOTNOTE = re.compile(
    r"(?:(?<=[.,;:!?\"”’。，」』])|(?<=\b(?:19|20)\d\d)|(?<=[A-Za-z]{3})(?<!sin|cos|tan|sec|log)"
    rf"(?<!meter|metre|[ (]inch)(?<!meters|metres)(?<!feet|mile)|(?<=[{CJK}])(?<![米里尺寸]))"
    rf"⁽?[{SUPERSCRIPTS}]++(?:[,˒⁻–-][{SUPERSCRIPTS}]++)*+⁾?"
)
_BROKEN_WORD = re.compile(r"(?<![^\W\d])([^\W\d]++)- *+\n *+(?=([^\W\d]++))")
_EMPHASIS = re.compile(r"(?<![A-Za-z\d*\\])(\*{1,3}+)(?![\s号號键鍵])([^*]++)(?<![\s\\])\1(?!\d)")
# Of the asterisks with no partner, these are said. The others are footnote marks, or emphasis that
# goes on in another segment.
_MARKS = re.compile(
    r"(?P<power>(?<=\w)\*\*(?=\d\b)|(?<=[\w)]) \*\* (?=\d|[a-z]\b(?! [a-z])))"
    r"|(?P<said>(?<=\d)\*++(?=\d)|(?<![\w*])\*(?=\d|\.\w)"
    rf"|(?<=[{CJK}])\*(?=\d)|(?<=[\d)])\*(?=[A-Za-z(])|(?<=\b[A-Za-z])\*(?=[A-Za-z]\b|[\d(])"
    r"|(?<=[A-Za-z]{2})\*(?=\d)|(?:(?<=\b[A1-7])|(?<=[^*] )|(?<=[(\"'「#\\]))\*(?! \*)"
    r"(?=[\s.,;:!?)\"'」#]|\Z)"
    r"|\*(?=[号號键鍵をキボ]|[를을] | ?버튼))"
    r"|\*++|`|~~|\\(?=[^\w\s])|(?P<rule>={4,}+|#{3,}+|/{3,}+|[<>]{3,}+|\+{4,}+)"
)
_UNDERSCORES = re.compile(r"(?<![\w/])_++|(?<!_)_++(?!\w)")
# One line that opens with a letter, and has no character that could be markup or need replacing.
_IN_PROSE = r"(?:[A-Za-z0-9 .,!?'\"()%/-]|(?<! )[;:])*+"
_PROSE = re.compile(rf"[A-Za-z]{_IN_PROSE}\$?{_IN_PROSE}")


def clean(text: str) -> str:
    """Plain text, with one line for each paragraph, heading, list item or table row."""
    if _PROSE.fullmatch(text):
        return " ".join(text.split())
    text = html_tags.with_superscripts(html_tags.CITATION.sub("", text))
    if not text.isascii():
        text = _RAISED_FOOTNOTE.sub("", notation.rewrite(text))
        text = _COMMA_BETWEEN_NUMBERS.sub("、", text)
    text = plain_characters(_FACE.sub(_without_face, text))
    text = _BARE_FACE.sub(" ", latex.without_latex(html_tags.without_tags(text)))
    blocks: list[list[str]] = [[]]
    for line in _BROKEN_WORD.sub(_mended, _HARD_BREAK.sub("", text)).split("\n"):
        line = line.strip()
        line = _QUOTE_MARKS.sub("", line, count=1)
        if _SILENT_LINE.fullmatch(line):
            blocks.append([])
            continue
        if _BLOCK_START.match(line):
            blocks.append([])
        blocks[-1].append(_LIST_NUMBER.sub(r"\1, ", _LINE_MARK.sub("", line)))
        if ONE_LINE_BLOCK.match(line) or _SHORT_CJK_LINE.fullmatch(line):
            blocks.append([])
    plain = (_plain_block(html_tags.unbracketed(" ".join(lines))) for lines in blocks)
    return "\n".join(filter(None, plain))


def without_markup(text: str) -> str:
    """One line for a reader's eyes: no markdown or tags, and every other character as it was."""
    text = html_tags.without_tags(html_tags.CITATION.sub("", without_terminal_escapes(text)))
    lines = (_QUOTE_MARKS.sub("", line.strip(), count=1) for line in text.splitlines())
    text = " ".join(
        line.replace("|", " ") if line.startswith("|") else _LINE_MARK.sub("", line)
        for line in lines
        if not _SILENT_LINE.fullmatch(line)
    )
    return " ".join(unescaped(_UNDERSCORES.sub("", _plain_block(text))).split())


def without_faces(text: str) -> str:
    return _BARE_FACE.sub(" ", _FACE.sub(_without_face, text))


def has_speech(text: str) -> bool:
    """Whether any letter or digit is left after cleaning."""
    return is_speech(clean(text))


def is_speech(cleaned: str) -> bool:
    """Modifier letters, such as ʰ and ー, and the counter ヶ say nothing on their own."""
    for char in cleaned:
        if char.isalnum() and char not in "ヵヶゕゖ" and unicodedata.category(char) != "Lm":
            return True
    return False


def _without_face(match: re.Match[str]) -> str:
    has_eyes = len(_EYE.findall(match[0])) >= 2
    return " " if has_eyes and not _WORDS.search(match[1]) else match[0]


def _mended(match: re.Match[str]) -> str:
    """A hyphen at the end of a line stays only between two words that do not make one."""
    head, tail = match[1].lower(), match[2].lower()
    if tail in ("and", "or") and not is_known(head + tail):  # "pre- and post-war"
        return match[0]
    is_compound = is_known(head) and is_known(tail) and not is_known(head + tail)
    return match[1] + "-" * (is_compound or (match[2][0].isupper() and not match[1].isupper()))


def _plain_block(block: str) -> str:
    block = _REFERENCE_LINK.sub(r"\1", LINK.sub(r"\1", block))
    block = _EMPHASIS.sub(r"\2", _FOOTNOTE.sub("", block))
    return " ".join(_MARKS.sub(_mark, block).split())


def _mark(match: re.Match[str]) -> str:
    return "^" if match["power"] else " " if match["rule"] else match["said"] or ""
