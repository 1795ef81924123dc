"""Reduces written Chinese to what is said: Han characters and the punctuation phones."""

import re
import unicodedata

from stretto.models.text.cjk.characters import repeats_written_out, unreadable
from stretto.models.text.plain import IDEOGRAPHS, plain_characters
from stretto.models.text.tables import word_map
from stretto.models.text.zh.quantities import spell_out

MARK_OR_CLAUSE = re.compile(r"[-!,.?…]|[^-!,.?…]+")

# Words in Latin letters go to English. These names are for the letters that are left behind.
_LETTERS = word_map(
    "a 诶, b 比, c 西, d 迪, e 伊, f 艾弗, g 吉, h 艾尺, i 艾, j 杰, k 开, l 艾勒, m 艾姆, n 恩, "
    "o 欧, p 批, q 丘, r 阿尔, s 艾斯, t 提, u 优, v 维, w 达布留, x 艾克斯, y 歪, z 贼, "
    "α 阿尔法, β 贝塔, γ 伽马, δ 德尔塔, ε 艾普西隆, θ 西塔, λ 兰姆达, μ 缪, π 派, ρ 柔, "
    "σ 西格玛, τ 陶, φ 斐, ω 欧米伽"
)
_PAUSES = {**dict.fromkeys(":;、·・—–|/\n", ","), "。": "."}
_WORDS = str.maketrans(_PAUSES | {"〇": "零"})

# Kept apart from the ASCII comma until the numbers are read: 100，200 is two of them.
_WIDE_COMMA = str.maketrans("，", "、")
_ELLIPSIS = re.compile(r"\.{3,}|⋯")
_DASH = re.compile("--+|——+")
_OTHER_LETTERS = re.compile(rf"[^\W_{IDEOGRAPHS}]+")
_HAN = re.compile(f"[{IDEOGRAPHS}]")
_SILENT = re.compile(f"[^{IDEOGRAPHS}!,.?…~]")


def spoken(text: str, *, code_one: str) -> str:
    """Han characters, `!,.?…` and `~`, which each language treats in its own way."""
    text = plain_characters(text.translate(_WIDE_COMMA)).strip()
    text = _DASH.sub("—", _ELLIPSIS.sub("…", repeats_written_out(text)))
    text = spell_out(text, code_one).translate(_WORDS)
    return _SILENT.sub("", _OTHER_LETTERS.sub(_letter_names, text))


def _letter_names(match: re.Match[str]) -> str:
    """A letter of another script is an error, unless it is part of a face such as (•ㅂ•)."""
    letters = [unicodedata.normalize("NFD", char)[0].lower() for char in match[0]]
    for char, letter in zip(match[0], letters, strict=True):
        if letter not in _LETTERS:
            around = match.string[max(0, match.start() - 1) : match.end() + 1]
            if len(letters) == 1 and not _HAN.search(around):
                return ""
            raise unreadable(char, "Chinese")
    return "".join(_LETTERS[letter] for letter in letters)
