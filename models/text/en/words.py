"""The phones of one lower-case word, whether or not a dictionary has it."""

import re
from functools import lru_cache

from stretto.models.text.en.dictionary import dictionary
from stretto.models.text.en.guess import guess
from stretto.models.text.symbols import Phones
from stretto.models.text.tables import readings, word_map, word_set

_CORRECTIONS = "en/readings.txt"
_VOICELESS = word_set("P T K F TH HH S SH CH")
_SIBILANTS = word_set("S Z SH ZH CH JH")
_CLITICS = word_map("'ll AH0 L, 've AH0 V, 're ER0, 'd D, n't AH0 N T")
_ELISIONS = word_map("th DH, t T, d D, y Y")
_ELIDED = re.compile("(th|t|d|y)'(?!(?:s|d|ll|re|ve)$)([a-z]{2,})")  # "th'other", "d'you"
_SUFFIXES = word_map(
    """
    ing IH0 NG, er ER0, est AH0 S T, ly L IY0, ness N AH0 S, less L AH0 S, ful F AH0 L,
    ment M AH0 N T, able AH0 B AH0 L, ish IH0 SH, ism IH2 Z AH0 M, ist IH0 S T, ize AY2 Z,
    ise AY2 Z, ship SH IH2 P, hood HH UH2 D
    """
)
_PREFIXES = word_map(
    """
    un AH0 N, re R IY0, de D IY0, pre P R IY0, non N AA2 N, mis M IH0 S, dis D IH0 S, sub S AH2 B,
    anti AE2 N T IY0, multi M AH2 L T IY0, semi S EH2 M IY0, co K OW2, bio B AY2 OW0, eco IY2 K OW0
    """
)
# The dictionary is full of short names, so a compound's parts have four letters or are listed here.
_SHORT_PARTS = word_set(
    "web app bot net box key log map set out up air sun sea day way top pad bit bar kit job dog cat"
)
# British spellings that the dictionary lacks are looked up as American ones.
_AMERICAN = (("our", "or"), ("isation", "ization"), ("ise", "ize"), ("yse", "yze"), ("tre", "ter"))
_STRETCHED = re.compile(r"(.)\1\1+")
# Sounds that are spelled with any number of each letter, listed here with one of each.
_NOISES = word_map(
    """
    m M, hm HH M, mhm AH0 M HH AH0 M, gr G ER1, br B ER1, hr HH ER1, pr P ER1, sh SH, pst P S T,
    psh P SH, pft P F T, pf P F, hmph HH AH1 M F, hmf HH AH1 M F, mph M F, tsk T IH1 S K, tch CH,
    z Z, bz B AH1 Z, s S, n N, ngh AH1 NG, hn HH AH1 N, hng HH AH1 NG, ah AA1, oh OW1, aw AO1,
    ew IY1 UW0, uh AH1, um AH1 M, er ER1, erm ER1 M, argh AA1 R G, ugh AH1 G, eh EH1, a AA1
    """
)
_NOT_NOISES = word_set("mph ssh ppr hhs aaa")
_REPEATED = re.compile(r"(.)\1+")
_VOWEL = re.compile("[aeiouy]")
_SHORTEST_STEM = 3
_LONGEST_GUESS = 20  # letters; the network loses its place in longer words
_LONGEST_WORD = 40


def is_known(word: str) -> bool:
    return word in readings(_CORRECTIONS) or word in dictionary()


def is_initialism(word: str) -> bool:
    """Whether the dictionary reads this word as the names of its letters."""
    listed, spelled = _listed(word), spell(word.replace("'", ""))
    return [phone.rstrip("012") for phone in listed] == [phone.rstrip("012") for phone in spelled]


def noise(word: str) -> Phones:
    """The phones of a sound such as "mmm" or "grr", if the word is one."""
    single = _REPEATED.sub(r"\1", word)
    is_letters = len(word) < 3 or word in _NOT_NOISES
    return () if is_letters else tuple(_NOISES.get(single, "").split())


def spell(letters: str) -> Phones:
    names = (("EY1",) if letter == "a" else _listed(letter) for letter in letters)
    return tuple(phone for name in names for phone in name)


def add_s(stem: Phones) -> Phones:
    """A plural, a possessive or a third person."""
    if stem[-1] in _SIBILANTS:
        return (*stem, "AH0", "Z")
    return (*stem, "S" if stem[-1] in _VOICELESS else "Z")


@lru_cache(maxsize=1 << 14)
def word_phones(word: str) -> Phones:
    """`word` has letters and apostrophes only, and at least one letter."""
    if len(word) > _LONGEST_WORD:
        return _unstretched(word) or _run_together(word.replace("'", ""))
    return _listed(word) or _unlisted(word)


def _listed(word: str) -> Phones:
    return readings(_CORRECTIONS).get(word) or dictionary().get(word, ())


