"""Converts between traditional and simplified characters, one for one."""

import re
from typing import Any

from stretto.models.text.once import once
from stretto.models.text.plain import IDEOGRAPHS
from stretto.models.text.zh.pinyin import has_reading

# OpenCC gets short pieces of Han text only, whatever else the input holds.
_PIECE = re.compile(f"[{IDEOGRAPHS}]{{1,200}}")
# OpenCC leaves these as they are, because simplified text can have them too.
_VARIANTS = str.maketrans("妳牠祂", "你它他")
_PARTICLE_ZHE = re.compile("(?<![显昭卓名原巨专编论译土遗合拙所])著(?![名作称述者])")


def simplified(text: str) -> str:
    converted = _convert(text, "t2s")
    if converted == text:
        return text.translate(_VARIANTS)
    # Some simplified forms are so rare that only the traditional one has a known reading.
    pairs = zip(text, converted, strict=True)
    text = "".join(new if has_reading(new) else old for old, new in pairs)
    return _PARTICLE_ZHE.sub("着", text).replace("甚么", "什么").translate(_VARIANTS)


def traditional(text: str) -> str:
    """As written in Taiwan, which is what g2pW was trained on."""
    return _convert(text, "s2tw")


def _convert(text: str, direction: str) -> str:
    converter = _converter(direction)

    def convert(match: re.Match[str]) -> str:
        converted: str = converter.convert(match[0])
        return converted if len(converted) == len(match[0]) else match[0]

    return _PIECE.sub(convert, text)


@once
def _converter(direction: str) -> Any:
    from opencc import OpenCC

    return OpenCC(direction)
