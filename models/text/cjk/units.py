"""Units, currencies and digits in Chinese, Japanese and Korean. A `{}` stands for the number."""

from stretto.models.text.tables import any_of, columns

_UNITS = """
    mm, 毫米, ミリメートル, 밀리미터
    cm, 厘米, センチメートル, 센티미터
    dm, 分米, デシメートル, 데시미터
    m, 米, メートル, 미터
    km, 公里, キロメートル, 킬로미터
    nm, 纳米, ナノメートル, 나노미터
    μm, 微米, マイクロメートル, 마이크로미터
    ft, 英尺, フィート, 피트
    ha, 公顷, ヘクタール, 헥타르
    ng, 纳克, ナノグラム, 나노그램
    μg, 微克, マイクログラム, 마이크로그램
    ug, 微克, マイクログラム, 마이크로그램
    mg, 毫克, ミリグラム, 밀리그램
    g, 克, グラム, 그램
    kg, 千克, キログラム, 킬로그램
    t, 吨, トン, 톤
    lb, 磅, ポンド, 파운드
    oz, 盎司, オンス, 온스
    μL, 微升, マイクロリットル, 마이크로리터
    mL, 毫升, ミリリットル, 밀리리터
    dL, 分升, デシリットル, 데시리터
    L, 升, リットル, 리터
    l, 升, リットル, 리터
    cc, 毫升, シーシー, 시시
    mol, 摩尔, モル, 몰
    mmol, 毫摩尔, ミリモル, 밀리몰
    μmol, 微摩尔, マイクロモル, 마이크로몰
    umol, 微摩尔, マイクロモル, 마이크로몰
    nmol, 纳摩尔, ナノモル, 나노몰
    pmol, 皮摩尔, ピコモル, 피코몰
    pg, 皮克, ピコグラム, 피코그램
    U/L, 单位每升, 単位毎リットル, 유닛 퍼 리터
    mIU, 毫国际单位, ミリ国際単位, 밀리국제단위
    IU, 国际单位, 国際単位, 국제단위
    ns, 纳秒, ナノ秒, 나노초
    μs, 微秒, マイクロ秒, 마이크로초
    ms, 毫秒, ミリ秒, 밀리초
    s, 秒, 秒, 초
    min, 分钟, 分, 분
    h, 小时, 時間, 시간
    km/h, 公里每小时, 時速{}キロメートル, 시속 {} 킬로미터
    km/s, 公里每秒, 秒速{}キロメートル, 초속 {} 킬로미터
    m/s, 米每秒, 秒速{}メートル, 초속 {} 미터
    mph, 英里每小时, 時速{}マイル, 시속 {} 마일
    r/min, 转每分钟, 回転毎分, 아르피엠
    rpm, 转每分钟, 回転毎分, 아르피엠
    Hz, 赫兹, ヘルツ, 헤르츠
    kHz, 千赫, キロヘルツ, 킬로헤르츠
    MHz, 兆赫, メガヘルツ, 메가헤르츠
    GHz, 吉赫, ギガヘルツ, 기가헤르츠
    W, 瓦, ワット, 와트
    w, 瓦, ワット, 와트
    kW, 千瓦, キロワット, 킬로와트
    MW, 兆瓦, メガワット, 메가와트
    GW, 吉瓦, ギガワット, 기가와트
    Wh, 瓦时, ワット時, 와트시
    kWh, 千瓦时, キロワット時, 킬로와트시
    V, 伏, ボルト, 볼트
    kV, 千伏, キロボルト, 킬로볼트
    mA, 毫安, ミリアンペア, 밀리암페어
    mAh, 毫安时, ミリアンペア時, 밀리암페어시
    Ω, 欧姆, オーム, 옴
    dB, 分贝, デシベル, 데시벨
    kJ, 千焦, キロジュール, 킬로줄
    cal, 卡, カロリー, 칼로리
    kcal, 千卡, キロカロリー, 킬로칼로리
    Pa, 帕, パスカル, 파스칼
    hPa, 百帕, ヘクトパスカル, 헥토파스칼
    kPa, 千帕, キロパスカル, 킬로파스칼
    MPa, 兆帕, メガパスカル, 메가파스칼
    mmHg, 毫米汞柱, ミリメートル水銀柱, 밀리미터 수은주
    Mbps, 兆比特每秒, メガビーピーエス, 메가비피에스
    Gbps, 吉比特每秒, ギガビーピーエス, 기가비피에스
    MB/s, 兆字节每秒, メガバイト毎秒, 초당 {} 메가바이트
    GB/s, 吉字节每秒, ギガバイト毎秒, 초당 {} 기가바이트
    %p, 个百分点, パーセントポイント, 퍼센트포인트
    °C, 度, 度, {}도
    °F, 华氏度, 華氏{}度, 화씨 {}도
    °, 度, 度, {}도
"""
_CURRENCIES = """
    ¥, 元, 円, 엔
    $, 美元, ドル, 달러
    €, 欧元, ユーロ, 유로
    £, 英镑, ポンド, 파운드
    ₩, 韩元, ウォン, 원
    ₽, 卢布, ルーブル, 루블
    ₹, 卢比, ルピー, 루피
    ₺, 里拉, リラ, 리라
    ₫, 越南盾, ドン, 동
    ₱, 比索, ペソ, 페소
    ฿, 泰铢, バーツ, 바트
    ₿, 比特币, ビットコイン, 비트코인
    ¢, 美分, セント, 센트
    US$, 美元, 米ドル, 달러
    HK$, 港元, 香港ドル, 홍콩 달러
    NT$, 新台币, 台湾ドル, 대만 달러
    A$, 澳元, 豪ドル, 호주 달러
    C$, 加元, カナダドル, 캐나다 달러
    S$, 新加坡元, シンガポールドル, 싱가포르 달러
    RMB, 元人民币, 人民元, 위안
    CNY, 元人民币, 人民元, 위안
    JPY, 日元, 円, 엔
    MOP, 澳门元, パタカ, 파타카
    CHF, 瑞士法郎, スイスフラン, 스위스 프랑
"""
_SAME_CURRENCY = {
    "$": "USD",
    "€": "EUR",
    "£": "GBP",
    "₩": "KRW",
    "₽": "RUB",
    "₹": "INR",
    "฿": "THB",
    "HK$": "HKD",
    "NT$": "TWD NTD",
    "A$": "AUD AU$",
    "C$": "CAD CA$ CAD$",
    "S$": "SGD",
    "RMB": "rmb RMB¥ CN¥",
    "JPY": "JP¥ J¥ JPY¥",
}
_POWERS = {"zh": ("平方", "立方"), "ja": ("平方", "立方"), "ko": ("제곱", "세제곱")}


