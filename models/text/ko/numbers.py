"""Numbers in Hangul: native numerals before the counters that take them, else Sino-Korean."""

import re

from stretto.models.text.rules import START
from stretto.models.text.tables import any_of, word_set

DIGITS = "공일이삼사오육칠팔구"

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


def repeat_counters(text: str) -> str:
    """3~5개 becomes 3개~5개, so that both ends get the same kind of numeral."""
    return _RANGE.sub(r"\1\2~", text)


def spell_numbers(text: str) -> str:
    return _NUMBER.sub(_number, text)


def _number(match: re.Match[str]) -> str:
    ordinal, whole, decimals = match.groups("")
    text, end = match.string, match.end()
    if decimals:
        tail = "".join("영" if digit == "0" else DIGITS[int(digit)] for digit in decimals)
        return f"{ordinal}{_sino(whole)} 쩜 {tail}"
    if len(whole) == 2 and text[end : end + 1] in ("월", "일", "시", "분", "초"):
        whole = str(int(whole))
    if text.startswith("월", end) and whole in _MONTHS:
        return ordinal + _MONTHS[whole]
    if not ordinal and len(whole) <= 2 and whole[0] != "0" and not _LABEL.match(text, end):
        counted = _COUNTED.match(text, end)
        if counted and (native := _native(int(whole), counted[1])):
            return native
    return ordinal + _sino(whole)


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
        return "".join(DIGITS[int(digit)] for digit in digits)
    number = int(digits)
    groups = [(number // 10_000**power % 10_000, name) for power, name in enumerate(_MYRIADS)]
    said = "".join(_below_myriad(group) + name for group, name in reversed(groups) if group)
    return said[1:] if said.startswith("일만") else said


def _below_myriad(number: int) -> str:
    places = zip(f"{number:04}", ("천", "백", "십", ""), strict=True)
    return "".join(
        place if digit == "1" and place else DIGITS[int(digit)] + place
        for digit, place in places
        if digit != "0"
    )
