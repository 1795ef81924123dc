"""Rewrites LaTeX formulas with ordinary signs, which every language reads."""

import re
import unicodedata

from stretto.models.text.tables import word_map, word_set

# As in Pandoc, a closing dollar sign has no space before it and no digit after it.
_FORMULA = re.compile(
    r"\$\$(?P<display>[^$]{1,1000}+)\$\$|\\\((?P<inline>(?:[^\\]|\\[^()]){1,400}+)\\\)"
    r"|\\\[(?P<block>(?:[^\\]|\\[^\[\]]){1,1000}+)\\\]"
    r"|(?<![A-Za-z\d\\$])\$(?P<dollars>(?:[^$\\\n]|\\.){1,400}+)\$(?![A-Za-z\d])"
)
_NOTATION = re.compile(r"\\[A-Za-z]{2}|[\w)}][\^_][\w{\\]")
_PROSE = re.compile(
    r"(?<![A-Za-z])(?!sin|cos|tan|log|exp|max|min)[A-Za-z]{3}|[^\0-\u22ff]|[.;] "
    r"| (?:or|to|is|of|in|at|vs) "
)
_OPERAND_AT_ENDS = re.compile(r"[-+(\[|\w](?:.*[\w)\]|!'%])?", re.S)
_EQUATION = re.compile(r" [A-Za-z].*[=<>].*\w ")

_COMMANDS = word_map(
    """
    times ×, cdot ×, div ÷, pm ±, mp ∓, le ≤, leq ≤, ge ≥, geq ≥, ne ≠, neq ≠, lt <, gt >, approx ≈,
    sim ~, equiv ≡, propto ∝, infty ∞, sqrt √, sum ∑, prod ∏, int ∫, partial ∂, nabla ∇, in ∈,
    notin ∉, subset ⊂, subseteq ⊆, cup ∪, cap ∩, emptyset ∅, forall ∀, exists ∃, to →, rightarrow →,
    Rightarrow ⇒, implies ⇒, iff ⇔, angle ∠, triangle △, perp ⊥, parallel ∥, degree °, circ °,
    ldots …, cdots …, dots …, mid |, lim limit, sin sine, cos cosine, tan tangent
    """
)
_LAYOUT = word_set(
    """
    left right big Big bigg Bigg quad qquad displaystyle limits text textbf textit textrm mathrm
    mathbf mathit mathbb mathcal boldsymbol operatorname boxed
    """
)
_GROUP = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}"
_FRACTION = re.compile(rf"\\[dt]?frac ?(?:{_GROUP} ?{_GROUP}|(\d)(\d))")
_COMMAND = re.compile(r"\\(?:(?:begin|end)\{[\w*]++\}|([A-Za-z]++)|(.))", re.S)
_DEGREES = re.compile(r"\^\{?\\circ\}?")
_MINUS = re.compile(r"(?<=[\w)}|]) ?- ?")
_EXPONENT = re.compile(r"\^\{(-?\w++)\}")
_LAYOUT_SIGNS = str.maketrans("{}_&*", "    ×")


def formulas(text: str, start: int, stop: int) -> list[re.Match[str]]:
    return list(filter(_is_formula, _FORMULA.finditer(text, start, stop)))


def without_latex(text: str) -> str:
    if "$" not in text and "\\" not in text:
        return text
    return _FORMULA.sub(lambda m: _in_signs(_inside(m)) if _is_formula(m) else m[0], text)


def _inside(match: re.Match[str]) -> str:
    return next(filter(None, match.groups()))


def _is_formula(match: re.Match[str]) -> bool:
    """Dollar signs may be two prices, and a backslash may be markdown's escape."""
    inside = _inside(match)
    if match["inline"] or _NOTATION.search(inside):
        return True
    if _PROSE.search(inside):
        return False
    if match["dollars"]:
        return bool(_OPERAND_AT_ENDS.fullmatch(inside) or _EQUATION.fullmatch(inside))
    return any(map(str.isalnum, inside))


def _in_signs(formula: str) -> str:
    formula = _MINUS.sub(" − ", _DEGREES.sub("°", " ".join(formula.split())))
    formula = _EXPONENT.sub(r"^\1", _FRACTION.sub(_fraction, formula))
    return " ".join(_COMMAND.sub(_command, formula).translate(_LAYOUT_SIGNS).split())


def _fraction(match: re.Match[str]) -> str:
    top, bottom = match[1] or match[3] or "", match[2] or match[4] or ""
    if (top + bottom).isdigit():
        return f" {top}/{bottom} "
    return " {} ÷ {} ".format(*(_FRACTION.sub(_fraction, part) for part in (top, bottom)))


def _command(match: re.Match[str]) -> str:
    name, escaped = match.groups("")
    if not name or name in _LAYOUT:
        return escaped if escaped in ("%", "$", "#") else ", " if escaped == "\\" else " "
    greek = name.removeprefix("var").upper().replace("LAMBDA", "LAMDA")
    try:
        return f" {unicodedata.lookup(f'GREEK SMALL LETTER {greek}')} "
    except KeyError:
        return f" {_COMMANDS.get(name, name)} "
