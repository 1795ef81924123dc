"""Reads the numbers that name a thing and do not count it: telephones, versions, serial numbers."""

import re

from stretto.models.text.en import numbers
from stretto.models.text.rules import Match, Rules, follows, precedes
from stretto.models.text.tables import any_of, word_set

RULES = Rules(spaced=True, needs=r"\d")

_END = r"(?![\w%]|[.,]\d)"


def _in_groups(written: str) -> str:
    groups = ", ".join(map(numbers.digits, re.findall(r"\d+", written)))
    return f"plus {groups}" if written.startswith("+") else groups


@RULES.on(r"\b(ISBN(?:-?1[03])?(?: is|:)?) ?(\d[\d -]{7,15}[\dX])\b")
def _isbn(match: Match) -> str:
    return f"{match[1]} {_in_groups(match[2])}" + " X" * match[2].endswith("X")


@RULES.on(
    r"(?=[\d(+])(?<![\w.$£€-])(?:"
    r"(?:\+?\d{1,3}[ .-]?(?=\()|\+\d{1,3}[ .-]?|1[ .-])?"
    r"(?:\(\d{3}\) ?[.–-]? ?|\d{3}[ .–-])\d{3}[ .–-]?\d{4}"
    r"|\d{3}-(?!\d\d00)\d{4}|\d{3}-\d\d-\d{4}|\d{4}(?: \d{4}){3}|\d{4} \d{6} \d{5}"
    r"|\d{5}-(?!\d\d00)\d{4}"
    r"|\+\d{1,3}(?: ?\(\d{1,4}\) ?\d{1,4})?(?:[ .-]\d{1,8}){2,5}|\+\d{1,3} ?\d{7,12}"
    r"|(?:\(0\d{1,4}\) ?|0\d{1,4}[ -])(?:\d{3,4}[ -]\d{3,4}|\d{6,8})|0\d(?:[ .]\d\d){4}"
    r"|(?:1-)?8\d\d(?=-[A-Z]{2}))(?![-.]?\d)"
)
def _phone_number(match: Match) -> str:
    return _in_groups(match[0])


@RULES.on(r"(?<![\w.])(\d{1,3}(?:\.\d{1,3}){3})(?::(\d{2,5}))?(?!\.?\d)")
def _ip_address(match: Match) -> str | None:
    parts = match[1].split(".")
    if max(map(int, parts)) > 255 or len(match[1]) < 8 or "000" in parts:
        return None
    port = f" colon {numbers.digits(match[2])}" if match[2] else ""
    return " dot ".join(map(numbers.digits, parts)) + port


@RULES.on(r"(?<![\w.])([Vv](?=\d++\.\d))?(\d++(?:\.\d++)++)")
def _version(match: Match) -> str | None:
    parts = match[2].split(".")
    if not match[1] and (len(parts) < 3 or {len(part) for part in parts[1:]} == {3}):
        return None
    return "version " * bool(match[1]) + " point ".join(map(numbers.bare, parts))


_DIALLED = "call|dial|pin|otp|zip|code|passcode|postcode|extension|phone|telephone|tel|fax|ssn"
_COUNTED = "people|times|customers|lines|files|characters|bytes|words|pages|percent|grams|dollars"
_IDENTIFIED = any_of(
    word_set(
        """
        account booking card case confirmation invoice order phone policy reference tracking serial
        ticket routing member membership claim license licence passport security model part my your
        """
    )
)


@RULES.on(
    rf"(\b(?i:(?:{_DIALLED})(?: code| number| (?:us|me) (?:at|on)| is|\.?:)? )[*#]?)"
    rf"(\d{{3,}}+(?:[ -]\d{{2,}}+)*+){_END}"
    rf"(?! (?:{_COUNTED}|of (?:the|us|you)))"
)
def _dialled(match: Match) -> str:
    return f"{match[1].replace('#', 'pound')} {_in_groups(match[2])}"


@RULES.on(
    rf"(\b(?i:{_IDENTIFIED} (?:number|#)|(?:card|account|visa|number) end(?:ing|s) (?:in|with)"
    r"|(?:reference|ref|invoice|ticket|serial|account)(?=(?: is|:)? \d{5}))|\bID,?|\bBox"
    r"|#(?=\d{5}))"
    rf"( is|:)? ?(\d{{4,}}+(?:[ -]\d{{2,}}+)*+){_END}"
)
def _identifier(match: Match) -> str:
    return f"{match[1].replace('#', 'number')}{match[2] or ''} {_in_groups(match[3])}"


