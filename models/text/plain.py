"""One form for look-alike characters, a space for pictures, and nothing for invisible ones."""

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
SUPERSCRIPTS = "⁰¹²³⁴-⁹"

_LOOK_ALIKES = {
    **dict.fromkeys("‘’‚‛ʼʻ´′", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒", "-"),
    **dict.fromkeys("\n\r\v\f\x85\u2028", "\n"),
    **dict.fromkeys("⁄∕", "/"),
    **dict.fromkeys("✕⨯⋅", "×"),
    **dict.fromkeys("≦⩽", "≤"),
    **dict.fromkeys("≧⩾", "≥"),
    **dict.fromkeys("™℠ℹ", " "),
    **dict(zip("―º◯✘∙∣∶∗⋯∼∆⟶", "—°○✗·|:*…~Δ→", strict=True)),
    "\u2029": "\n\n",
    "№": "No.",
    **{kept: kept for kept in "…°©▪◦♭♮♯⌘⌥⌀○△□◎✓✗★♠♣♥♦"},
}
# Invisible, but filed by Unicode under marks and letters: variation selectors, keycaps, fillers.
_INVISIBLE = re.compile("[\ufe00-\ufe0f\u20e3\u034f\u115f\u1160\u3164\uffa0]")
# Pictures, but filed by Unicode under mathematics: shapes, and the parts of tall brackets.
_DRAWING = re.compile("[\u2320-\u23ff\u25a0-\u25ff\u2934\u2935\u2b00-\U0010ffff]")
_FIRST_IDEOGRAPH_EMOJI = "\U0001f200"
_ENTITY = re.compile(r"&#?\w{1,8};")
_TERMINAL_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)|\(B)"
    r"|\\(?:033|e|x1[bB]|u001[bB])\[[\d;]*+m"
)
# A soft hyphen, and the marks that PDF readers give for one, stand inside a word.
_SOFT_HYPHEN = re.compile(r"[\xad\ufffe\x02](?:[ \t]*+\n[ \t]*+)?")
_EXPONENT = re.compile(rf"(?<=[\w)])(?<![{SUPERSCRIPTS}])(?=⁻?[{SUPERSCRIPTS}])")
_SIGN_OF_NUMBER = re.compile("−(?! )|⁻")
_MIXED_NUMBER = re.compile(r"(?<=\w)(?=[¼-¾⅐-⅞])")
_NUMBERED_ITEM = re.compile(r"(?<=[①-⑳])(?= ?[\d①-⑳])")

# A shape is a word, except as a bullet. Stars and suits are words only after their number.
_AFTER_SHAPE = (
    r"[○△□◎×」』)か印표를는가을은]|[をやはがのとでにも](?![ぁ-ゖ])|を|が[つあ]|で[すか]|に[しすな]"
    r"| 표|表示|代表|[A-Z]{3}\b"
)
_ORNAMENT = re.compile(
    rf"(?:^|(?<=。))[ \t]*+[○△□◎✓✗](?!{_AFTER_SHAPE})|(?<!\d)(?<!\d )★"
    r"|(?<![\dJQKA])[♠♣♥♦]|(?<=[A-Za-z]{2})[♠♣♥♦]",
    re.M,
)


def plain_characters(text: str) -> str:
    if text.isascii() and text.isprintable() and "&" not in text and "\\" not in text:
        return text
    text = unescaped(without_terminal_escapes(text).replace("\r\n", "\n"))
    text = _SIGN_OF_NUMBER.sub("-", _EXPONENT.sub("^", text))  # or 10⁶ would become 106
    text = _MIXED_NUMBER.sub(" ", text)  # or 1½ would become 11/2
    text = _NUMBERED_ITEM.sub("、", _SOFT_HYPHEN.sub("", text))
    # One character at a time: normalising a whole string is quadratic in a run of accents.
    text = text.translate({ord(char): _plain_character(char) for char in set(text)})
    return _ORNAMENT.sub(" ", text)


def unescaped(text: str) -> str:
    """HTML's entities as characters. Unlike `html.unescape`, this leaves `?a=1&copy=2` alone."""
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text)


def without_terminal_escapes(text: str) -> str:
    return _TERMINAL_ESCAPE.sub("", text)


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
    if category[0] == "S" and not char.isascii() and (category[1] in "ok" or _DRAWING.match(char)):
        if plain == char or char >= _FIRST_IDEOGRAPH_EMOJI:
            return " "
        return "".join(map(_plain_character, plain))
    return "".join(_LOOK_ALIKES.get(part, part) for part in plain)
