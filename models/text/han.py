"""Tells whether Han characters are Chinese, Japanese or Korean, with no statistical detector."""

import re
from functools import lru_cache

from stretto.models.text.plain import HAN, HANGUL, KANA

_HAN = re.compile(f"[{HAN}]")
_KANA = re.compile(f"[{KANA}]")
_KANA_BESIDE = re.compile(f"[{KANA}][{HAN}]|[{HAN}][{KANA}]")
_HANGUL_BESIDE = re.compile(rf"[{HANGUL}]\(?[{HAN}]|[{HAN}][{HANGUL}]")
# Everyday Chinese, in characters that Japanese has too but does not put together.
_CHINESE_WORDS = re.compile(
    "(?<![排利の])[我他][們在去是的想要和也都喜今昨明最家]|[很們嗎]|這(?![うっいわえ])"
    "|[去吃到喝買来好]了|[今昨明]天|喜歡|一[下杯家]的|真的|我的|好喝|好吃"
)
_HAN_AND_KANA = re.compile(f"[{HAN}{KANA}]++")
_ONLY_NO = re.compile(f"(?:[{HAN}]++の)++[{HAN}]*+|の[{HAN}]++")
_OTHER_KANA = re.compile(f"(?!の)[{KANA}]")
_CHINESE_CLAUSE = re.compile(f"(?![現存所目終完共保])[{HAN}][的了是在有][{HAN}]{{2}}")
_NEWER_KANJI = frozenset(
    "剝頰塡噓摑繫搔蟬鷗醬麴瘦禱蠟顚吞啞焰軀〇"
)  # in everyday use, but not in cp932


def language(text: str, mode: str) -> str:
    """The language of the text's Han characters, except for those that `borrower` finds."""
    if not mode.startswith("auto"):
        return mode.removeprefix("all_")
    return "ja" if _is_japanese(text) else "yue" if mode == "auto_yue" else "zh"


def with_no_as_chinese(text: str) -> str:
    """A Chinese name such as 奈雪の茶 borrows の for 的, and is read so."""
    return _HAN_AND_KANA.sub(_no_as_chinese, text) if "の" in text else text


def _no_as_chinese(match: re.Match[str]) -> str:
    written = match[0]
    is_chinese = _ONLY_NO.fullmatch(written) and all(
        _fits(char, "gb2312") or _fits(char, "big5") or _is_only_chinese(char)
        for char in set(written)
    )
    return written.replace("の", "的") if is_chinese else written


def _is_japanese(text: str) -> bool:
    characters = "".join(set(_HAN.findall(text)))
    if any(map(_is_only_chinese, characters)):
        return False
    # Japanese spelling, as in 東京大学, is neither all simplified nor all traditional.
    is_chinese = _fits(characters, "gb2312") or _fits(characters, "big5")
    if is_chinese and _has_chinese_grammar(text):
        return False
    return bool(_KANA.search(text)) or (not is_chinese and _fits(characters, "shift_jis"))


def _has_chinese_grammar(text: str) -> bool:
    """Where の is the only kana, less is needed: Japanese has others in any whole sentence."""
    if not _OTHER_KANA.search(text):
        return bool(_CHINESE_WORDS.search(text) or _CHINESE_CLAUSE.search(text))
    return bool(_CHINESE_WORDS.search(text)) and len(_HAN.findall(text)) > len(_KANA.findall(text))


def borrower(text: str, start: int, end: int) -> str | None:
    """Japanese or Korean, if the word touches that script and that language has its characters."""
    characters = text[start:end]
    around = text[max(start - 2, 0) : end + 1]
    is_chinese = any(map(_is_only_chinese, characters)) or _CHINESE_WORDS.search(characters)
    if _KANA_BESIDE.search(around) and not is_chinese:
        return "ja"
    return "ko" if _HANGUL_BESIDE.search(around) and _fits(characters, "euc_kr") else None


@lru_cache(maxsize=1 << 14)
def _is_only_chinese(char: str) -> bool:
    is_japanese = char in _NEWER_KANJI or _fits(char, "cp932")
    return not is_japanese and (_fits(char, "gb2312") or _fits(char, "big5hkscs"))


def _fits(text: str, character_set: str) -> bool:
    try:
        text.encode(character_set)
    except UnicodeEncodeError:
        return False
    return True
