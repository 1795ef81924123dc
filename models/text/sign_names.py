"""What each sign is called. A sign is always said; only punctuation and pictures are silent.

A language's rules read a sign by its context first. What they leave gets the name here, and a sign
that is not listed gets its Unicode name, in English.
"""

import re
import unicodedata

from stretto.models.text.tables import columns

_TABLE = r"""
    +, plus, 加, プラス, 플러스
    −, minus, 减, マイナス, 마이너스
    ×, times, 乘, かける, 곱하기
    ÷, divided by, 除以, わる, 나누기
    =, equals, 等于, イコール, 이퀄
    ≠, is not equal to, 不等于, ノットイコール, 낫이퀄
    ≈, approximately, 约等于, ニアリーイコール, 약
    ≒, approximately, 约等于, ニアリーイコール, 약
    <, less than, 小于, 小なり, 작다
    >, greater than, 大于, 大なり, 크다
    ≤, less than or equal to, 小于等于, 小なりイコール, 작거나 같다
    ≥, greater than or equal to, 大于等于, 大なりイコール, 크거나 같다
    ±, plus or minus, 正负, プラスマイナス, 플러스마이너스
    √, square root of, 根号, ルート, 루트
    ∞, infinity, 无穷大, 無限大, 무한대
    ∑, the sum of, 求和, シグマ, 시그마
    ∏, the product of, 连乘, パイ, 파이
    ∫, the integral of, 积分, インテグラル, 인테그랄
    ∂, partial, 偏, デル, 라운드
    ∈, in, 属于, 属する, 원소
    ∠, angle, 角, 角, 각
    ⊥, is perpendicular to, 垂直于, 垂直, 수직
    ∥, is parallel to, 平行于, 平行, 평행
    ∵, because, 因为, なぜならば, 왜냐하면
    ∴, therefore, 所以, ゆえに, 그러므로
    ^, caret, 脱字符, ハット, 캐럿
    %, percent, 百分号, パーセント, 퍼센트
    ‰, per mille, 千分号, パーミル, 퍼밀
    ‱, per ten thousand, 万分号, パーミリアド, 만분율
    °, degrees, 度, 度, 도
    &, and, 和, アンド, 앤드
    @, at, 艾特, アット, 골뱅이
    #, hash, 井号, シャープ, 샵
    *, star, 星号, アスタリスク, 별표
    \, backslash, 反斜杠, バックスラッシュ, 역슬래시
    §, section, 章节, セクション, 섹션
    ¶, paragraph, 段落, 段落, 단락
    ©, copyright, 版权, コピーライト, 저작권
    →, to, 到, から, 에서
    ⇒, implies, 推出, ならば, 이면
    ⇔, if and only if, 等价于, 同値, 동치
    ←, left arrow, 左箭头, 左矢印, 왼쪽 화살표
    ↑, up, 上升, 上, 상승
    ↓, down, 下降, 下, 하락
    ♭, flat, 降, フラット, 플랫
    ♯, sharp, 升, シャープ, 샵
    ♮, natural, 还原, ナチュラル, 내추럴
    ○, circle, 圈, マル, 동그라미
    ◎, double circle, 双圈, 二重丸, 겹동그라미
    △, triangle, 三角形, 三角, 세모
    □, square, 方框, 四角, 네모
    ✓, check, 勾, チェック, 체크
    ✗, cross, 叉, バツ, 엑스
    ★, stars, 星, つ星, 성
    ♠, of spades, 黑桃, スペード, 스페이드
    ♣, of clubs, 梅花, クラブ, 클로버
    ♥, of hearts, 红桃, ハート, 하트
    ♦, of diamonds, 方块, ダイヤ, 다이아
    ⌀, diameter, 直径, 直径, 지름
    ⌘, command, 命令键, コマンド, 커맨드
    ⌥, option, 选项键, オプション, 옵션
"""
NAMES = dict(zip(("en", "zh", "ja", "ko"), columns(_TABLE), strict=True))
_SILENT = "`|~▪◦"  # Unicode files these under symbols
_FIRST_CJK = 0x3000  # from here on, a symbol is a picture or another form of an earlier one

SIGNS = frozenset(NAMES["en"]).union(
    char
    for char in map(chr, range(_FIRST_CJK))
    if unicodedata.category(char) in ("Sm", "Sc") and char not in _SILENT
)


def any_sign(signs: frozenset[str] = SIGNS) -> str:
    """A regular expression for one of the signs."""
    return f"[{re.escape(''.join(sorted(signs)))}]"


def english_name(sign: str) -> str:
    return NAMES["en"].get(sign) or unicodedata.name(sign).lower().removesuffix(" sign")
