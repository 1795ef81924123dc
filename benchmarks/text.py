"""The warm front end: one English sentence, and how its time grows with the text's length."""

import statistics
import time
from pathlib import Path

from stretto.models.text.frontend import FrontEnd

SENTENCE = (
    "On March 3, Dr. Reyes paid $12.50 for a ticket and walked home slowly through the quiet "
    "town before dawn."
)
ENGLISH = (Path(__file__).parents[1] / "tests" / "sentences.txt").read_text().replace("\n", " ")
TEXTS = {
    "en": ENGLISH,
    "zh": "傍晚时分，大家陆续回家，街道又安静下来。今年的产量提高了18%，银行的行长很高兴。",
    "ja": "今朝は雨が降っていたので、バスで駅まで行きました。りんごを3個買いました。",
    "ko": "오늘 아침에는 비가 와서 버스를 탔습니다. 사과 3개와 책 20권을 샀어요. ",
    "yue": "今朝落大雨，我搭巴士返工。我買咗3個橙同12隻蛋。",
}
SHORT, LONG, ROUNDS = 5_000, 50_000, 3


def milliseconds(front_end, text, mode):
    """All that a request does to its text."""
    began = time.perf_counter()
    mode = front_end.check(text, mode)
    for segment in front_end.segments(text, mode):
        front_end.read(segment.text, mode, closed=True)
    return 1000 * (time.perf_counter() - began)


def main():
    front_end = FrontEnd()
    front_end.warm(TEXTS)
    sentence = statistics.median(milliseconds(front_end, SENTENCE, "auto") for _ in range(200))
    print(f"{len(SENTENCE.split())}-word English sentence: {sentence:.2f} ms (median)")
    print(f"Best of {ROUNDS}, in ms\nlanguage  punctuation {SHORT:>7,} {LONG:>7,}  ratio")
    for language, marked in TEXTS.items():
        bare = "".join(char for char in marked if char.isalnum() or char == " ")
        for label, unit in (("with", marked), ("without", bare)):
            texts = [(unit * (size // len(unit) + 1))[:size] for size in (SHORT, LONG)]
            rounds = [[milliseconds(front_end, t, language) for t in texts] for _ in range(ROUNDS)]
            short, long = map(min, zip(*rounds, strict=True))
            print(f"{language:9} {label:11} {short:7.0f} {long:7.0f} {long / short:6.1f}")


if __name__ == "__main__":
    main()