def _unlisted(word: str) -> Phones:
    if "'" in word:
        return _with_apostrophe(word)
    if phones := noise(word):
        return phones
    if len(word) <= 3:
        return spell(word)
    if not _VOWEL.search(word):
        return _unstretched(word) or spell(word)
    if phones := _unstretched(word) or _derived(word) or _compound(word):
        return phones
    if len(word) > _LONGEST_GUESS:
        return _run_together(word)
    return guess(word) or spell(word)


def _with_apostrophe(word: str) -> Phones:
    word = word.lstrip("'")
    if word.endswith("in'"):  # "runnin'"
        *stem, last = word_phones(word[:-1] + "g")
        return (*stem, "N" if last == "NG" else last)
    if elided := _ELIDED.fullmatch(word):
        return (*_ELISIONS[elided[1]].split(), *word_phones(elided[2]))
    if word.endswith("'s"):
        return add_s(_clitic_host(word[:-2]))
    for clitic, phones in _CLITICS.items():
        if word.endswith(clitic) and word != clitic:
            return (*_clitic_host(word.removesuffix(clitic)), *phones.split())
    return word_phones(word.replace("'", ""))


def _clitic_host(word: str) -> Phones:
    return spell(word) if len(word) == 1 else word_phones(word)


def _unstretched(word: str) -> Phones:
    """As in "sooooo" and "coooool"."""
    if not _STRETCHED.search(word):
        return ()
    once, twice = _STRETCHED.sub(r"\1", word), _STRETCHED.sub(r"\1\1", word)
    forms = (once, twice) if word[-1] == word[-2] == word[-3] else (twice, once)
    return next((_listed(form) for form in forms if len(form) > 1 and is_known(form)), ())


def _derived(word: str, affixes: int = 2) -> Phones:
    """A listed word with up to this many affixes."""
    if len(word) < _SHORTEST_STEM:
        return ()
    if phones := _listed(word) or _american(word):
        return phones
    if not affixes:
        return ()

    if word.endswith("s") and not word.endswith("ss"):
        stems = [word[:-1], *(_stems(word, "es") if word.endswith("es") else ())]
        if stem := _first_derived(stems, affixes - 1):
            return add_s(stem)
    if word.endswith("ed") and (stem := _first_derived(_stems(word, "ed"), affixes - 1)):
        if stem[-1] in ("T", "D"):
            return (*stem, "IH0", "D")
        return (*stem, "T" if stem[-1] in _VOICELESS else "D")
    for suffix, sounds in _SUFFIXES.items():
        if word.endswith(suffix) and (stem := _first_derived(_stems(word, suffix), affixes - 1)):
            ending = sounds.split()
            return (*stem, *ending[stem[-1] == ending[0] :])
    for prefix, sounds in _PREFIXES.items():
        rest = word.removeprefix(prefix)
        if rest != word and len(rest) > _SHORTEST_STEM and (stem := _derived(rest, affixes - 1)):
            return (*sounds.split(), *stem)
    return ()


def _first_derived(stems: list[str], affixes: int) -> Phones:
    return next(filter(None, (_derived(stem, affixes) for stem in stems)), ())


def _stems(word: str, suffix: str) -> list[str]:
    """How the stem may have been spelled before it took the suffix, likeliest first."""
    stem = word.removesuffix(suffix)
    if len(stem) < _SHORTEST_STEM:
        return []
    if stem.endswith("i"):
        return [stem[:-1] + "y", stem]
    if suffix[0] not in "aei":
        return [stem]
    if stem[-1] == stem[-2]:
        return [stem, stem[:-1]]
    # One vowel and one consonant would have been doubled, had there been no silent e.
    lost_e = stem[-2] in "aeiouy" and stem[-3] not in "aeiou"
    return [stem + "e", stem] if lost_e else [stem, stem + "e"]


def _american(word: str) -> Phones:
    forms = (word.replace(british, american) for british, american in _AMERICAN)
    return next(filter(None, map(_listed, forms)), ()) if len(word) > 4 else ()


def _compound(word: str) -> Phones:
    """Two listed words, cut as near the middle as possible."""
    for cut in sorted(range(2, len(word) - 1), key=lambda cut: abs(2 * cut - len(word))):
        head, tail = word[:cut], word[cut:]
        if _is_part(head) and _is_part(tail):
            return _listed(head) + _listed(tail)
    return ()


def _is_part(part: str) -> bool:
    singular = part.removesuffix("s")
    return is_known(part) and (len(singular) >= 4 or singular in _SHORT_PARTS)


def _run_together(letters: str) -> Phones:
    """Letters too many to be one word: take the longest listed word at each step."""
    phones: list[str] = []
    start = 0
    while start < len(letters):
        pieces = (letters[start : start + size] for size in range(12, 0, -1))
        piece = next(filter(is_known, pieces))
        phones += _listed(piece)
        start += len(piece)
    return tuple(phones)
