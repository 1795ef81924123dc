"""Reduces written Japanese to what Open JTalk reads well: kana, kanji, plain numbers and marks."""

import re
import unicodedata

from stretto.models.text.cjk.characters import name_letters, plain
from stretto.models.text.cjk.wording import Wording
from stretto.models.text.clean import IDEOGRAPHS
from stretto.models.text.tables import word_map

SCRIPT = f"ぁ-ゖゝゞァ-ヾ々〆〇{IDEOGRAPHS}"

_CURRENCIES = word_map("¥ 円, $ ドル, € ユーロ, £ ポンド, ₩ ウォン")
_WORDING = Wording(
    space="",
    date=("年", "月", "日"),
    time=("時", "分", "秒"),
    weekdays="月火水木金土日",
    weekday_suffix="曜日",
    after_date="から|まで",
    after_thousands=("年", "円", "人"),
    before_minus="ぁ-ゖ温低高約",
    myriads="千万億兆",
    digits=re.split(" ", "ゼロ イチ ニー サン ヨン ゴー ロク ナナ ハチ キュー"),
    point="点",
    fraction="ぶんの",
    versus="対",
    through="から",
    minus="マイナス",
    cents="セント",
    currencies=_CURRENCIES,
    units=word_map(
        "% パーセント, °C 度, °F 華氏{}度, ° 度, mm ミリメートル, cm センチメートル, m メートル, "
        "km キロメートル, m^2 平方メートル, m2 平方メートル, km^2 平方キロメートル, "
        "km2 平方キロメートル, m^3 立方メートル, m3 立方メートル, km/h 時速{}キロメートル, "
        "m/s 秒速{}メートル, mg ミリグラム, g グラム, kg キログラム, t トン, ml ミリリットル, "
        "mL ミリリットル, l リットル, L リットル, cc シーシー, kcal キロカロリー, ms ミリ秒, "
        "KB キロバイト, MB メガバイト, GB ギガバイト, TB テラバイト, Hz ヘルツ, kHz キロヘルツ, "
        "MHz メガヘルツ, GHz ギガヘルツ, V ボルト, W ワット, kW キロワット, kWh キロワット時, "
        "mAh ミリアンペア時, dB デシベル, hPa ヘクトパスカル, ha ヘクタール"
    ),
    operators=word_map("+ たす, − ひく, × かける, ÷ わる"),
)
# Words in Latin letters go to English. These names are for the letters that are left behind.
_NAMES = _CURRENCIES | word_map(
    "a エー, b ビー, c シー, d ディー, e イー, f エフ, g ジー, h エイチ, i アイ, j ジェー, k ケー, "
    "l エル, m エム, n エヌ, o オー, p ピー, q キュー, r アール, s エス, t ティー, u ユー, v ブイ, "
    "w ダブリュー, x エックス, y ワイ, z ゼット, α アルファ, β ベータ, γ ガンマ, δ デルタ, "
    "θ シータ, λ ラムダ, μ ミュー, π パイ, σ シグマ, ω オメガ, % パーセント, ° 度, & アンド, "
    "@ アット, + プラス, = イコール, ± プラスマイナス, √ ルート, ∞ 無限大, "
    "≠ ノットイコール"
)
_RARE_KANA = str.maketrans(
    dict(zip("ㇰㇱㇲㇳㇴㇵㇶㇷㇸㇹㇺㇻㇼㇽㇾㇿ", "クシストヌハヒフヘホムラリルレロ", strict=True))
    | word_map("ヷ ヴァ, ヸ ヴィ, ヹ ヴェ, ヺ ヴォ, ゕ ヵ, ゖ ヶ, 〻 々")
)
_DRAWN_OUT = re.compile(f"(?<=[ぁ-ゖァ-ヶ])~(?![0-9{IDEOGRAPHS}])")
_REPEATED_KANA = re.compile("([ぁ-ゖァ-ヶ])([ゝゞヽヾ])")
_SPACE_AT_NUMBER = re.compile(r"(?<=\d) (?=\D)|(?<=\D) (?=\d)")
_ZERO_HOUR = re.compile(r"(?<![\d.])0(?=時)")


def normalize(text: str) -> str:
    """Kana, kanji, plain numbers and marks, with dates, money, units and signs spelled out.

    Digits stay, since Open JTalk reads 10分 right but may take 十分 for another word.
    Raises `InputError` for words in another script, rather than leave them out.
    """
    text = _WORDING.rules.apply(plain(text).translate(_RARE_KANA))
    text = _REPEATED_KANA.sub(_repeat, _DRAWN_OUT.sub("ー", text))
    text = _ZERO_HOUR.sub("零", _SPACE_AT_NUMBER.sub("", text))
    return name_letters(text, _NAMES, SCRIPT, "Japanese")


def _repeat(match: re.Match[str]) -> str:
    """こゝろ is こころ, and いすゞ is いすず."""
    kana = unicodedata.normalize("NFD", match[1])[0]
    voicing = "\u3099" if match[2] in "ゞヾ" else ""
    return match[1] + unicodedata.normalize("NFC", kana + voicing)[0]
