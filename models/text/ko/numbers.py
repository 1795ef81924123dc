"""Numbers in Hangul: native numerals before the counters that take them, else Sino-Korean."""

import re

from stretto.models.text.cjk.units import code
from stretto.models.text.rules import START, Match, Rules, follows, precedes
from stretto.models.text.tables import any_of, word_set

_MYRIADS = ("", "만", "억", "조", "경")
_NATIVE_ONES = ("", "한", "두", "세", "네", "다섯", "여섯", "일곱", "여덟", "아홉")
_NATIVE_TENS = ("", "열", "스물", "서른", "마흔", "쉰", "예순", "일흔", "여든", "아흔")
_MONTHS = {"6": "유", "10": "시"}

_COUNTERS = word_set(
    "가지 갑 개 건 곡 곳 과목 군데 권 그루 그릇 글자 끼 달 대 마디 마리 명 모금 바퀴 발 방울 배 "
    "번 번째 벌 병 봉지 사람 살 상자 송이 숟가락 시 시간 쌍 알 자루 자리 잔 장 접시 조각 줄 채 척 "
    "칸 컵 켤레 큰술 통 판 편 포기"
)
# What may follow a counter in the same word. 3개월, 3달러 and 3시즌 only begin like counters.
_SUFFIXES = word_set(
    "가 간 경 과 까지 께 나 는 다 당 도 동안 라 랑 로 를 마다 만 면 밖에 반 보다 부터 뿐 씩 에 "
    "여 였 예 와 요 으로 은 을 의 이 인 일 입 전 정도 죠 짜리 째 쯤 처럼 하고 한테 후"
)
_NUMBERED_THINGS = word_set("게이트 국도 문제 방 버스 선수 아이언 창구 채널 출구 타자 트랙 홀")

_COUNTER = rf" ?({any_of(_COUNTERS)})(?=[^가-힣]|$|{any_of(_SUFFIXES)})"
_COUNTED = re.compile(_COUNTER)
_LABEL = re.compile(rf" ?(?:번 ?{any_of(_NUMBERED_THINGS)}|대 ?\d)")
_RANGE = re.compile(rf"{START}(\d{{1,2}}) ?[-~] ?(?=\d{{1,2}}{_COUNTER})")
_NUMBER = re.compile(r"((?<![가-힣])제 ?)?(\d++)(?:\.(\d++))?")


_NAMES = Rules(needs=r"\d")
_SERVICES = "11[0-9]|12[0-9]|1339|1366|1388|1393|1330|182|911|999"
_CALL = re.compile(r"(?:번호|전화|신고|긴급|국번 ?없이)[은는가:]? ?\Z")
_AFTER_SERVICE = re.compile(
    r"(?:번?(?:에|으?로|[을를이가])?) ?(?:신고|전화|연락|문의|구급|구조|상황실|대원|소방|안전|센터"
    r"|콜|부르|불러|불렀|출동|도착|누르|눌러|걸)"
)
_EVENT = re.compile(
    r" ?(?:전쟁|사변|동란|운동|혁명|민주|사건|사태|광복|테러|절|선언|항쟁|의거|대책|선거|공동|남북"
    r"|만세|참사|참전|부동산|쿠데타|군사|기념|때|당시)"
)
_DIVISIONS = word_set("권 장 편")
_BEFORE_DIVISION = re.compile(r"(?:[』》」>]|시리즈|교과서|교재|전집|복음|창세기|\d[권부]) ?\Z")
_AFTER_DIVISION = re.compile(
    r"(?:에서|에는|에 (?![\d만천])|부터|까지|의 (?:내용|주인공|줄거리|결말|제목|마지막|첫)"
    r"| ?\d+ ?(?:장|절|쪽|페이지|화)| 참[조고]|[이은] (?:출간|발매|나왔|개봉))"
)


