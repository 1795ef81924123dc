"""Strips what no language reads aloud: markdown, emoji and invisible characters."""

import html
import re
import unicodedata
from functools import lru_cache

# The insides of character classes.
IDEOGRAPHS = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
HAN = "々〇" + IDEOGRAPHS
KANA = "〆ぁ-ゖゝ-ゟァ-ヺー-ヿㇰ-ㇿｦ-ﾝ"
HANGUL = "\u1100-\u11ff\u3131-\u318e가-힣"
CJK = HAN + KANA + HANGUL

URL = r"(?:https?://|www\.)(?:[.,;:!?]*+[-A-Za-z0-9_/%#=&~+@])++"

# Matched at the start of a line. Segmenting uses them too, to tell a new block from a wrapped line.
BLOCK_START = (
    r"[ \t]*+(?:[-*+•‣◦▪][ \t]|(?:\*\*)?\d{1,3}[.)][ \t]|\#{1,6}[ \t]|\||```|~~~"
    r"|\*\*[^*\n]{1,60}(?::\*\*|\*\*:))"
)
ONE_LINE_BLOCK = re.compile(
    r"\#{1,6}[ \t]|\||(?:\*\*[^*\n]{1,100}+\*\*:?"
    r"|(?:Chapter|CHAPTER|Part|PART|Book|BOOK) [A-Z\d][\w-]{0,20}+(?: ?[-:.—–].{0,60}+)?)"
    r"[ \t\r]*+$",
    re.M,
)

