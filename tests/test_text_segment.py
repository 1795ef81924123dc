import random
from itertools import islice

import pytest

from stretto.models.text import segment
from stretto.models.text.segment import split


@pytest.mark.parametrize(
    "segments",
    [
        ["The sun rose.", "Was it early?", "Yes!"],
        ["Dr. Reyes paid $3.50 for 1,200 stamps in the U.S. at 9:45.", "He was 40.", "Bob left."],
        ["J. K. Rowling met Mr. Li, e.g. on Jan. 5 at 3 p.m. sharp.", "Really."],
        ["She lives in the U.S.", "He does not."],
        ["Get v1.4.2 from https://example.com/a?b=1.5!c.", "See fig. 3 there."],
        ['"Why?" she asked.', '"Wait... what?!"', "He left."],
        ["lower case too.", "it still ends."],
        ["... Hello. 🎉 !!", "Bye. 👋"],
        ["天亮了。", "“真的吗？”", "是的！"],
    ],
)
def test_sentences(segments):
    assert list(split(" ".join(segments))) == segments


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_blocks_end_a_segment_and_wrapped_lines_do_not(newline):
    text = "# Title\nA wrapped\nsentence\n\nList:\n- one\n- two\n1. First\n2. Second"
    expected = [
        "# Title",
        "A wrapped\nsentence",
        "List:",
        "- one",
        "- two",
        "1. First",
        "2. Second",
    ]
    assert list(split(text.replace("\n", newline))) == [s.replace("\n", newline) for s in expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one two three, four five six", ["one two three,", "four five six"]),
        ("one two three four five six", ["one two three four", "five six"]),
        ("they have won $5 million", ["they have won", "$5 million"]),
        ("we then met Dr. Reyes there", ["we then met", "Dr. Reyes there"]),
        ("a" * 45, ["a" * 20, "a" * 20, "a" * 5]),
    ],
)
def test_a_long_sentence_is_cut_at_the_best_place(text, expected):
    assert list(split(text, limit=20)) == expected


@pytest.mark.parametrize("text", ["", " \n", "?!...", "🙂" * 500, "---\n\n<br>"])
def test_nothing_to_say_gives_no_segments(text):
    assert list(split(text)) == []


def test_a_limit_under_one_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        next(split("Hello.", limit=0))


def test_only_the_text_asked_for_is_examined(monkeypatch):
    seen = []
    monkeypatch.setattr(segment, "has_speech", lambda piece: seen.append(piece) or True)
    assert list(islice(split("Go on. " * 1000), 2)) == ["Go on.", "Go on."]
    assert len(seen) == 3


def test_no_word_is_lost_or_cut_and_no_segment_is_too_long():
    words = [
        "cat",
        "The",
        "Dr.",
        "U.S.",
        "3.14",
        "$1,200",
        "9:45",
        "a.io/b?c",
        "don't",
        "天亮",
        "7.",
    ]
    gaps = [" ", " ", " ", ". ", ", ", "?! ", "\n", "\n\n", "\r\n- ", " … ", " 🎉 ", '." ', "。 "]
    rng = random.Random(0)
    for _ in range(500):
        chosen = rng.choices(words, k=rng.randrange(1, 40))
        text = "".join(word + rng.choice(gaps) for word in chosen)
        limit = rng.randrange(12, 120)
        segments = list(split(text, limit))
        assert all(len(piece) <= limit and spoken(piece) for piece in segments), text
        assert [word for piece in segments for word in spoken(piece)] == spoken(text), text


def spoken(text):
    return [word for word in text.split() if any(map(str.isalnum, word))]
