import unicodedata

import pytest

from stretto.models.errors import LoadError
from stretto.models.text.frontend import FrontEnd
from stretto.models.text.lexicon import MAX_BYTES, Lexicon


@pytest.fixture
def load(tmp_path):
    def load(content, suffix=".txt"):
        path = tmp_path / f"my words{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return FrontEnd(lexicon=Lexicon.load(path))

    return load


def words(front_end, text, mode="auto"):
    return front_end.phonemes(text, mode)[0]


def phones(front_end, text, mode="auto"):
    return " ".join(p for run in front_end.read(text, mode, padded=False) for p in run.phones)


@pytest.mark.parametrize(
    "line",
    [
        "tomato T AH0 M AA1 T OW2",
        "TOMATO  T AH0 M AA1 T OW2\nTOMATO(1)  T AH0 M EY1 T OW2",
        "  Tomato\tt ah0 m aa1 t ow2\t",
        "tomato=T AH0 M AA1 T OW2  # as in London",
        "tomato -> /T AH0 M AA1 T OW2/",
        "tomato: T AH0 M AA1 T OW2",
        "word,pronunciation\ntomato,T AH0 M AA1 T OW2,,\n,,",
        '"tomato";"T AH0 M AA1 T OW2"',
        "# one\n;;; two\n// three\n\ntomato toe may toe\ntomato, T AH0 M AA1 T OW2",
    ],
)
def test_layouts(load, line):
    assert phones(load(line), "toMAto") == "T AH0 M AA1 T OW2"


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
@pytest.mark.parametrize(
    "content",
    [
        "St. John, sin jin",
        "St. John; sin jin",
        "St. John: sin jin",
        "St. John - sin jin",
        "St. John\tsin jin\ta surname",
        "St. John,sin jin,a surname; British,",
        'St. John,sin jin,"a surname, as in ""Jane Eyre"""',
        "Name,Say it as\nSt. John,sin jin",
        "Surname,Pronunciation\nSt. John,sin jin",
        "pronunciation,word\nsin jin,St. John",
        "Expansion,Abbreviation\nsin jin,St. John",
        "pronunciation = word\nsin jin = St. John",
        "No.;Notes;Sounds like;Character name\n1;a = b, c;sin jin;St. John",
        'My names,,\n,,\nword,IPA,respelling,note\nSt. John,ˈsɪndʒɪn,sin jin,"two\nlines"',
        "sep=;\nSt. John;sin jin;one, two, three",
        '"sep=^"\nName^Reading\nSt. John^sin jin',
        "word,pronunciation\nfoo,bar\npronunciation,word\nsin jin,St. John",
    ],
)
def test_tables(load, content, suffix):
    spoken = words(load(content, suffix), "St. John has a name, a word and a pronunciation.")
    assert spoken == "sin jin has a name, a word and a pronunciation."
    assert "John" not in words(load(content, suffix), "St. Paul")


def test_a_first_line_that_only_resembles_a_header_is_an_entry(load):
    assert words(load("Reading,redding\nname,title"), "Reading name") == "redding title"
    assert words(load("Sean,shawn,Irish pronunciation"), "Hello Sean") == "Hello shawn"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a1 one\nb2 two\nASAP as soon, as possible", "line 3: Is the word 'ASAP as soon'"),
        ("a1,one\nb2,two\nSean,shawn,note = Irish", "line 3: Is the word 'Sean,shawn,note'"),
        ("a1,one\nb2,two\nSt. John sin jin", "line 3: It has no ','"),
        ("a1 one\nSt. John sin jin", "line 2: Is the word 'St.'"),
        ("word,reading\nASAP,as soon, as possible", "line 2: It has more cells"),
        ("word,reading\nSt. John", "line 2: 'St. John' needs phones"),
        ("Pronunciation,Town\nredding,Reading", "line 1: Is this a header"),
        ("重 chong2\n單 sin6\n都 dou1", "line 3: 'dou1' could be pinyin or Jyutping"),
    ],
)
def test_what_could_be_read_two_ways_is_refused(load, content, cause):
    with pytest.raises(LoadError, match=cause):
        load(content)


@pytest.mark.parametrize(
    ("line", "text", "sounds"),
    [
        ("Siobhan = shi-VAWN", "shi-vawn", "SH IY0 V AO1 N"),
        ("Siobhan = shiv AWN", "shiv awn", "SH IH0 V AO1 N"),
        ("Hermione = her-MY-uh-nee", "her-my-uh-nee", "HH ER0 M AY1 AH0 N IY0"),
        ("Caoimhe = KEE-vuh", "kee-vuh", "K IY1 V AH0"),
        ("Kamala = kah muh luh", "kah muh luh", "K AA1 M AH1 L AH1"),
        ("OpenAI = open-AI", "open-AI", ""),
        ("Feds = the FBI", "the FBI", ""),
    ],
)
def test_capitals_in_a_respelling_are_stress_unless_they_are_letters(load, line, text, sounds):
    word = line.split()[0]
    assert Lexicon.parse(line).respell(word) == text
    assert phones(load(line), word) == (sounds or phones(FrontEnd(), text))


