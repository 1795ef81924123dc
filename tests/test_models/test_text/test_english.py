import pytest

from stretto.models.errors import InputError
from stretto.models.text.clean import clean
from stretto.models.text.en import normalize, pronounce
from stretto.models.text.en.guess import guess

READINGS = {
    "0, 13, 105, 1005": "zero, thirteen, one hundred five, one thousand five",
    "2" + "0" * 33: "two decillion",
    "in 1905, 1900, 2010": "in nineteen oh five, nineteen hundred, twenty ten",
    "12th 40th 1,000th": "twelfth fortieth one thousandth",
    "agent 007": "agent zero zero seven",
    ".5 or 0.25": "point five or zero point two five",
    "v2.0 and 1.10.3": "version two point zero and one point ten point three",
    "$0.99, $1.01": "ninety-nine cents, one dollar and one cent",
    "$5-$10": "five dollars to ten dollars",
    "$3k, -$4": "three thousand dollars, negative four dollars",
    "5€, USD 20, $9/mo": "five euros, twenty dollars, nine dollars per month",
    "9-5pm, 12:00, 00:05": "nine to five P M, twelve o'clock, twelve oh five A.M",
    "At 10 a.m. Then home.": "At ten A.M. Then home.",
    "the U.S. and the U.K.'s": "the U.S and the U K's",
    "3 March 2021": "the third of March twenty twenty-one",
    "Jan. 5-7": "January fifth to seventh",
    "25/12/1999": "December twenty-fifth, nineteen ninety-nine",
    "the '80s, for 30s": "the eighties, for thirty seconds",
    "100s of MP3s": "hundreds of M P threes",
    "1½ tsp, 24/7": "one and a half teaspoons, twenty-four seven",
    "10-15%": "ten to fifteen percent",
    "5 - 3 = 2": "five minus three equals two",
    "3 * 4, 10⁶": "three times four, ten to the power of six",
    "1 kg, 20 m², 5 µs": "one kilogram, twenty square meters, five microseconds",
    "a 10-km run at -5°C": "a ten kilometer run at negative five degrees celsius",
    "It is 20°C. Bring a coat.": "It is twenty degrees celsius. Bring a coat.",
    "20℃. Go. 20 °C. Go.": "twenty degrees celsius. Go. twenty degrees celsius. Go.",
    "350°F. Bake it.": "three hundred fifty degrees fahrenheit. Bake it.",
    "5 V. Use 60 W. Add 2 L. Stir.": "five volts. Use sixty watts. Add two liters. Stir.",
    "221 Baker Street is near": "two twenty-one Baker Street is near",
    "a 500 GB Hard Drive": "a five hundred gigabyte Hard Drive",
    "We sold 120 Google Drive plans": "We sold one hundred twenty Google Drive plans",
    "250 Wall Street bankers": "two hundred fifty Wall Street bankers",
    "21 W. Main Street": "twenty-one west Main Street",
    "in 1961 C. Smith": "in nineteen sixty-one C Smith",
    "1e-5": "one times ten to the power of negative five",
    "-2.5e-3": "negative two point five times ten to the power of negative three",
    "6E+23, 1e6": "six times ten to the power of twenty-three, one times ten to the power of six",
    "a $5-off coupon": "a five dollar off coupon",
    "$5 million-dollar home": "five million dollar home",
    "a $5-million deal, €2 million euros": "a five million dollar deal, two million euros",
    "a $5 pound cake": "a five dollar pound cake",
    "Mon, Jan 5 or Tue, Mar 3": "Monday, January fifth or Tuesday, March third",
    "Sat 5 Jan, the Sun, May 2": "Saturday the fifth of January, the Sun, May second",
    "5 in a row": "five in a row",
    "(555) 123-4567": "five five five, one two three, four five six seven",
    "St. Louis on Main St.": "saint Louis on Main street.",
    "J. K. Rowling, etc. Then": "J K Rowling, et cetera. Then",
    "So am I. Bob left.": "So am I. Bob left.",
    "No. 5 vs. p. 12": "number five versus page twelve",
    "Henry VIII, World War II": "Henry the eighth, World War two",
    "IT IS A DOG": "it is a dog",
    "US GPUs, UNESCO, AT&T": "U S G P U's, unesco, A T and T",
    "A dog got an A.": "a dog got an A.",
    "getUserID, McDonald's": "get User I D, McDonald's",
    "www.example.io/a_b.": "www dot example dot I O slash A underscore b.",
    "C++ and/or C#": "C plus plus and or C sharp",
    "π ≈ 3, Straße, Łódź": "pi approximately three, Strasse, Lodz",
    "'Get 'em,' he said": "Get 'em, he said",
    "Well… the file(s)?!": "Well… the files?",
    "# Title\n1. One\n2. Two\nwrapped": "Title. one, One. two, Two wrapped",
    "<b>this</b> &amp; __that__": "this and that",
    # Books
    "CHAPTER XIV. THE STORM": "Chapter fourteen. the storm",
    "Chapter XCII\nIt was late": "Chapter ninety-two. It was late",
    "Chapter 3 says how\nit works": "Chapter three says how it works",
    "Act V, Scene iii, Vol. II": "Act five, Scene three, Volume two",
    "the book I read, THE PART I LIKE": "the book I read, the part I like",
    "Part C, type XL, Angular CLI": "Part C, type X L, Angular C L I",
    "Queen Elizabeth I, Henry V": "Queen Elizabeth the first, Henry the fifth",
    "I told Charles I met John V. Smith": "I told Charles I met John V Smith",
    "Messrs. Hall, Esq., c. 1850": "messers Hall, esquire, circa eighteen fifty",
    '"W-what?" "N-n-no." "D-day." "T-shirts"': "what? no. D-day. T-shirts",
    "class of '09": "class of oh nine",
    # Chat models
    "**Plan**\nRest\n**Step 1:** Mix\n**2. Bake**": "Plan. Rest. Step one, Mix. two, Bake",
    "It grew[^2] fast.[3][4]": "It grew fast.",
    "Settings > Privacy, x > y": "Settings, Privacy, x greater than y",
    "4.5/5, rated 9/10, 3/5": "four point five out of five, rated nine out of ten, three fifths",
    # Agents
    "A $20 bill, Plan A $5": "a twenty dollar bill, Plan A five dollars",
    "$20/user/mo, 50/50": "twenty dollars per user per month, fifty-fifty",
    "Mon-Fri, Jan–Mar": "Monday to Friday, January to March",
    "9 a.m. - 5 p.m. or Jan 5 - Feb 7": "nine A.M to five P.M or January fifth to February seventh",
    "on 1/15, Friday 6/9, by 3/4": "on January fifteenth, Friday June ninth, by three fourths",
    "expires 04/27": "expires oh four twenty-seven",
    "1h 30m, 5 ft 10 in": "one hour thirty minutes, five feet ten inches",
    "4521 N. Oak Ln, Ste. 3": "forty-five twenty-one north Oak lane, suite three",
    "10 Downing St. London": "ten Downing street London",
    "In 1980 Mount St. Helens": "In nineteen eighty Mount saint Helens",
    "Portland, OR 97205": "Portland, Oregon nine seven two zero five",
    "#48213, order 5000": "number four eight two one three, order five thousand",
    "account number is 8392": "account number is eight three nine two",
    "card ending in 4242": "card ending in four two four two",
    "415 555 2671 ext. 2": "four one five, five five five, two six seven one extension two",
    "1-800-FLOWERS": "one, eight zero zero flowers",
}

