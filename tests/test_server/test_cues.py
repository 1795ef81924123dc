"""Subtitles from word times."""

import random
import re

import pytest

from stretto.engine import Passage, Word
from stretto.server.books.cues import LINE, LONGEST, SHORTEST, of_passage
from stretto.server.subtitles import srt, vtt


def cues(text, seconds_per_character=0.06, pattern=r"\S+"):
    """As if every character took the same time, with a pause at the end."""
    words = [
        Word(*(seconds_per_character * i for i in word.span()), *word.span(), word[0], False)
        for word in re.finditer(pattern, text)
    ]
    return list(of_passage(text, words, 10, 10 + words[-1].end + 1))


def test_cues_and_lines_end_where_the_sense_does():
    text = (
        "No. When the tide turned at last, Dr. Reyes walked down to the harbor with her brother, "
        "and they counted the boats that had come home. It was a long way back."
    )
    assert [cue.text for cue in cues(text)] == [
        "No. When the tide turned at last,",
        "Dr. Reyes walked down to the harbor\nwith her brother,",
        "and they counted the boats\nthat had come home.",
        "It was a long way back.",
    ]


@pytest.mark.parametrize("pace", [0.03, 0.06, 0.2])
def test_every_word_is_shown_once_within_the_limits(pace):
    rng = random.Random(0)
    for _ in range(10):
        words = [
            "x" * rng.randint(1, 12) + rng.choice(["", "", "", "", ",", "."]) for _ in range(60)
        ]
        found = cues(text := " ".join(words), pace)
        assert " ".join(cue.text for cue in found).split() == words
        position, clock = 0, 0
        for cue in found:
            lines = cue.text.split("\n")
            assert len(lines) <= 2 and max(map(len, lines)) <= LINE
            assert SHORTEST - 1e-9 <= cue.end - cue.start <= LONGEST + 1e-9
            assert clock <= cue.start == pytest.approx(10 + pace * position)
            position, clock = position + len(cue.text) + 1, cue.end
        assert position == len(text) + 1


def test_wide_characters_and_endless_words_fit_the_lines():
    chinese = (
        "天亮以后，我们沿着海边的小路慢慢地走到了港口，看见许多渔船已经回来了，「真好啊！」他说。"
        * 2
    )
    found = cues(chinese, 0.2, r"「?\w\W*?(?=[\w「]|$)")
    lines = [line for cue in found for line in cue.text.split("\n")]
    assert "".join(lines) == chinese and max(map(len, lines)) <= LINE // 2
    assert all(line[-1] in "，。！」" for line in lines)
    lines = [line for cue in cues("x" * 200) for line in cue.text.split("\n")]
    assert "".join(lines) == "x" * 200 and max(map(len, lines)) <= LINE


def test_a_long_silence_ends_a_cue():
    text = 'Wait <break time="3s"/> for it'
    words = [Word(0, 0.4, 0, 4, "Wait", False), Word(3.4, 3.6, 24, 27, "for", False)]
    words.append(Word(3.6, 3.8, 28, 30, "it", False))
    assert list(of_passage(text, words, 0, 4)) == [Passage(0, 1, "Wait"), Passage(3.4, 4, "for it")]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("# A **bold** [long link](http://a.io/b).", "A bold long link."),
        ("> - <b>Tom</b>, `x_y` &amp;<br>_Ann_.", "Tom, x_y & Ann."),
        ("| a | b |\n|---|---|", "a b"),
        ("你好，“5 m²” < 3 * 4！", "你好，“5 m²” < 3 * 4！"),
        ('<voice name="ann">It is <spell>AB</spell>.</voice>', "It is AB."),
    ],
)
def test_a_cue_has_no_markup_and_keeps_its_other_characters(written, shown):
    assert [cue.text for cue in cues(written)] == [shown]


def test_a_cues_text_cannot_start_another_cue():
    cue = Passage(3599.9996, 3725.25, "a <i>\n\n--> b.")
    assert srt([cue]) == "1\n01:00:00,000 --> 01:02:05,250\na <i>\n→ b.\n\n"
    assert vtt([cue], ()) == "WEBVTT\n\n01:00:00.000 --> 01:02:05.250\na &lt;i&gt;\n--&gt; b.\n\n"
