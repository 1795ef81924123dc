"""When each piece of a text that is still being written is spoken."""

import asyncio
from math import inf
from random import Random
from unittest.mock import AsyncMock, Mock

import pytest

from stretto.server.routes.realtime.response import Response
from stretto.server.sockets import text
from stretto.server.sockets.text import Flush, GrowingText

PAUSE = object()  # in a script: the writer is silent until every rule has had its turn
FLUSH = object()


@pytest.fixture(autouse=True)
def short_silences(monkeypatch):
    monkeypatch.setattr(text, "SILENCE_SECONDS", 0.001)
    monkeypatch.setattr(text, "LONG_SILENCE_SECONDS", inf)


def spoken(*script, longest_wait=inf, rules=1):
    """The pieces, with a | for each run of flushes. `rules` is how many a pause waits for."""

    async def main():
        growing = GrowingText(longest_wait)

        async def read():
            return [piece async for piece in growing.pieces()]

        reading = asyncio.create_task(read())
        for step in script:
            if step is PAUSE:
                while len(growing._applied) < rules or growing._flushes:  # noqa: ASYNC110
                    await asyncio.sleep(0.001)
            else:
                growing.append("" if step is FLUSH else step, last=False, flush=step is FLUSH)
        growing.append("", last=True)
        return await reading

    pieces = asyncio.run(asyncio.wait_for(main(), 30))
    pieces = ["|" if isinstance(piece, Flush) else piece for piece in pieces if piece != ""]
    return [p for i, p in enumerate(pieces) if p != "|" or (i and pieces[i - 1] != "|")]


@pytest.mark.parametrize(
    ("before", "after", "pieces"),
    [
        ("It is late.", " Go", ["It is late.", "|", " Go"]),
        ('He said "no!"', " Go", ['He said "no!"', "|", " Go"]),
        ("你好。", "再见", ["你好。", "|", "再见"]),
        ("Fine. Ask Dr.", " Reyes", ["Fine.", "|", " Ask Dr. Reyes"]),
        ("It costs $3.", "50", ["It costs $3.50"]),
        ("It is la", "te", ["It is late"]),
        ('Go. <break time="1.', 's"/>On', ["Go.", "|", ' <break time="1.s"/>On']),
        ("<spell>A.", "B</spell>", ["<spell>A.B</spell>"]),
        ('Go.<break time="1s"/>', "On", ["Go.", "|", '<break time="1s"/>On']),
    ],
)
def test_a_silence_releases_finished_sentences_only(before, after, pieces):
    assert spoken(before, PAUSE, after) == pieces


def test_a_long_silence_releases_what_may_be_a_sentence(monkeypatch):
    monkeypatch.setattr(text, "LONG_SILENCE_SECONDS", 0.002)
    for sentence in ("It costs $3.", "Come at 5 p.m."):
        assert spoken(sentence, PAUSE, " Go", rules=2) == [sentence, "|", " Go"]
    assert spoken("Ask Mr.", PAUSE, " Li", rules=2) == ["Ask Mr. Li"]


@pytest.mark.parametrize(
    ("script", "pieces"),
    [
        (["Half a", FLUSH, " mind"], ["Half a", "|", " mind"]),
        ([" ", FLUSH, "🙂", FLUSH, " Hi"], [" 🙂 Hi"]),
        (['<speed ratio="2"/>', FLUSH, "Hi"], ['<speed ratio="2"/>Hi']),
        (["Wait <bre", FLUSH, 'ak time="1s"/>'], ["Wait ", "|", '<break time="1s"/>']),
        (["If a < b", FLUSH, " go"], ["If a < b", "|", " go"]),
    ],
)
def test_a_flush_releases_all_but_an_unfinished_tag(script, pieces):
    assert spoken(*script) == pieces


def test_with_no_wait_allowed_each_append_is_a_piece():
    assert spoken("One.", "Two", "3.", longest_wait=0) == ["One.", "|", "Two", "|", "3.", "|"]


def test_overdue_text_is_cut_inside_a_word_only_once_the_writer_is_silent(monkeypatch):
    assert spoken("It is la", PAUSE, "te", longest_wait=0.002, rules=3)[-2:] == ["|", "te"]
    monkeypatch.setattr(text, "SILENCE_SECONDS", inf)
    assert spoken("It is la", PAUSE, "te", longest_wait=0.002) == ["It is ", "|", "late"]


def test_any_split_gives_the_whole_text_and_cuts_no_tag():
    tags = ['<break time="1.5s" />', "<spell>A. B, C</spell>", '<sub alias="Well. So">x</sub>']
    words = [*tags, "Hello.", "there,", "Dr.", "$3.50", "a < b", "你好。", "\n", "word " * 12]
    for random in map(Random, range(30)):
        whole, script, at = " ".join(random.choices(words, k=12)), [], 0
        while at < len(whole):
            script.append(whole[at : (at := at + random.randint(1, 30))])
            script += random.choice([[], [], [FLUSH]])
        pieces = [piece for piece in spoken(*script) if piece != "|"]
        assert "".join(pieces) == whole
        assert all(sum(piece.count(tag) for piece in pieces) == whole.count(tag) for tag in tags)


def test_a_response_is_active_at_every_moment_of_a_writers_silence():
    async def main():
        growing = GrowingText()
        growing.append("It is la", last=False)
        response = Response(AsyncMock(), Mock(), Mock(), growing, None, None)
        ending = response.begin({})
        while not growing._applied:
            assert response.active
            await asyncio.sleep(0)
        response.cancel()
        assert not response.active
        await ending

    asyncio.run(main())


def test_empty_pieces_do_not_keep_a_text_open(monkeypatch):
    monkeypatch.setattr(text, "IDLE_SECONDS", 0.1)

    async def main():
        growing = GrowingText()

        async def read():
            return [piece async for piece in growing.pieces() if not isinstance(piece, Flush)]

        reading = asyncio.create_task(read())
        async with asyncio.timeout(10):
            while growing.open:
                growing.append("", last=False, flush=True)
                await asyncio.sleep(0.01)
        return await reading, growing.timed_out

    assert asyncio.run(main()) == ([""], True)
