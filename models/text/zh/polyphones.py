"""Chooses, from its neighbours, the reading of a common polyphone that is a word by itself.

This stands in for g2pW. A dictionary alone would always give such a character the same reading.
"""

from collections.abc import Callable

from stretto.models.text.tables import word_list
from stretto.models.text.zh.words import Word, tag

_EDGE = Word("", "", [])
_NUMERALS = tuple("零一二两三四五六七八九十百千万半几")
_DEGREE = tuple("很太真好最更较不多么常别样")
_BEFORE_MUST = (*"我你您他她它咱们", *"还就总可都也必非")


def choose(words: list[Word]) -> None:
    padded = [_EDGE, *words, _EDGE]
    for before, word, after in zip(padded, words, padded[2:], strict=False):
        if word.text in _CHOOSERS:
            word.syllables[0].read_as(_CHOOSERS[word.text](before, after))
        elif word.text == "得了" and before.tag[:1] in ("r", "n") and after is not _EDGE:
            word.syllables[0].read_as("de2")
            word.syllables[1].read_as("le5")
        elif word.text == "一行" and before.tag[:1] != "n" and after.text != "人":
            word.syllables[1].read_as("hang2")
        elif word.text[1:2] == "得" and _has_complement(word.text):
            word.syllables[1].read_as("de5")
        elif word.text.endswith("地") and _is_adverb(word):
            word.syllables[-1].read_as("de5")


def _has_complement(text: str) -> bool:
    """跑得快 and 看得见, but not 获得者."""
    is_predicate = tag(text[0]) in ("v", "a")
    return len(text) == 3 and is_predicate and text[:2] not in word_list("zh/full_tone.txt")


def _is_adverb(word: Word) -> bool:
    is_doubled = len(word.text) == 3 and word.text[0] == word.text[1]
    return is_doubled or (len(word.text) > 2 and word.tag in ("z", "d", "ad"))


def _de(before: Word, after: Word) -> str:
    """得: to get, must, or the particle after a verb."""
    if before is not _EDGE and not before.text.endswith(_BEFORE_MUST):
        is_subject = before.tag == "nr" and after.text.startswith(("了", *_NUMERALS))
        return "de2" if is_subject else "de5"
    return "de2" if after.text.startswith(("了", "过", "第", *_NUMERALS)) else "dei3"


def _di(before: Word, after: Word) -> str:
    """地: the ground, or the particle between an adverb and its verb."""
    is_noun = after is _EDGE or before is _EDGE or before.tag in ("m", "q", "r", "p", "uj")
    return "di4" if is_noun or (len(before.text) == 1 and before.tag == "v") else "de5"


def _wei(before: Word, after: Word) -> str:
    """为: to be, or for."""
    is_value = after.text.startswith((*_NUMERALS, "负", "幺")) and before.tag != "r"
    is_named = before.text.endswith(tuple("约称视选评改变定分译转列设"))
    return "wei2" if before is not _EDGE and (is_value or is_named) else "wei4"


def _chang(before: Word, after: Word) -> str:
    """长: long, or to grow."""
    if after.text.startswith(("得", "了", "着", "出", "满", "在", "高", "胖")):
        return "zhang3"
    is_length = after.text.startswith((*_NUMERALS, "约", "达", "的")) or after is _EDGE
    return "chang2" if is_length or before.text.endswith((*_DEGREE, "米", "时")) else "zhang3"


def _zhi(before: Word, after: Word) -> str:
    """只: the measure word, or only."""
    return "zhi1" if before.text.endswith((*_NUMERALS, "这", "那", "哪", "每")) else "zhi3"


def _hai(before: Word, after: Word) -> str:
    """还: to give back, or still."""
    is_verb = after is _EDGE or after.text in ("了", "钱", "书", "我", "你", "他", "她")
    return "huan2" if is_verb and before is not _EDGE else "hai2"


def _xing(before: Word, after: Word) -> str:
    """行: a row, or all right."""
    return "hang2" if before.text.endswith((*_NUMERALS, *"这那哪每各首末")) else "xing2"


def _zhong(before: Word, after: Word) -> str:
    """重: again, or heavy."""
    is_again = len(after.text) == 1 and after.tag == "v" and not before.text.endswith(_DEGREE)
    return "chong2" if is_again and after.text not in "是有到达" else "zhong4"


def _diao(before: Word, after: Word) -> str:
    """调: to adjust, or to transfer."""
    return "tiao2" if after.text.startswith(tuple("一高低大小好成亮暗快慢参")) else "diao4"


def _jiao(before: Word, after: Word) -> str:
    """教: to teach, or a creed."""
    return "jiao4" if after is _EDGE and before.tag[:1] == "n" else "jiao1"


_CHOOSERS: dict[str, Callable[[Word, Word], str]] = {
    "得": _de,
    "地": _di,
    "为": _wei,
    "长": _chang,
    "只": _zhi,
    "还": _hai,
    "行": _xing,
    "重": _zhong,
    "调": _diao,
    "教": _jiao,
}