@_NAMES.on(rf"{START}(?<![\d,-])(?:{_SERVICES})(?![\d-]|[.,]\d)")
def _service(match: Match) -> str | None:
    is_bare = match[0] in ("112", "114", "119") and precedes(_PARTICLE, match)
    is_called = precedes(_AFTER_SERVICE, match) or (
        follows(_CALL, match) and not precedes(_COUNTED, match)
    )
    return code(match[0], "ko") if is_bare or is_called else None


_PARTICLE = re.compile(
    r"(?:에|로|를|와|나|는|가|입니다|예요)?(?![가-힣%A-Za-z~]| ?[명원개년건회점호])"
)


@_NAMES.on(rf"{START}(?<!·)(1[0-2]|[1-9])([·.])([1-3]?\d)(?![\d·]|\.\d)")
def _event(match: Match) -> str | None:
    """A day that names an event: 6·25 is 육이오, but 12·12 is 십이십이."""
    month, mark, day = match.groups()
    is_far = mark == "·" and int(day) > int(month) + 2 and not precedes(_COUNTED, match)
    if not (is_far or precedes(_EVENT, match)):
        return None
    return _sino(month) + (_sino(day) if day == month or day.endswith("0") else code(day, "ko"))


def spell_names(text: str) -> str:
    """Spells the numbers that are names, and leaves the rest."""
    return _NAMES.apply(text)


def repeat_counters(text: str) -> str:
    """3~5개 becomes 3개~5개, so that both ends get the same kind of numeral."""
    return _RANGE.sub(r"\1\2~", text)


def spell_numbers(text: str) -> str:
    return _NUMBER.sub(_number, text)


def _number(match: re.Match[str]) -> str:
    ordinal, whole, decimals = match.groups("")
    text, end = match.string, match.end()
    if decimals:
        tail = code(decimals, "ko").replace("공", "영")
        return f"{ordinal}{_sino(whole)} 쩜 {tail}"
    if len(whole) == 2 and text[end : end + 1] in ("월", "일", "시", "분", "초"):
        whole = str(int(whole))
    if text.startswith("월", end) and whole in _MONTHS:
        return ordinal + _MONTHS[whole]
    is_count = not (ordinal or _LABEL.match(text, end) or text.endswith("분의 ", 0, match.start()))
    if is_count and len(whole) <= 2 and whole[0] != "0":
        counted = _COUNTED.match(text, end)
        if (
            counted
            and not _is_division(match, counted)
            and (native := _native(int(whole), counted[1]))
        ):
            return native
    return ordinal + _sino(whole)


def _is_division(number: Match, counter: Match) -> bool:
    """Whether 3권 is the third volume, and not three books."""
    has_cue = follows(_BEFORE_DIVISION, number) or precedes(_AFTER_DIVISION, counter)
    return counter[1] in _DIVISIONS and has_cue


def _native(number: int, counter: str) -> str | None:
    """None where the counter takes Sino-Korean after all: 14시 on a timetable, 20대 as an age."""
    if (counter == "시" and number > 12) or (counter == "대" and number % 10 == 0):
        return None
    if counter == "번째" and number == 1:
        return "첫"
    return "스무" if number == 20 else _NATIVE_TENS[number // 10] + _NATIVE_ONES[number % 10]


def _sino(digits: str) -> str:
    if digits == "0":
        return "영"
    if digits[0] == "0" or len(digits) > 4 * len(_MYRIADS):
        return code(digits, "ko")
    number = int(digits)
    groups = [(number // 10_000**power % 10_000, name) for power, name in enumerate(_MYRIADS)]
    said = "".join(_below_myriad(group) + name for group, name in reversed(groups) if group)
    return said[1:] if said.startswith("일만") else said


def _below_myriad(number: int) -> str:
    places = zip(f"{number:04}", ("천", "백", "십", ""), strict=True)
    return "".join(
        place if digit == "1" and place else code(digit, "ko") + place
        for digit, place in places
        if digit != "0"
    )