@pytest.mark.parametrize("listed", ["NFC", "NFD"])
@pytest.mark.parametrize("written", ["NFC", "NFD"])
def test_accents_match_composed_or_not(load, listed, written):
    front_end = load(unicodedata.normalize(listed, "café = diner\nZoë Z OW1\nrose = tulip"))
    text = unicodedata.normalize(written, "A café, a cafe, a rosé.")
    assert words(front_end, text) == "a diner, a cafe, a rose."
    assert phones(front_end, unicodedata.normalize(written, "Zoë")) == "Z OW1"


@pytest.mark.parametrize(
    ("content", "word", "sounds"),
    [
        ("單于 sin4 jyu4", "單于", "Ys Yin4 Yj Yyu4"),
        ("單于 sin6jyu4", "單于", "Ys Yin6 Yj Yyu4"),
        ("陳 can2", "陳", "Yc Yan2"),  # also a pinyin syllable, but not of this character
        ("單 sin6\n行 hang2", "行", "Yh Yang2"),
        ("word,pinyin\n行,xing2\nword,jyutping\n行,hang2", "行", "Yh Yang2"),
    ],
)
def test_jyutping(load, content, word, sounds):
    front_end = load(content)
    assert phones(front_end, word, "yue") == sounds
    assert phones(front_end, word, "zh") == phones(FrontEnd(), word, "zh")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings(load, encoding):
    front_end = load("Zoë = zoey\r\nSQL = sequel\r\n".encode(encoding))
    assert words(front_end, "Zoë likes SQL.") == "zoey likes sequel."


def test_the_longest_whole_match_wins(load):
    front_end = load("York yolk\nNew York\tN UW1\nC# = see sharp\ndon = Donald\nyolk = egg")
    assert words(front_end, "York, New  York, Yorkshire.") == "yolk, New York, Yorkshire."
    assert phones(front_end, "new york") == "N UW1"
    assert (
        words(front_end, "I don't know **C#** or Don's.") == "I don't know see sharp or Donald's."
    )


def test_case_matters_between_entries_and_for_short_capitals(load):
    front_end = load("US = America\nPolish = pole ish\npolish = paul ish")
    assert words(front_end, "The US tells us: Polish polish") == (
        "The America tells us, pole ish paul ish"
    )


def test_pauses_and_possessives_survive_around_given_phones(load):
    front_end = load("foo F UW1 T")
    assert (
        phones(front_end, "Foo, foo's foo? Oh foo.")
        == "F UW1 T , F UW1 T S F UW1 T ? OW1 F UW1 T ."
    )


def test_a_listed_word_may_be_in_any_script(load):
    front_end = load("Москва = Moscow\nМир M IH1 R")
    assert words(front_end, "To Москва and Мир.") == "To Moscow and Мир."


@pytest.mark.parametrize("reading", ["shan4 yu2", "shàn yú", "shan4yu2", "sh an4 y v2"])
def test_mandarin(load, reading):
    (run,) = load(f"单于 {reading}").read("他是单于，好", "zh")
    assert run.normalized == "他是单于,好"
    assert run.groups[2:5] == (("sh", "an4"), ("y", "v2"), (",",))


def test_phones_apply_in_their_own_language(load):
    front_end = load("行 hang2\n行 Yh Yong2\n行 gy o o\n서울 ㅅ ㅗ ㅇ ㅜ ㄹ\n日本橋：にっぽんばし")
    assert [phones(front_end, "行", mode) for mode in ("zh", "yue", "ja")] == [
        "h ang2",
        "Yh Yong2",
        "gy o o",
    ]
    assert phones(front_end, "새 서울에") == "ㅅ ㅐ 空 ㅅ ㅗ ㅇ ㅜ ㄹ ㅇ ㅔ ."
    assert words(front_end, "日本橋です") == "にっぽんばしです"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("alone", "needs phones or a respelling"),
        ("🎉 party", "no word"),
        ("foo F UW1 Q", "'Q' is not an ARPAbet phone"),
        ("foo F UW", "UW needs its stress"),
        ("New York N UW1", "a phrase needs a tab"),
        ("重庆 chong2", "needs 2 syllables"),
        ("重 xyz3", "not a pinyin syllable"),
        ("北京 B EY1", "not in the script"),
        ("a" * 101 + " b", "at most 100"),
        ("a " * 3000, "too many"),
        ("Siobhan = ʃɪˈvɔːn", "IPA is not read"),
        ('"Hi, there,hello', "must end with one"),
        ("1,000,a thousand", "one number"),
    ],
)
def test_a_bad_line_names_the_file_the_line_and_the_cause(load, line, cause):
    with pytest.raises(LoadError, match=rf"my words\.txt, line 3: .*{cause}"):
        load(f"# fine\nok = okay\n{line}\n")


def test_a_bad_file_is_refused(load, tmp_path):
    with pytest.raises(LoadError, match="8 MiB"):
        load(b"#" * (MAX_BYTES + 1))
    with pytest.raises(LoadError, match="UTF-8"):
        load("重庆 chong2 qing4".encode("gbk"))
    with pytest.raises(LoadError, match=r"absent\.txt cannot be read\. No such file"):
        Lexicon.load(tmp_path / "absent.txt")
