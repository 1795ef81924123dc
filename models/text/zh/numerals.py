"""Digits to Chinese numerals."""

import re

# Past 万亿 there are no names in common use.
MAX_CARDINAL_DIGITS = 16

DIGITS = frozenset("零幺一二三四五六七八九")
PLACES = frozenset("百千万亿")
NUMERALS = DIGITS | PLACES | {"十", "两"}

_DIGIT_NAMES = str.maketrans("0123456789", "零一二三四五六七八九")
_PLACE_NAMES = ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十"))
_LEADING_TWO = re.compile("^二(?=[千万亿])")


def digits(text: str) -> str:
    """One by one, as in a year or after a decimal point."""
    return text.translate(_DIGIT_NAMES)


def cardinal(text: str) -> str:
    """A whole number. One too large to have a name is read digit by digit."""
    if len(text) > MAX_CARDINAL_DIGITS:
        return digits(text)
    words = _positional(int(text))
    return words[1:] if words.startswith("一十") else _LEADING_TWO.sub("两", words)


def number(text: str) -> str:
    """A whole or decimal number."""
    whole, point, fraction = text.partition(".")
    return cardinal(whole) + ("点" + digits(fraction) if point else "")


def count(text: str) -> str:
    """A number in front of a measure word, where 2 is 两."""
    return "两" if text.lstrip("0") == "2" else number(text)


def _positional(value: int) -> str:
    for size, name in _PLACE_NAMES:
        if value >= size:
            high, low = divmod(value, size)
            gap = "零" if low < size // 10 else ""
            return _positional(high) + name + (gap + _positional(low) if low else "")
    return digits(str(value))
