"""The sound changes between Korean syllables. Numbers name articles of the Standard Pronunciation.

Grammar goes first, and changes only the letters that it must. One pass then joins each syllable
to the next.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

from stretto.models.text.ko.morphemes import Morpheme, analyse
from stretto.models.text.tables import word_set

_ONSETS = "ㄱㄲㄴㄷㄸㄹㅁㅂㅃㅅㅆㅇㅈㅉㅊㅋㅌㅍㅎ"
_VOWELS = "ㅏㅐㅑㅒㅓㅔㅕㅖㅗㅘㅙㅚㅛㅜㅝㅞㅟㅠㅡㅢㅣ"
_CODAS = re.split(
    " ",
    " ㄱ ㄲ ㄱㅅ ㄴ ㄴㅈ ㄴㅎ ㄷ ㄹ ㄹㄱ ㄹㅁ ㄹㅂ ㄹㅅ ㄹㅌ ㄹㅍ ㄹㅎ "
    "ㅁ ㅂ ㅂㅅ ㅅ ㅆ ㅇ ㅈ ㅊ ㅋ ㅌ ㅍ ㅎ",
)

_TENSE = dict(zip("ㄱㄷㅂㅅㅈ", "ㄲㄸㅃㅆㅉ", strict=True))
_ASPIRATED = dict(zip("ㄱㄷㅂㅈ", "ㅋㅌㅍㅊ", strict=True))
_NASAL = dict(zip("ㄱㄷㅂ", "ㅇㄴㅁ", strict=True))
_PALATAL = {"ㄷ": "ㅈ", "ㅌ": "ㅊ"}
_UNRELEASED = {
    **dict.fromkeys(("ㄲ", "ㅋ", "ㄹㄱ"), "ㄱ"),
    **dict.fromkeys("ㅅㅆㅈㅊㅌㅎ", "ㄷ"),
    **dict.fromkeys(("ㅍ", "ㄹㅍ"), "ㅂ"),
    "ㄹㅁ": "ㅁ",
}

_PARTICLES = word_set("이 은 을 에 의 아 어 요 야 여 인 일 으로")  # MeCab takes some for nouns
_NOUNS = ("NNG", "NNP", "MM", "XPN")
_TENSE_ENDING = re.compile("(?:^|\\+)[\u11af을](?:게|걸|거|밖|세라|수록|지|진대)[^/]*/E")
_SIX_IN_NUMBER = re.compile("(?<=[십백천만억])육")
_LETTER_NAME = re.compile("디귿|지읒|치읓|티읕|히읗")


@dataclass(slots=True)
class Syllable:
    onset: str
    vowel: str
    coda: str

    @classmethod
    def of(cls, char: str) -> "Syllable":
        index = ord(char) - ord("가")
        return cls(_ONSETS[index // 588], _VOWELS[index // 28 % 21], _CODAS[index % 28])


def pronounce(text: str) -> dict[int, Syllable]:
    """Each Hangul syllable as it is said, by its place in the text."""
    syllables = {at: Syllable.of(char) for at, char in enumerate(text) if "가" <= char <= "힣"}
    for syllable in syllables.values():
        if syllable.vowel == "ㅢ" and syllable.onset != "ㅇ":
            syllable.vowel = "ㅣ"  # 5: 희망
    _apply_grammar(text, syllables)
    for at, syllable in syllables.items():
        if at + 1 in syllables:
            _join(syllable, syllables[at + 1])
        elif text[at + 1 : at + 2] == " " and at + 2 in syllables:
            _join_words(syllable, syllables[at + 2])
        else:
            syllable.coda = _unreleased(syllable.coda)
        if syllable.vowel == "ㅕ" and syllable.onset in "ㅈㅉㅊ":
            syllable.vowel = "ㅓ"  # 5: 가져
    return syllables


def _apply_grammar(text: str, syllables: dict[int, Syllable]) -> None:
    morphemes = list(analyse(text))
    for before, after in pairwise(morphemes):
        left, right = syllables.get(before.end - 1), syllables.get(after.start)
        if left and right and left.coda:
            if before.tag.endswith("ETM") and left.coda == "ㄹ":
                _tense(right)  # 27: 할 수
            elif before.end == after.start:
                _join_morphemes(before, after, left, right)
    for morpheme in morphemes:
        if _TENSE_ENDING.search(morpheme.parts):
            inside = (syllables[at] for at in range(morpheme.start, morpheme.end))
            for left, right in pairwise(inside):
                if left.coda == "ㄹ":
                    _tense(right)  # 27: 할게
    for match in re.finditer("밟(?![아았어으은을음혀혔히힌힐힘힙])|넓(?=[둥적죽])", text):
        syllables[match.start()].coda = "ㅂ"  # 10
    for match in re.finditer("[가-힣](?=없)", text):
        syllables[match.start()].coda = _unreleased(syllables[match.start()].coda)  # 15: 맛없다
    for match in _SIX_IN_NUMBER.finditer(text):
        syllables[match.start()].onset = "ㄴ"  # 29: 십육
    for match in _LETTER_NAME.finditer(text):
        syllables[match.end() - 1].coda = "ㅅ"  # 16


def _join_morphemes(before: Morpheme, after: Morpheme, left: Syllable, right: Syllable) -> None:
    if before.tag[0] == "V" and "E" not in before.tag and after.tag[0] == "E":
        if left.coda == "ㄹㄱ" and right.onset == "ㄱ":
            left.coda, right.onset = "ㄹ", "ㄲ"  # 11: 맑게
        elif left.coda in ("ㄴ", "ㅁ", "ㄹㅁ"):
            _tense(right)  # 24: 신고, the verb
    elif left.coda + right.onset == "ㄴㄹ":
        if before.tag == "NNG" and len(before.text) > 1:
            right.onset = "ㄴ"  # 20: 생산량
    elif right.onset == "ㅇ" and after.tag.startswith(("NN", "VV", "VA")):
        if after.text in _PARTICLES or before.tag[0] == "V":
            return
        left.coda = _unreleased(left.coda)  # 15: 겉옷
        if before.tag in _NOUNS and after.tag == "NNG" and _takes_n(before.text, after.text, right):
            right.onset = "ㄴ"  # 29: 꽃잎, 서울역


def _takes_n(first: str, second: str, start: Syllable) -> bool:
    if second.startswith(("잎", "이불", "엿")):
        return True
    # Two single syllables are usually one Sino-Korean word, such as 독약.
    return start.vowel in "ㅑㅕㅛㅠ" and len(first + second) > 2 and second != "요일"


def _join(left: Syllable, right: Syllable) -> None:
    rest, last = left.coda[:-1], left.coda[-1:]
    if last == "ㅎ":  # 12
        if right.onset == "ㅇ":
            left.coda, right.onset = "", rest or "ㅇ"
        elif right.onset in "ㄱㄷㅅㅈ":
            left.coda, right.onset = rest, _ASPIRATED.get(right.onset, "ㅆ")
        else:
            left.coda = rest or "ㄷ"
            _assimilate(left, right)
    elif right.onset == "ㅇ" and last not in ("", "ㅇ"):  # 13, 14, 17
        if right.vowel == "ㅣ":
            last = _PALATAL.get(last, last)
        left.coda, right.onset = rest, "ㅆ" if rest and last == "ㅅ" else last
    elif right.onset == "ㅎ" and last in _ASPIRATED and _is_suffix_hi(right):  # 12, 17: 밝히다
        left.coda, right.onset = rest, _ASPIRATED[_PALATAL.get(last, last)]
    else:
        _assimilate(left, right)


def _is_suffix_hi(syllable: Syllable) -> bool:
    return syllable.vowel == "ㅣ" or (syllable.vowel == "ㅕ" and syllable.coda in ("", "ㅆ"))


def _join_words(left: Syllable, right: Syllable) -> None:
    """As in training, a consonant never moves on to the next word's vowel, and 을 or 를 leaves
    its ㄴ alone. A first ㄹ stays too, since only loanwords have one."""
    is_object = left.vowel == "ㅡ" and left.coda == "ㄹ" and right.onset == "ㄴ"
    if is_object or right.onset == "ㄹ":
        left.coda = _unreleased(left.coda)
    else:
        _assimilate(left, right)


def _assimilate(left: Syllable, right: Syllable) -> None:
    written, left.coda = left.coda, _unreleased(left.coda)
    if left.coda in _NASAL and right.onset == "ㅎ":
        left.coda, right.onset = "", _ASPIRATED[left.coda]  # 12
    elif left.coda in _NASAL or written in ("ㄴㅈ", "ㄹㅂ", "ㄹㅌ"):
        _tense(right)  # 23 to 25
    if {left.coda, right.onset} == {"ㄴ", "ㄹ"}:
        left.coda = right.onset = "ㄹ"  # 20
    elif right.onset == "ㄹ" and left.coda not in ("", "ㄹ"):
        right.onset = "ㄴ"  # 19
    if right.onset in "ㄴㅁ":
        left.coda = _NASAL.get(left.coda, left.coda)  # 18


def _tense(syllable: Syllable) -> None:
    syllable.onset = _TENSE.get(syllable.onset, syllable.onset)


def _unreleased(coda: str) -> str:
    """9 to 11: a syllable ends in one of seven sounds."""
    return _UNRELEASED.get(coda, coda[:1])
