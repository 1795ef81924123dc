"""Reduces written Japanese to what Open JTalk reads well: kana, kanji, plain numbers and marks."""

import re
import unicodedata

from stretto.models.text.cjk.characters import name_letters, plain
from stretto.models.text.cjk.wording import Wording
from stretto.models.text.plain import IDEOGRAPHS
from stretto.models.text.tables import word_map

SCRIPT = f"ぁ-ゖゝゞァ-ヾ々〆〇{IDEOGRAPHS}"

_WORDING = Wording(
    language="ja",
    space="",
    date=("年", "月", "日"),
    time=("時", "分", "秒"),
    weekdays="月火水木金土日",
    weekday_suffix="曜日",
    before_date="締め?切|期限|期日|日[付時程はが]|予定|発売|開催|納期|[本明今]日",
    after_date="から|まで|[にの]?(?:発売|開催|開始|公開|締)",
    after_fraction=(
        "以[上下]|程度|ほど|カップ|個|本|倍|サイズ|スケール|の(?:確率|割合|大きさ|量|人)|を占"
        "|に(?:減|縮|相当)"
    ),
    halves_of_day=("午前", "午後"),
    after_thousands=("年", "円", "人"),
    before_minus="ぁ-ゖ温低高約",
    myriads="千万億兆",
    point="点",
    fraction="ぶんの",
    versus="対",
    through="から",
    minus="マイナス",
    cents="セント",
    per="毎{}",
    power="の{}乗",
    percent="パーセント",
    sizes=word_map("KB キロバイト, MB メガバイト, GB ギガバイト, TB テラバイト"),
    operators=word_map("+ たす, − ひく, × かける, ÷ わる"),
)
# Words in Latin letters go to English. These names are for the letters that are left behind.
_NAMES = _WORDING.signs | word_map(
    "a エー, b ビー, c シー, d ディー, e イー, f エフ, g ジー, h エイチ, i アイ, j ジェー, k ケー, "
    "l エル, m エム, n エヌ, o オー, p ピー, q キュー, r アール, s エス, t ティー, u ユー, v ブイ, "
    "w ダブリュー, x エックス, y ワイ, z ゼット, α アルファ, β ベータ, γ ガンマ, δ デルタ, "
    "θ シータ, λ ラムダ, μ ミュー, π パイ, σ シグマ, ω オメガ"
)
_RARE_KANA = str.maketrans(
    dict(zip("ㇰㇱㇲㇳㇴㇵㇶㇷㇸㇹㇺㇻㇼㇽㇾㇿ", "クシストヌハヒフヘホムラリルレロ", strict=True))
    | word_map("ヷ ヴァ, ヸ ヴィ, ヹ ヴェ, ヺ ヴォ, ゕ ヵ, ゖ ヶ, 〻 々")
)
_DRAWN_OUT = re.compile(f"(?<=[ぁ-ゖァ-ヶ])~(?![0-9{IDEOGRAPHS}])")
_REPEATED_KANA = re.compile("([ぁ-ゖァ-ヶ])([ゝゞヽヾ])")
_SPACE_AT_NUMBER = re.compile(r"(?<=\d) (?=\D)|(?<=\D) (?=\d)")
_HASHTAG = re.compile(f"#(?=[{SCRIPT}])(?![をとがはのか]|キー|ボタン)")
# × joins two things, unless it is itself the thing that is spoken of.
_CROSS = re.compile(
    r"(?<![\d×])×(?=[をはがのとかやでにも印○△×」』)、。,.]|マーク|(?<=.×)\Z)"
    r"|(?<=[○△×「『をはがばらかやとに])×"
)
_ZERO_HOUR = re.compile(r"(?<![\d.])0(?=時)")


def normalize(text: str) -> str:
    """Kana, kanji, plain numbers and marks, with dates, money, units and signs spelled out.

    Digits stay, since Open JTalk reads 10分 right but may take 十分 for another word.
    Raises `InputError` for words in another script, rather than leave them out.
    """
    text = _WORDING.rules.apply(plain(text).translate(_RARE_KANA))
    text = _REPEATED_KANA.sub(_repeat, _DRAWN_OUT.sub("ー", text))
    text = _ZERO_HOUR.sub("零", _SPACE_AT_NUMBER.sub("", text))
    text = _HASHTAG.sub("ハッシュタグ", _CROSS.sub("✗", text))
    return name_letters(text, _NAMES, SCRIPT, "Japanese")


def _repeat(match: re.Match[str]) -> str:
    """こゝろ is こころ, and いすゞ is いすず."""
    kana = unicodedata.normalize("NFD", match[1])[0]
    voicing = "\u3099" if match[2] in "ゞヾ" else ""
    return match[1] + unicodedata.normalize("NFC", kana + voicing)[0]
