"""Numbers as words. They arrive as strings, since `int` refuses very long ones."""

from stretto.models.text.tables import word_map

# Parts of patterns.
START = r"(?<!\d)(?<!\d[.,])"
NUMBER = r"(?:(?:\d{1,3}(?:,\d{3}(?!\d))++|\d++)(?:\.\d++)?|(?<![\w.])\.\d++)"

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = (
    *("", "thousand", "million", "billion", "trillion", "quadrillion", "quintillion"),
    *("sextillion", "septillion", "octillion", "nonillion", "decillion"),
)
_IRREGULAR_ORDINALS = word_map(
    "one first, two second, three third, five fifth, eight eighth, nine ninth, twelve twelfth"
)
_ROMAN = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_YEARS = range(1100, 2100)
_LONGEST_QUANTITY = 9  # significant digits; more, with no commas, is an identifier


def digits(written: str) -> str:
    """Read digit by digit, skipping separators."""
    return " ".join(_SMALL[int(char)] for char in written if char.isdigit())


def cardinal(written: str) -> str:
    """A whole number, with or without commas. Past the named scales it is read as digits."""
    written = written.replace(",", "")
    if len(written) > 3 * len(_SCALES):
        return digits(written)
    rest = int(written)
    words = ""
    for power in reversed(range((len(written) + 2) // 3)):
        group, rest = divmod(rest, 1000**power)
        if group:
            # GPT-SoVITS learnt a pause between groups, except before a last one under 100.
            joint = ", " if power or group >= 100 else " "
            words += f"{joint}{_under_thousand(group)} {_SCALES[power]}"
    return words.strip(", ") or "zero"


def decimal(written: str) -> str:
    """A quantity such as 1,200 or 3.25 or .5."""
    whole, point, places = written.partition(".")
    words = cardinal(whole) if whole else ""
    return f"{words} point {digits(places)}".strip() if point else words


def ordinal(written: str) -> str:
    words = cardinal(written)
    for regular, irregular in _IRREGULAR_ORDINALS.items():
        if words.endswith(regular):
            return words.removesuffix(regular) + irregular
    return words[:-1] + "ieth" if words.endswith("y") else words + "th"


def in_pairs(written: str) -> str:
    """Three or four digits, as in a year or a house number."""
    century, rest = divmod(int(written), 100)
    if century % 10 == 0 and rest < 10:
        return cardinal(written)
    return f"{_under_thousand(century)} {pair(rest) if rest else 'hundred'}"


def pair(value: int) -> str:
    """The last two digits of a year or a time."""
    return f"oh {_SMALL[value]}" if value < 10 else _under_thousand(value)


def fraction(numerator: str, denominator: str) -> str:
    if denominator == "2":
        part = "half" if numerator == "1" else "halves"
    else:
        part = ordinal(denominator).removeprefix("one ") + ("" if numerator == "1" else "s")
    return f"{cardinal(numerator)} {part}"


def plural(words: str) -> str:
    """As in "the nineties"."""
    if words.endswith("y"):
        return words[:-1] + "ies"
    return words + ("es" if words.endswith("x") else "s")


def bare(written: str) -> str:
    """A number with nothing around it to say whether it is a quantity, a year or a code."""
    if not written.isdigit():
        return decimal(written)
    if written.startswith("0") or len(written.rstrip("0")) > _LONGEST_QUANTITY:
        return digits(written)
    return in_pairs(written) if len(written) == 4 and int(written) in _YEARS else cardinal(written)


def from_roman(numeral: str) -> str:
    """A Roman numeral under 400, in digits."""
    values = [_ROMAN[letter] for letter in numeral]
    following = [*values[1:], 0]
    return str(sum(-a if a < b else a for a, b in zip(values, following, strict=True)))


def _under_thousand(value: int) -> str:
    if value < 20:
        return _SMALL[value]
    if value < 100:
        tens, ones = divmod(value, 10)
        return _TENS[tens - 2] + (f"-{_SMALL[ones]}" if ones else "")
    hundreds, rest = divmod(value, 100)
    return f"{_SMALL[hundreds]} hundred" + (f" {_under_thousand(rest)}" if rest else "")
