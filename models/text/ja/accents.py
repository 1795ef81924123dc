"""Open JTalk's labels to phones, with the marks for pitch that GPT-SoVITS was trained on."""

import re
from itertools import pairwise
from typing import NamedTuple

from stretto.models.text.symbols import UNKNOWN

# Training wrote "#" here, which the table lacks.
PHRASE_END = UNKNOWN

_MOST_PHONES = 48  # in a group: a chain of nouns is one phrase, however long
_LABEL = re.compile(r"-(\w+)\+.*?/A:([-\w]+)\+(\w+)\+(\w+)/.*?/F:([^_]+)_")
_MORA_ENDS = {*"aiueoN", "cl"}
_AS_TRAINED = {
    **{vowel.upper(): (vowel,) for vowel in "aiueo"},
    "pau": ("_",),
    "v": ("b",),  # as Open JTalk's own dictionary reads ヴ
    # Sounds of loanwords that the table lacks.
    **{cluster: tuple(cluster) for cluster in ("kw", "gw", "ty", "fy")},
}


class _Label(NamedTuple):
    """A phone, and where its mora stands in its accent phrase. Silences have zeros."""

    phone: str
    past_accent: int
    from_start: int
    from_end: int
    moras: int


def phrases(labels: list[str], *, v1: bool) -> list[tuple[str, ...]]:
    """One group of phones for each accent phrase."""
    groups: list[list[str]] = [[]]
    for label, following in pairwise(map(_parse, labels[1:])):
        groups[-1] += _AS_TRAINED.get(label.phone, (label.phone,))
        if mark := _mark(label, following):
            groups[-1].append(UNKNOWN if v1 else mark)
        is_full = len(groups[-1]) >= _MOST_PHONES and label.phone in _MORA_ENDS
        if mark == PHRASE_END or label.phone == "pau" or is_full:
            groups.append([])
    return [tuple(group) for group in groups if group]


def _parse(label: str) -> _Label:
    match = _LABEL.search(label)
    assert match, label
    phone, *numbers = match.groups()
    return _Label(phone, *(0 if number == "xx" else int(number) for number in numbers))


def _mark(label: _Label, following: _Label) -> str | None:
    if label.from_start == 0:
        return None
    ends_mora = label.phone in _MORA_ENDS or label.phone in "AIUEO"
    if label.from_end == 1 and following.from_start == 1 and ends_mora:
        return PHRASE_END
    if following.from_start != label.from_start + 1:
        return None
    if label.past_accent == 0 and label.from_start != label.moras:
        return "]"
    return "[" if label.from_start == 1 else None
