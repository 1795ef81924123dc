"""The warm front end: one sentence, and how its time grows with the text's length.

Arguments name the languages to time; the default is English.
"""

import statistics
import sys
import time
from pathlib import Path

from stretto.models.text.frontend import FrontEnd, segments

SENTENCES = {
    "en": "On March 3, Dr. Reyes paid $12.50 for a ticket and walked home slowly through the quiet "
    "town before dawn.",
    "zh": "3月5日那天，他花120元买了一张票，天亮前慢慢走回了家。",
    "ja": "3月5日、彼は1,200円で切符を買い、夜明け前に歩いて帰った。",
    "ko": "3월 5일에 그는 12,000원짜리 표를 사고 새벽에 집으로 걸어갔다.",
    "yue": "3月5號嗰日，佢用120蚊買咗張飛，天光之前慢慢行返屋企。",
}
ENGLISH = (Path(__file__).parents[1] / "tests" / "sentences.txt").read_text().replace("\n", " ")
TEXTS = {
    "en": ENGLISH,
    "zh": "傍晚时分，大家陆续回家，街道又安静下来。今年的产量提高了18%，银行的行长很高兴。",
    "ja": "今朝は雨が降っていたので、バスで駅まで行きました。りんごを3個買いました。",
    "ko": "오늘 아침에는 비가 와서 버스를 탔습니다. 사과 3개와 책 20권을 샀어요. ",
    "yue": "今朝落大雨，我搭巴士返工。我買咗3個橙同12隻蛋。",
}
SHORT, LONG, ROUNDS = 5_000, 50_000, 7


def milliseconds(front_end, text, mode):
    """All that a request does to its text."""
    began = time.thread_time()
    mode = front_end.check(text, mode)
    for segment in segments(text, mode):
        front_end.read(segment.text, mode, closed=True)
    return 1000 * (time.thread_time() - began)


def growth(front_end, unit, mode):
    """Median times of a short and a long text. Repeating the short one gives both equal noise."""
    short, long = ((unit * (size // len(unit) + 1))[:size] for size in (SHORT, LONG))
    rounds = [
        (
            statistics.mean(milliseconds(front_end, short, mode) for _ in range(LONG // SHORT)),
            milliseconds(front_end, long, mode),
        )
        for _ in range(ROUNDS)
    ]
    return map(statistics.median, zip(*rounds, strict=True))


def main(languages):
    front_end = FrontEnd()
    front_end.warm(languages)
    print("Medians in ms of CPU time")
    for language in languages:
        times = (milliseconds(front_end, SENTENCES[language], language) for _ in range(200))
        print(f"{language:9} one sentence {statistics.median(times):6.2f}")
    print(f"language  punctuation {SHORT:>7,} {LONG:>7,}  ratio")
    for language in languages:
        bare = "".join(char for char in TEXTS[language] if char.isalnum() or char == " ")
        for label, unit in (("with", TEXTS[language]), ("without", bare)):
            short, long = growth(front_end, unit, language)
            print(f"{language:9} {label:11} {short:7.0f} {long:7.0f} {long / short:6.1f}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["en"])
