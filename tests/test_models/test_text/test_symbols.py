import hashlib

import pytest

from stretto.models.text.en import homographs
from stretto.models.text.en.dictionary import dictionary
from stretto.models.text.symbols import ARPABET, SYMBOLS_V1, SYMBOLS_V2, phone_ids
from stretto.models.text.tables import readings


@pytest.mark.parametrize(
    ("symbols", "size", "digest"),
    [
        (SYMBOLS_V1, 322, "b85339cb1cfe2bb30312ee34f72930ca"),
        (SYMBOLS_V2, 732, "a91aea0994bc55f1c93565f887b443c2"),
    ],
    ids=["v1", "v2"],
)
def test_the_order_is_that_of_gpt_sovits(symbols, size, digest):
    assert len(symbols) == size
    assert hashlib.sha256(" ".join(symbols).encode()).hexdigest().startswith(digest)


def test_a_phone_outside_the_table_is_unknown():
    assert phone_ids(["!", "…", "[", "#"]) == [0, 321, 322, 86]
    assert phone_ids(["["], SYMBOLS_V1) == [86]


def test_the_dictionary_gives_first_readings_without_comments():
    assert dictionary()["the"] == ("DH", "AH0")
    assert dictionary()["aalborg"] == ("AO1", "L", "B", "AO0", "R", "G")
    assert "the(2)" not in dictionary()


def test_every_listed_reading_is_arpabet():
    listed = [*dictionary().values(), *readings("en/readings.txt").values()]
    for entry in homographs.table().values():
        listed += [entry.usual, entry.other]
    assert all(reading and ARPABET.issuperset(reading) for reading in listed)