def _with_variants(units: dict[str, str], powers: tuple[str, str]) -> dict[str, str]:
    areas = {
        length + caret + power: prefix + units[length]
        for length in ("mm", "cm", "dm", "m", "km")
        for caret in ("", "^")
        for power, prefix in zip("23", powers, strict=True)
    }
    long = (
        unit
        for unit in units
        if len(unit) > 2 or unit in ("km", "cm", "kg", "mL", "dL", "Hz", "kW", "kV", "%p")
    )
    cases = {
        case(unit): units[unit]
        for unit in long
        for case in (str.lower, str.upper, str.capitalize)
        if unit.isascii()
    }
    return cases | areas | units


UNITS = {
    language: _with_variants(units, powers)
    for (language, powers), units in zip(_POWERS.items(), columns(_UNITS), strict=True)
}
CURRENCIES = {
    language: names
    | {code: names[sign] for sign, codes in _SAME_CURRENCY.items() for code in codes.split()}
    for language, names in zip(_POWERS, columns(_CURRENCIES), strict=True)
}
# As they are said in a telephone number or another code.
DIGITS = {
    "zh": list("零幺二三四五六七八九"),
    "yue": list("零一二三四五六七八九"),
    "ja": ["ゼロ", "イチ", "ニー", "サン", "ヨン", "ゴー", "ロク", "ナナ", "ハチ", "キュー"],
    "ko": list("공일이삼사오육칠팔구"),
}

# Patterns, which are the same for the three languages.
UNIT = any_of(UNITS["zh"])
DIVISOR = rf"(?:{UNIT}|d)(?:\^2)?(?![A-Za-z])"
CURRENCY = any_of(CURRENCIES["zh"])
MERIDIEM = r"(?P<half>[AaPp])(?:\.[Mm]\.?|[Mm])(?![A-Za-z])"


def code(digits: str, language: str) -> str:
    return "".join(DIGITS[language][int(digit)] for digit in digits)


def divisor(unit: str, language: str) -> str:
    """The name of what follows the slash in mg/d or m/s^2."""
    day, squared = {"zh": ("天", "平方{}"), "ja": ("日", "{}毎{}"), "ko": ("일", "{} 제곱")}[
        language
    ]
    names = UNITS[language] | {"d": day}
    if unit in names:
        return names[unit].replace("{}", "")
    name = names[unit.removesuffix("^2")]
    return squared.replace("{}", name)
