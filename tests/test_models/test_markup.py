"""Tags to runs of plain text, and the way back to the caller's text."""

import random

import pytest

from stretto.engine import InputError
from stretto.models.text import markup, words
from stretto.models.text.frontend import FrontEnd
from stretto.models.text.markup import Break, Parser, Style


def parsed(text, **options):
    """Seconds for a break, and a run's text, with its style unless that is the default."""
    return [
        item.seconds
        if isinstance(item, Break)
        else item.text.strip()
        if item.style == Style()
        else (item.text.strip(), *item.style)
        for item in Parser(**options).feed(text, last=True)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('One. <break time="500ms"/> Two.', ["One.", 0.5, "Two."]),
        ("One<BREAK time='1.5s' />two", ["One,", 1.5, "two"]),
        ("<break time=1s/>One<break time=“2s”>.", [1, "One.", 2]),
        ('One <break/><break strength="x-strong"></break> two', ["One,", 1.5, "two"]),
        ('A <speed ratio="1.5"/>fast. On<speed ratio="1"/>', ["A,", ("fast. On,", 1.5, 1, None)]),
        ('<volume ratio="0.5">Hush.</volume> Loud.', [("Hush.", 1, 0.5, None), "Loud."]),
        ('Go <prosody rate="slow">now</prosody>! Yes', ["Go,", ("now!", 0.8, 1, None), "Yes"]),
        (
            '<prosody rate="200%"><prosody rate="-25%" volume="-20dB">A.</prosody>B.',
            [("A.", 1.5, 0.1, None), ("B.", 2, 1, None)],
        ),
        ('It is <prosody pitch="high">high</prosody> up.', ["It is high up."]),
        ('<?xml version="1.0"?><speak><p><s>One</s><s>Two</s></p></speak>', ["One", "Two"]),
        ("Code <spell>ab12v</spell>, okay?", ["Code A B, 1 2, V, okay?"]),
        ("<spell>a.b@c 7</spell>", ["A dot B at C, 7"]),
        ('<say-as interpret-as="digits">3.14</say-as>', ["3 point 1 4"]),
        ('<say-as interpret-as="telephone">+1 (55) 5-01</say-as>', ["plus 1, 5 5, 5, 0 1"]),
        ('On <say-as interpret-as="date">May 5</say-as>.', ["On May 5."]),
        ('5<sub alias="kilos > pounds">kg</sub> each', ["5 kilos > pounds each"]),
        ("H<sub>2</sub>O", ["H2O"]),
        ('Hi.<emotion value="glad"/>So <emphasis>very</emphasis>!<!-- <p> -->', ["Hi. So very!"]),
        ('<voice name="a">One.</voice><voice name="b">Two.</voice>', ["One. Two."]),
        ('你好<break time="1s"/>。再见', ["你好。", 1, "再见"]),
        ("<speak> </speak>", []),
    ],
)
def test_tags(text, expected):
    assert parsed(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a < b, and b > c",
        "I <3 you",
        "x <s and y> z",
        "So <strong>very</strong> funny [laughter] <laughter>ha</laughter>",
        "Be glad.<|endofprompt|>Hello",
        "A vector<int> or <breakfast>",
        "It ends in <bre",
    ],
)
def test_anything_else_stays_text(text):
    assert parsed(text) == [text] and markup.without_tags(text) == text


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *((f'<break time="{time}"/>', "break") for time in ("soon", "-1s", "5", "31s", "nan")),
        ('<break time="20s"/> <break time="20s"/>', "break"),
        ('<break strength="huge"/>', "break"),
        ('<break time="1s/> and so on', "break"),
        ('<break time="1s" loud/>', "break"),
        ("<speed/>", "speed"),
        ('<speed ratio="0"/>', "speed"),
        ('<volume ratio="999999dB"/>', "volume"),
        ('<prosody rate="warp">', "prosody"),
        ('<prosody rate="1">' * 17, "prosody"),
        ("<spell>never closed", "spell"),
        (f"<spell>{'a' * 1000}</spell>", "spell"),
        ('<voice name="nobody">', "voice"),
    ],
)
def test_a_bad_tag_is_named(text, name):
    with pytest.raises(InputError, match=f"^The tag <{name}> ") as refusal:
        parsed(f"Hello {text} there.", voices=["ann"])
    assert refusal.value.param == "input"


