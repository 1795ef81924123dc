"""Reads the signs that are not part of a number."""

from stretto.models.text.cjk.units import CURRENCIES
from stretto.models.text.plain import HAN
from stretto.models.text.rules import Rules
from stretto.models.text.sign_names import NAMES, any_sign

_NAMES = str.maketrans(
    NAMES["zh"] | {sign: name for sign, name in CURRENCIES["zh"].items() if len(sign) == 1}
)
_RULES = Rules(needs=any_sign())

_RULES.replace("[×○]{2,}+", lambda match: "某" * len(match[0]))  # a name that is left out
_RULES.replace(
    r"(?<=[打画畫个個选選填])×|×(?=[号號,.、。)]|表示|\Z)(?<![\d一二三四五六七八九十]×)", "叉"
)
_RULES.replace("(?<=[打画畫个個])√", "✓")
_RULES.replace(rf"#([{HAN}][^#]{{0,30}}+)#", r"话题\1,")
_RULES.replace("#(?=[楼樓线線栋棟])", "号")
_RULES.replace("([*#])[号號]", r"\1")
_RULES.replace(r"\*{2,}+", lambda match: "星" * len(match[0]))
_RULES.replace("<=", "≤")
_RULES.replace(">=", "≥")
_RULES.replace("!=", "≠")
_RULES.replace("[-=]>", "→")
_RULES.replace("==", "=")
_RULES.replace(
    f"(?<=[{HAN}])(?<![零一二三四五六七八九十百千万]) ?>>? ?(?=[{HAN}])"
    "(?![负零一二两三四五六七八九十百])",
    ",",
)  # a path through menus


def spell_out(text: str) -> str:
    return _RULES.apply(text).translate(_NAMES)
