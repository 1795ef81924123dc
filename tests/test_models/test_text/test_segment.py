import random
from itertools import islice

import pytest

from stretto.models.text import segment
from stretto.models.text.frontend import segments

METHODS = [None, *(f"cut{index}" for index in range(6))]


def split(text, limit=segment.LIMIT):
    return (piece.text for piece in segment.split(text, limit))


def streamed(text):
    """The pieces that `complete` releases when the text arrives one character at a time."""
    pieces, buffer = [], ""
    for char in text:
        buffer += char
        if ready := segment.complete(buffer, first=not pieces):
            pieces.append(buffer[:ready].strip())
            buffer = buffer[ready:]
    return [*pieces, buffer.strip()]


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
        ["「本当？」と彼は聞いた。", "はい。"],
        ["2024. 6. 9. 서울에서 만나요.", "좋아요!"],
        ["Read [Part one. The start](https://a.io/b) now.", "Go."],
    ],
)
def test_sentences(segments):
    assert list(split(" ".join(segments))) == segments


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_headings_and_labels_are_blocks(newline):
    lines = ["Chapter 3", "Late", "### 1. Points", "**Plan**", "Rest", "**Step 1:** Mix Vol. II"]
    assert list(split(newline.join(lines))) == lines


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
        ("我们的朋友今天来", ["我们的", "朋友今天来"]),
        ("好好好好好12345元", ["好好好好好", "12345元"]),
        ("東京駅に到着した", ["東京駅に", "到着した"]),
        (
            "see https://example.com/a/long/path now",
            ["see", "https://example.com/a/long/path", "now"],
        ),
        ("[a link](https://example.com/a) ok", ["[a link](https://example.com/a)", "ok"]),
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
        assert all(segment.size(piece) <= limit and spoken(piece) for piece in segments), text
        assert [word for piece in segments for word in spoken(piece)] == spoken(text), text


def spoken(text):
    return [word for word in text.split() if any(map(str.isalnum, word))]


def test_unspaced_sentences():
    assert list(split("我有3.5个.你呢?好的！１，２００円。")) == [
        "我有3.5个.",
        "你呢?",
        "好的！",
        "１，２００円。",
    ]


@pytest.mark.parametrize(
    "segments",
    [
        ["Well, when it rains,", "we stay indoors, read old books and drink a great deal of tea."],
        ["On March 3, 2021,", "the council met for the first time in its new hall by the river."],
        ["A short one, with a comma, stays whole."],
        ["A long first sentence stays whole if its only comma comes at the very end, too."],
        ["傍晚时分，", "大家陆续回家，街道又安静下来，只有路灯还亮着。"],
        ["Yes.", "When it rains, we stay indoors, read old books and drink a great deal of tea."],
    ],
)
def test_only_the_first_segment_is_cut_short(segments):
    assert list(split(" ".join(segments))) == segments


@pytest.mark.parametrize("method", METHODS[1:])
def test_no_method_cuts_inside_an_expression(method):
    sentence = "Dr. Li paid $1,200.50 on March 3, 2021 at 9:45 for v1.2 of https://a.io/b?c=1,2 "
    text = sentence * 5
    assert [piece.text for piece in segments(text, "en", method)] == [text.strip()]


@pytest.mark.parametrize(
    "pieces",
    [
        ["Sure, I can help,", "and gladly, too.", "Pi is 3.14.", "Dr. Li knows.", "End"],
        ["It is in the U.S.", "Then see fig. 3 at https://a.io/b.c?d.", "More"],
        ["It is the U.S. Theatre of March 3, 2021,", "no less"],
        ['"Why?" she asked.', "See [One. Two](x) here.", "Bye."],
        ["好的，我来看看，", "价格是3.5元，不贵！", "还有"],
    ],
)
def test_growing_text_is_released_at_safe_places(pieces):
    assert streamed(" ".join(pieces)) == pieces


def test_growing_text_releases_every_whole_sentence_and_nothing_silent():
    assert segment.complete("One. Two. Thr", first=False) == len("One. Two.")
    assert segment.complete("One. Two. Thr", first=True) == len("One.")
    assert segment.complete("It is 3.", first=True) == 0
    assert segment.complete("... 🎉! ", first=True) == 0


@pytest.mark.parametrize("word", ["word ", "字", "x"])
def test_the_wait_for_punctuation_is_bounded(word):
    text = word * (350 // segment.size(word))
    first, *later = pieces = streamed(text)
    assert segment.size(first) <= 100
    assert max(map(segment.size, later)) <= segment.LIMIT
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("amount", ["20°C", "350°F", "20℃", "20 °C", "20° C", "5 V", "60 W", "2 L"])
def test_a_unit_is_no_initial(amount):
    sentences = [f"It is {amount}.", "Bring a coat."]
    assert [each.text for each in segment.split(" ".join(sentences))] == sentences
