"""Reduces written Korean to what is said: Hangul syllables, spaces and marks."""

import re

from stretto.models.text.cjk.characters import name_letters, plain, repeats_written_out
from stretto.models.text.cjk.wording import Wording
from stretto.models.text.ko import numbers
from stretto.models.text.ko.morphemes import analyse
from stretto.models.text.plain import IDEOGRAPHS
from stretto.models.text.tables import word_map

_WORDING = Wording(
    language="ko",
    space=" ",
    date=("년", "월", "일"),
    time=("시", "분", "초"),
    weekdays="월화수목금토일",
    weekday_suffix="요일",
    before_date="마감|기한|날짜|일정|일시|생일|예정|출시|오늘|내일",
    after_date="부터|까지|에? ?(?:출시|개최|마감|개봉|시작)",
    after_fraction=(
        "이[상하]|정도|가량|컵|개|배|크기|수준|큰술|작은술|[을를] 차지|의 확률|로 (?:줄|감소)"
    ),
    halves_of_day=("오전", "오후"),
    after_thousands=("년", "원", "명"),
    before_minus="은는",
    myriads="천만억조",
    point="쩜",
    fraction="분의",
    versus="대",
    through="에서",
    minus="마이너스",
    cents="센트",
    per=" 퍼 {}",
    power="의 {} 제곱",
    percent="퍼센트",
    sizes=word_map("KB 킬로바이트, MB 메가바이트, GB 기가바이트, TB 테라바이트"),
    operators=word_map("+ 더하기, − 빼기, × 곱하기, ÷ 나누기, = 이퀄"),
)
_LETTERS = word_map(
    "a 에이, b 비, c 시, d 디, e 이, f 에프, g 지, h 에이치, i 아이, j 제이, k 케이, l 엘, m 엠, "
    "n 엔, o 오, p 피, q 큐, r 아르, s 에스, t 티, u 유, v 브이, w 더블유, x 엑스, y 와이, z 제트, "
    "α 알파, β 베타, γ 감마, δ 델타, θ 세타, λ 람다, μ 뮤, π 파이, σ 시그마, ω 오메가"
)
_CONSONANTS = word_map(
    "ㄱ 기역, ㄲ 쌍기역, ㄴ 니은, ㄷ 디귿, ㄸ 쌍디귿, ㄹ 리을, ㅁ 미음, ㅂ 비읍, ㅃ 쌍비읍, "
    "ㅅ 시옷, ㅆ 쌍시옷, ㅇ 이응, ㅈ 지읒, ㅉ 쌍지읒, ㅊ 치읓, ㅋ 키읔, ㅌ 티읕, ㅍ 피읖, ㅎ 히읗"
)
_VOWELS = {chr(0x1161 + index): chr(ord("아") + 28 * index) for index in range(21)}
# Words in Latin letters go to English. These names are for the letters that are left behind.
_NAMES = (
    _WORDING.signs | _LETTERS | _VOWELS | {plain(jamo): name for jamo, name in _CONSONANTS.items()}
)

_LAUGHTER = re.compile(plain("[ㅋㅎ]{2,}"))
_LAUGHS = str.maketrans(plain("ㅋㅎ"), "크흐")
_TEARS = re.compile("[\u116e\u1172\u1173](?:[._]?[\u116e\u1172\u1173])+")  # ㅠㅠ, ㅜ.ㅜ, ㅡㅡ
_MIDDLE_DOT = str.maketrans("\u119e・", "··")  # the old vowel ㆍ is typed for it
_CROSS = re.compile(r"(?<![\d×])×(?=[를는가로와표,.)]| 표|\Z)|(?<=[○△×])×")
_GLOSS = re.compile(rf"(?<=[가-힣])\([{IDEOGRAPHS}]++\)")
_HANJA = re.compile(f"[{IDEOGRAPHS}]+")


def normalize(text: str) -> str:
    """Hangul, spaces and marks, with numbers, signs and hanja spelled out.

    Raises `InputError` for words in another script, rather than leave them out.
    """
    text = _TEARS.sub("", repeats_written_out(plain(text)).translate(_MIDDLE_DOT))
    text = _LAUGHTER.sub(lambda match: match[0].translate(_LAUGHS), text)
    text = _HANJA.sub(_read_hanja, _GLOSS.sub("", text))
    text = _WORDING.rules.apply(numbers.repeat_counters(numbers.spell_names(text)))
    text = numbers.spell_numbers(_CROSS.sub("✗", text))
    return re.sub(" +", " ", name_letters(text, _NAMES, "가-힣", "Korean"))


def _read_hanja(match: re.Match[str]) -> str:
    """Those that the dictionary lacks stay, to be refused with the other scripts."""
    return "".join(m.text if m.reading == "*" else m.reading for m in analyse(match[0]))