_LOOK_ALIKES = {
    **dict.fromkeys("‘’‚‛ʼʻ´′", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒−", "-"),
    **dict.fromkeys("\n\r\v\f\x85\u2028", "\n"),
    "\u2029": "\n\n",
    "―": "—",
    "º": "°",
    "⁄": "/",
    **dict.fromkeys("™℠ℹ", " "),
    **{kept: kept for kept in "…°©▪◦"},
}
# Invisible, but filed by Unicode under marks and letters: variation selectors, keycaps, fillers.
_INVISIBLE = re.compile("[\ufe00-\ufe0f\u20e3\u034f\u115f\u1160\u3164\uffa0]")
_FIRST_IDEOGRAPH_EMOJI = "\U0001f200"
_SUPERSCRIPT = re.compile("⁻?[⁰¹²³⁴-⁹]+")
_ENTITY = re.compile(r"&#?\w{1,8};")

# A face such as (•ㅂ•)و or ¯\_(ツ)_/¯ is a picture, though it borrows letters.
_FACE = re.compile(
    r"[ヽ٩ლ\\]?(?:¯\\?_)?[(（]([^()（）\n]{1,14})[)）](?:_/¯|[ノﾉو۶ლ](?![ァ-ヺー]))?"
)
_BARE_FACE = re.compile(rf"(?<!\w)([^\W\0-\u03ff{HAN}])_\1(?!\w)")  # ಠ_ಠ
_EYE = re.compile("[•・･´`｀^＾°≧≦◕￣¯ಠ╹＞＜]")
_WORDS = re.compile(rf"[^\W_]{{2}}|[0-9{HAN}]")
_COMMA_BETWEEN_NUMBERS = re.compile("(?<=[0-9])，(?=[0-9])")  # never a thousands separator
_SHORT_CJK_LINE = re.compile(rf".{{0,19}}[{CJK}]")  # too short to have been wrapped

_BLOCK_START = re.compile(BLOCK_START)
_QUOTE_MARKS = re.compile(r"(?:>++(?!=| ?\d) *+)*+")
_SILENT_LINE = re.compile(r"(?:```|~~~)[`~]*+[\w+#-]*+|[-=*_|: ]*+")
_LINE_MARK = re.compile(r"\A(?:#{1,6} |[-*+•‣◦▪] ++(?:\[[ xX]\] )?)")
_LIST_NUMBER = re.compile(r"\A(?:\*\*)?(\d{1,3})[.)] (?=\S)")
LINK = re.compile(r"!?\[([^\[\]]*+)\]\((?:[^\s()\[\]]|\([^\s()]*+\))*+(?: \"[^\"]*+\")?\)")
_FOOTNOTE = re.compile(r"\[\^\d{1,3}\]:?|(?<=[A-Za-z][.,])(?:\[\d{1,3}\])++")
_TAG = re.compile(
    r"</?(?:a|b|i|u|p|br|hr|em|strong|code|pre|span|div|li|ul|ol|sub|sup|h[1-6])"
    r"(?: ++[\w-]++=\"[^\"<>]*+\")*+ ?/?>"
)
# An asterisk between numbers is a product.
_EMPHASIS = re.compile(r"(?P<product>(?<=\d) ?\* ?(?=\d))|[*`]|~~|\\(?=[^\w\s])")
_BREAKING_TAG = re.compile(r"</?(?:p|br|hr|pre|div|li|ul|ol|h\d)\b")
_UNDERSCORES = re.compile(r"(?<![\w/])_++|(?<!_)_++(?!\w)")
# One line that opens with a letter, and has no character that could be markup or need replacing.
_PROSE = re.compile(r"[A-Za-z][A-Za-z0-9 .,;:!?'\"()$%/-]*+")


def clean(text: str) -> str:
    """Plain text, with one line for each paragraph, heading, list item or table row."""
    if _PROSE.fullmatch(text):
        return " ".join(text.split())
    blocks: list[list[str]] = [[]]
    if not text.isascii():
        text = _COMMA_BETWEEN_NUMBERS.sub("、", without_faces(text))
    for line in plain_characters(text).split("\n"):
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
    return "\n".join(filter(None, (_plain_block(" ".join(lines)) for lines in blocks)))


def without_markup(text: str) -> str:
    """One line for a reader's eyes: no markdown or HTML, and every other character as it was."""
    lines = (_QUOTE_MARKS.sub("", line.strip(), count=1) for line in text.splitlines())
    text = " ".join(
        line.replace("|", " ") if line.startswith("|") else _LINE_MARK.sub("", line)
        for line in lines
        if not _SILENT_LINE.fullmatch(line)
    )
    text = _TAG.sub(lambda tag: " " if _BREAKING_TAG.match(tag[0]) else "", text)
    text = _UNDERSCORES.sub("", _plain_block(text))
    return " ".join(_ENTITY.sub(lambda match: html.unescape(match[0]), text).split())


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


def _plain_block(block: str) -> str:
    block = _TAG.sub(" ", _FOOTNOTE.sub("", LINK.sub(r"\1", block)))
    block = _EMPHASIS.sub(lambda match: match["product"] or "", block)
    return " ".join(block.split())


def plain_characters(text: str) -> str:
    """One form for look-alike characters, a space for emoji, and nothing for invisible ones."""
    if text.isascii() and text.isprintable() and "&" not in text:
        return text
    text = _ENTITY.sub(lambda match: html.unescape(match[0]), text.replace("\r\n", "\n"))
    text = _SUPERSCRIPT.sub(r"^\g<0>", text)  # or 10⁶ would become 106
    # One character at a time: normalising a whole string is quadratic in a run of accents.
    return text.translate({ord(char): _plain_character(char) for char in set(text)})


@lru_cache(maxsize=1 << 14)
def _plain_character(char: str) -> str:
    if char in _LOOK_ALIKES:
        return _LOOK_ALIKES[char]
    category = unicodedata.category(char)
    if category == "Cf" or _INVISIBLE.match(char):
        return ""
    if category[0] in "CZ":
        return " "
    if category == "Nd":
        return str(unicodedata.digit(char))
    plain = unicodedata.normalize("NFKC", char)
    if category in ("So", "Sk") and char != "^" and char != "`":
        is_picture = plain == char or char >= _FIRST_IDEOGRAPH_EMOJI
        return " " if is_picture else plain
    if "⁄" in plain:
        plain = " " + plain  # or 1½ would become 11/2
    return "".join(_LOOK_ALIKES.get(part, part) for part in plain)