PRONUNCIATIONS = {
    "unfollowed": "AH0 N F AA1 L OW0 D",
    "dockerized": "D AA1 K ER0 AY2 Z D",
    "webhooks": "W EH1 B HH UH1 K S",
    "colourful": "K AH1 L ER0 F AH0 L",
    "json's": "JH EY1 S AH0 N Z",
    "shouldn't've": "SH UH1 D AH0 N T AH0 V",
    "sooooo": "S OW1",
    "xkcd": "EH1 K S K EY1 S IY1 D IY1",
    "I used to": "AY1 Y UW1 S T T UW1",
    "he records": "HH IY1 R IH0 K AO1 R D Z",
    "the records": "DH AH0 R EH1 K ER0 D Z",
    "Wi Fi": "W AY1 F AY1",
    "o'er": "AO1 R",
    "he wound": "HH IY1 W AW1 N D",
    "our lives": "AW1 ER0 L AY1 V Z",
}


def phones(text):
    return [phone for word in pronounce(text) for phone in word]


@pytest.mark.parametrize("text", READINGS)
def test_normalize(text):
    assert normalize(clean(text)) == READINGS[text]


@pytest.mark.parametrize("text", PRONUNCIATIONS)
def test_pronounce(text):
    assert phones(text) == PRONUNCIATIONS[text].split()


def test_each_word_and_mark_has_its_own_tuple():
    assert pronounce("Oh, forty-two - no!") == [
        ("OW1",),
        (",",),
        ("F", "AO1", "R", "T", "IY0"),
        ("T", "UW1"),
        ("-",),
        ("N", "OW1"),
        ("!",),
    ]


def test_text_that_was_not_normalised_keeps_its_digits_and_accented_words():
    assert pronounce("café 42") == pronounce("cafe four two")


def test_the_network_gives_g2p_ens_published_example():
    assert " ".join(guess("activationist")) == "AE2 K T IH0 V EY1 SH AH0 N IH0 S T"


@pytest.mark.parametrize("function", [normalize, pronounce])
def test_another_script_is_refused_rather_than_dropped(function):
    with pytest.raises(InputError, match=r"Chinese letters, such as '出'"):
        function("The sign said 出口 in red paint.")


def test_initials_keep_their_dots_only_on_request():
    assert phones("U.S or U.K") == phones("U S or U K")
    assert pronounce("U.S or U.K?", dots=True) == [
        ("Y", "UW1", ".", "EH1", "S", "."),
        ("AO1", "R"),
        ("Y", "UW1", ".", "K", "EY1"),
        ("?",),
    ]