@RULES.on(r"(?<![\w)])\*(\d{2,4})\b")
def _star_code(match: Match) -> str:
    return f"star {numbers.digits(match[1])}"


@RULES.on(r"(?<=\d)(\*{3,}+)(\d++)|(?<!\d)(\d++)(?=\*{3,}+\d)")
def _masked(match: Match) -> str:
    return "star " * len(match[1] or "") + numbers.digits(match[0])


@RULES.on(
    r"(?<![\w$£€.,])(?:([1-9]\d\d) ?\(([a-zK])\)|(401(?=-?[kK])|403(?=-?[bB])|457(?=b)|501(?=c))"
    r"-?(\w))"
    r"(?:\((\d)\)|(?<=c)(\d))?(s?)(?!\w)"
)
def _section_of_law(match: Match) -> str:
    """As in 401(k) and 501(c)(3)."""
    letter = (match[2] or match[4]).upper() + "'s" * bool(match[7])
    return f"{numbers.in_pairs(match[1] or match[3])} {letter} {match[5] or match[6] or ''}".strip()


@RULES.on(rf"\b((?i:room|flight|suite|apartment|route|highway|form|boeing) )([1-9]\d{{2,3}}){_END}")
def _numbered_place(match: Match) -> str:
    return match[1] + numbers.in_pairs(match[2])


@RULES.on(r"\b(360|480|720|1080|1440|2160)([pi])\b")
def _video_format(match: Match) -> str:
    return f"{numbers.in_pairs(match[1])} {match[2].upper()}"


RULES.replace(
    r"(?<![\w$£€.,])10(?:40|9[589])(?=-[A-Z]| (?:form|contractor|income|worker))",
    lambda match: f"ten {numbers.pair(int(match[0][2:]))}",
)  # tax forms
RULES.replace(r"\b529(?= (?:plan|account|college))", "five twenty-nine")

_PARTS = any_of(
    word_set(
        """
        chapter part episode season track lesson step volume book page day week level section act
        scene unit module figure table question item stage phase issue slide exercise appendix
        """
    )
)
RULES.replace(rf"\b((?i:{_PARTS}) #?)0{{1,2}}(?=[1-9]\d?\b)", r"\1")
RULES.replace(r"\b[Ss]0?(\d\d?)[Ee]0?(\d\d?)\b", r"season \1 episode \2")

_RUN = re.compile(r"\d++|[A-Za-z]++|.")
_CURRENCY_CODE = re.compile(r"(?:USD|EUR|GBP|JPY|INR|CNY|RMB|CAD|AUD|HKD|CHF|Rs)\d")
_DECIMAL_POINT, _MORE_DIGITS = re.compile(r"(?:\d[.,]|[$£€])\Z"), re.compile(r"[.,]\d")


@RULES.on(r"(?<![A-Za-z\d])[A-Za-z\d]++(?:[-/][A-Za-z\d]++)*+")
def _serial_number(match: Match) -> str | None:
    written = match[0]
    if written.isalpha() or not _is_serial(written) or _CURRENCY_CODE.match(written):
        return None
    if follows(_DECIMAL_POINT, match) or precedes(_MORE_DIGITS, match):
        return None
    return " ".join(map(_run_of_serial, _RUN.findall(written))).replace(" ,", ",")


def _is_serial(written: str) -> bool:
    runs = re.findall(r"\d+", written)
    if not runs or ("/" in written and not written[0].isalpha()):
        return False
    if len(runs) > 2:  # but not 4-4-2, or 1920x1080x24
        is_long = len("".join(runs)) > 6 or bool(re.search("[A-Za-z].*\\d", written))
        return is_long and not re.fullmatch(r"\d+[a-z]*(?:(?:x|-by-)\d+[a-z]*)+", written)
    if len(runs) == 2 and re.match(
        r"[A-Z]+-?\d+[-/]\d{3}|\d*[A-Z]+\d{3,}[A-Z]|\d+[A-WYZ]+-?\d{3}", written
    ):
        return True
    long = re.search(r"(?:[A-Za-z](?<!\dx)|[A-Z][-/])(\d{4,})", written)
    return bool(long and not (long[1].endswith("000") or re.fullmatch(r"(?:19|20)\d\d", long[1])))


def _run_of_serial(run: str) -> str:
    if run.isdigit():
        return numbers.digits(run) if len(run) > 2 else numbers.bare(run)
    if run.isalpha():
        return " ".join(run.upper()) if len(run) < 3 else run
    return "slash" if run == "/" else ","
