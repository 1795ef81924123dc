"""不 and 一 take their tone from the syllable after them."""

from stretto.models.text.zh.numerals import DIGITS, NUMERALS, PLACES
from stretto.models.text.zh.words import NEUTRAL, Word

# 一 keeps its own tone where it names a position or a figure, rather than counts something.
_BEFORE_PLAIN_YI = ("分之", "杠", "负")
_AFTER_PLAIN_YI = ("月", "号", "楼", "年级", "加", "减", "乘", "除以", "等于", "杠", "分之")
_PLAIN_YI_WORDS = tuple(stem + "一" for stem in "统唯单专万逐之周期拜初高大")


def apply(words: list[Word]) -> None:
    """In place, for one clause."""
    text = "".join(word.text for word in words)
    places = [(word, offset) for word in words for offset in range(len(word.text))]
    # Dictionary phrases come with some of these changes already made.
    tones = [
        {"一": 1, "不": 4}.get(word.text[offset], word.syllables[offset].tone)
        for word, offset in places
    ]
    for index, (word, offset) in enumerate(places):
        syllable = word.syllables[offset]
        if syllable.char not in "不一" or syllable.sound not in ("bu", "yi"):
            continue
        before, after = text[max(0, index - 2) : index], text[index + 1 : index + 3]
        # 看一看 and 去不去, but not 一天一天.
        is_inside_verb = bool(after) and before[-1:] == after[0] and before[:-1] != syllable.char
        if not after or (syllable.char == "一" and _is_plain_yi(before, after, word, offset)):
            syllable.tone = tones[index]
        elif is_inside_verb or (syllable.char == "不" and (offset, len(word.text)) == (1, 3)):
            syllable.tone = NEUTRAL
        else:
            syllable.tone = 2 if tones[index + 1] == 4 or after[0] == "个" else 4


def _is_plain_yi(before: str, after: str, word: Word, offset: int) -> bool:
    last, following = before[-1:], after[0]
    if last == "第" or word.text[: offset + 1].endswith(_PLAIN_YI_WORDS):
        return following not in PLACES
    if following in PLACES:
        return last == "十"
    if following == "点":  # 一点一点 is "bit by bit"
        is_decimal = after[1:] in DIGITS - {"一"}
    else:
        is_decimal = last == "点" and before[0] in NUMERALS
    return (
        last in NUMERALS
        or following in DIGITS
        or following == "十"
        or is_decimal
        or last + following == "月日"
        or (following in "到至比" and after[1:] in NUMERALS)
        or before.endswith(_BEFORE_PLAIN_YI)
        or after.startswith(_AFTER_PLAIN_YI)
    )