def test_a_texts_breaks_have_a_total_limit_however_it_is_split():
    parser, piece = Parser(), 'a<break time="30s"/>'
    assert parser.feed(piece * 120).count(Break(30)) == 120
    with pytest.raises(InputError, match=r"^The tag <break> may add 3,600 s"):
        parser.feed(piece)


def test_voices():
    text = 'He said <voice name="Ann">no <prosody rate="2">way</prosody></voice>. <voice name="Bo">'
    assert markup.voice_names(text * 2) == ["Ann", "Bo"]
    expected = ["He said", ("no,", 1, 1, "Ann"), ("way.", 2, 1, "Ann")]
    assert parsed(text, voices=["Ann", "Bo"]) == expected


TAGGED = (
    '<speak>If a < b, <sub alias="go > there">go</sub> <break time="1s" /> on. <!-- a. b -->Dial '
    '<say-as interpret-as="digits">1. 2</say-as>. <prosody rate="2">Now, go.</prosody> End</speak>'
)


def test_a_tag_may_be_split_anywhere():
    def letters(pieces):
        parser, found = Parser(), []
        for index, piece in enumerate(pieces, 1):
            for item in parser.feed(piece, last=index == len(pieces)):
                if isinstance(item, Break):
                    found.append(item)
                    continue
                for place, char in enumerate(item.text, item.start):
                    if char.isalnum():
                        found.append((char, item.style, parser.source_span(place, place + 1)))
        return found

    whole = letters([TAGGED])
    assert letters(list(TAGGED)) == whole
    for cut in range(len(TAGGED)):
        assert letters([TAGGED[:cut], TAGGED[cut:]]) == whole


def test_a_growing_text_is_never_cut_inside_a_tag():
    cuts = {markup.complete(TAGGED[:size], first=False) for size in range(len(TAGGED))}
    assert [TAGGED[:cut][-4:] for cut in sorted(cuts)] == ["", " on.", "as>.", " go."]
    assert markup.masked("A <spell>b</spell><p> <break ti") == f"A {'x' * 16}    "
    assert markup.masked("a < b") == "a < b"
    assert markup.without_tags(TAGGED).split()[:6] == ["If", "a", "<", "b,", "go", "on."]


def test_no_jumble_of_tags_fails_but_with_an_input_error():
    rng = random.Random(0)
    scraps = [*'<>/"= .a', "<break", "<spell>", "</spell>", " time=", "1s", "<p>", "<!--", "-->"]
    for _ in range(2000):
        text = "".join(rng.choices(scraps, k=rng.randint(1, 12)))
        assert len(markup.masked(text)) <= len(text) >= len(markup.without_tags(text))
        try:
            parsed(text)
        except InputError as error:
            assert str(error).startswith("The tag <")


def test_chinese_and_japanese_go_by_character():
    text = "他说：「好。」OK 25個 です 안녕 하세요"
    found = [text[start:end] for start, end in words.split(text)]
    assert found == ["他", "说：", "「好。」", "OK", "25", "個", "で", "す", "안녕", "하세요"]


@pytest.mark.parametrize(
    ("text", "firsts", "lasts"),
    [
        ("Hello, big world.", "HH B W", "OW1 G D"),
        ("It is $5.20 now.", "IH1 IH1 F N", "T Z S AW1"),
        ("Run & call 21 on time", "R AH0 K T AA1 T", "N D L N N M"),
        ("Pay $5 million now", "P F D N", "EY1 N Z AW1"),
        ("Dr. Lee — on 21 days", "D L - AA1 T D", "ER0 IY1 - N N Z"),
    ],
)
def test_each_phone_finds_its_word(text, firsts, lasts):
    front_end = FrontEnd(english_only=True)
    runs = front_end.read(text, "en")
    found = words.locate(text, runs, front_end, normalize=True)
    pairs = list(zip(runs[0].phones, found.of_phones, strict=True))
    own = [[p for p, n in pairs if n == word + 1] or ["-"] for word in range(len(found.spans))]
    assert ([each[0] for each in own], [each[-1] for each in own]) == (
        firsts.split(),
        lasts.split(),
    )
