"""Changes dictionary tones to spoken ones: 不 and 一, neutral tones, third tones and erhua."""

from collections.abc import Callable
from itertools import pairwise

from stretto.models.text.tables import word_list
from stretto.models.text.zh import bu_and_yi
from stretto.models.text.zh.numerals import NUMERALS
from stretto.models.text.zh.words import NEUTRAL, Syllable, Word, frequency

_COUNTS = NUMERALS | {"几", "每"}
_BEFORE_GE = NUMERALS | frozenset("这那哪几半每各整某有是")
_PARTICLES = frozenset("吧呢啊呀吗嘛呐啦哇哦哟喽啰咯呗嘞噻")
_WEAK_ENDINGS = frozenset(["", *"们儿的地得了着上下里样"])
_ASPECT_TAGS = ("ul", "uz", "ug")
# pypinyin weakens these in words such as 原子, where they are no suffix.
_FULL_TONES = {"子": 3, "得": 2}
_FOOT_SYLLABLES = 3

# Neighbouring words that are said together.
Foot = list[list[Syllable]]


def apply(words: list[Word], *, erhua: bool) -> None:
    """In place, for one clause. Each step sees the tones that the one before has left."""
    bu_and_yi.apply(words)
    words = _attach_er(words)
    for before, word in zip([None, *words], words, strict=False):
        _neutral(word, before)
    for foot in _join(_join(_feet(words), _all_third), _meet_in_thirds):
        _third_tones(foot)
    if erhua:
        for word in filter(_has_erhua, words):
            word.syllables[-1].tone = word.syllables[-2].tone


def _attach_er(words: list[Word]) -> list[Word]:
    joined: list[Word] = []
    for word in words:
        if word.text == "儿" and joined and not joined[-1].text.endswith("儿"):
            stem = joined.pop()
            word = Word(stem.text + word.text, stem.tag, stem.syllables + word.syllables)
        joined.append(word)
    return joined


def _neutral(word: Word, before: Word | None) -> None:
    text, syllables = word.text, word.syllables
    full = word_list("zh/full_tone.txt")
    if text[:2] in full and syllables[1].tone == NEUTRAL:
        syllables[1].tone = _FULL_TONES.get(text[1], NEUTRAL)
    if text[-2:] in full:
        return
    listed = word_list("zh/neutral_tone.txt")
    for index in range(1, len(text)):
        pair = text[index - 1 : index + 1]
        is_last = index == len(text) - 1
        is_doubled = pair[0] == pair[1] and pair[0] not in NUMERALS and word.tag[0] in "nva"
        is_measure = pair[1] == "个" and pair[0] in _BEFORE_GE
        # 高高兴兴 has two weak syllables, and 好好学习 has none.
        is_weak_double = is_doubled and (is_last or text[-1] == text[-2])
        # A word keeps its weak syllable before an ending (朋友们), not in a compound (东西方).
        is_listed = pair in listed and text[index + 1 : index + 2] in _WEAK_ENDINGS
        if is_measure or is_weak_double or is_listed:
            syllables[index].tone = NEUTRAL
    if _has_weak_ending(word) or (before and _is_clitic(word, before)):
        syllables[-1].tone = NEUTRAL


def _has_weak_ending(word: Word) -> bool:
    stem, last, kind = word.text[:-1], word.text[-1], word.tag[0]
    return bool(stem) and (
        last == "们"
        or (last in _PARTICLES and kind != "n")
        or (last in "的得" and word.syllables[-1].sound == "de")
        or (last == "子" and kind in "nrmq")
        or (last in "上下里" and kind in "slf")
        or (last in "来去" and stem[-1] in "上下进出回过起开")
    )


def _is_clitic(word: Word, before: Word) -> bool:
    is_repeated_verb = len(word.text) == 1 and word.text == before.text and word.tag == "v"
    return (
        word.text in _PARTICLES
        or word.text in ("个", "们")
        or (word.tag in _ASPECT_TAGS and len(word.text) == 1)
        or is_repeated_verb
    )


def _feet(words: list[Word]) -> list[Foot]:
    """One for each word, but a numeral and its measure word count as one: 买|五把."""
    feet: list[Foot] = []
    for before, word in zip([None, *words], words, strict=False):
        if before and before.text in _COUNTS and len(word.text) == 1 and word.text not in _COUNTS:
            feet[-1] = [before.syllables + word.syllables]
        else:
            feet.append([word.syllables])
    return feet


def _join(feet: list[Foot], belong_together: Callable[[Foot, Foot], bool]) -> list[Foot]:
    """Join neighbours in pairs, from the left, up to the length that is said in one go."""
    joined: list[Foot] = []
    is_open = False
    for foot in feet:
        fits = is_open and sum(map(len, joined[-1] + foot)) <= _FOOT_SYLLABLES
        if fits and belong_together(joined[-1], foot):
            joined[-1] = joined[-1] + foot
            is_open = False
        else:
            joined.append(foot)
            is_open = True
    return joined


def _all_third(left: Foot, right: Foot) -> bool:
    return all(syllable.tone == 3 for word in left + right for syllable in word)


def _meet_in_thirds(left: Foot, right: Foot) -> bool:
    return left[-1][-1].tone == right[0][0].tone == 3


def _third_tones(foot: Foot) -> None:
    """A third tone rises before another, inner pairs first: 展览|馆 is 223 and 小|老鼠 323."""
    syllables = [syllable for word in foot for syllable in word]
    pairs = list(pairwise(syllables))
    if len(syllables) == 4:
        pairs = [pairs[0], pairs[2], pairs[1]]
    elif len(syllables) == 3 and _ends_in_pair(foot):
        pairs.reverse()
    for first, second in pairs:
        if first.tone == second.tone == 3:
            first.tone = 2


def _ends_in_pair(foot: Foot) -> bool:
    if len(foot) > 1:
        return len(foot[-1]) == 2
    text = "".join(syllable.char for syllable in foot[0])
    return frequency(text[1:]) > frequency(text[:2])


def _has_erhua(word: Word) -> bool:
    """The table has no r-coloured finals, so 儿 stays a syllable and carries on the tone."""
    stem = word.text[:-1]
    if not stem or word.text[-1] != "儿" or word.text[-2:] in word_list("zh/full_tone.txt"):
        return False
    # jieba takes many words in 儿 for names. A name's stem is seldom a word itself.
    return word.tag not in ("a", "j", "nr") or (len(stem) > 1 and frequency(stem) > 0)
