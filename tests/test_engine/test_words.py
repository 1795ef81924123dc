"""Word times and markup, through the engine."""

import asyncio
import random
from dataclasses import replace
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
from support import standins
from support.sleeper import Sleeper
from support.speaking import PAUSE, RATE, SECONDS, Hummer, expected
from support.standins import hear, run
from support.standins_cosyvoice import noise_cosyvoice
from support.standins_gepard import noise_gepard

from stretto.engine import InputError, Request, Voice
from stretto.models.text import tags
from stretto.models.text.clean import has_speech
from stretto.models.text.frontend import FrontEnd
from stretto.models.text.words import locate
from stretto.models.voice import default_voice

SCRAPS = (
    *("Hello", "there,", "good", "day.", "Why?", "$5.20", "Dr.", "—", "a < b", "**bold**", "\n\n"),
    *("<spell>AB1</spell>", '<sub alias="World Wide. Web">WWW</sub>.', "<emphasis>so</emphasis>"),
    *('<break time="120ms"/>', '<speed ratio="1.5"/>', '<volume ratio="0.5"/>', "<s>", "</s>"),
    *('<prosody rate="slow">', "</prosody>", '<emotion value="sad"/>', "<speak>"),
)


async def written(pieces):
    for piece in pieces:
        await asyncio.sleep(0)
        yield piece


async def listen(engine, request, later=None):
    """The audio and the finished stream. Every word must come with the chunk that ends it."""
    chunks, heard, given = [], 0.0, 0
    stream = await engine.stream(request, written(later) if later else None)
    async for chunk in stream:
        chunks.append(chunk)
        before, heard = heard, sum(map(len, chunks)) / stream.sample_rate
        assert all(before < word.end <= heard for word in stream.words[given:])
        given = len(stream.words)
    return np.concatenate(chunks), stream


def assert_words_cover(text, stream):
    for word in stream.words:
        assert word.text == text[word.text_start : word.text_end] == word.text.strip() != ""
        assert any(each.start <= word.start <= word.end <= each.end for each in stream.timestamps)
    for word, following in pairwise(stream.words):
        assert word.end <= following.start and word.text_end <= following.text_start
    left = list(text)
    spans = [tag[:2] for tag in tags.find(text) if tag.content is None]
    for start, end in spans + [word[2:4] for word in stream.words]:
        left[start:end] = " " * (end - start)
    assert not has_speech("".join(left))


def tiny_starter():
    return standins.noise_starter(width=32)


@pytest.mark.parametrize(
    ("build", "cases"),
    [
        (Hummer, 40),
        pytest.param(Hummer, 400, marks=pytest.mark.full),
        *(
            pytest.param(build, 16, marks=pytest.mark.full)
            for build in (tiny_starter, standins.noise_sovits, noise_cosyvoice, noise_gepard)
        ),
    ],
)
def test_words_are_in_order_cover_the_text_once_and_lie_within_the_audio(build, cases):
    async def case(engine, seed):
        rng = random.Random(seed)
        scraps = rng.choices(SCRAPS, k=rng.randint(0, 7))
        scraps.insert(rng.randint(0, len(scraps)), "word")
        text = "".join(scrap + rng.choice([" ", " ", ""]) for scrap in scraps).strip()
        cuts = sorted(rng.sample(range(1, len(text)), rng.choice([0, 1, 3])))
        first, *later = (text[a:b] for a, b in pairwise([0, *cuts, len(text)]))
        tokens = rng.choice([1, 6, 10, 18, 45])  # some end just where a chunk does
        request = Request(
            text=first,
            timestamps="word",
            seed=seed,
            stream=rng.random() < 0.8,
            speed=rng.choice([1, 0.7, 2]),
            pause=rng.choice([None, 0]),
            min_new_tokens=min(tokens, engine._models.loaded[0].model.spec.sampling.max_new_tokens),
            max_new_tokens=tokens,
        )
        assert_words_cover(text, (await listen(engine, request, later))[1])

    async def scenario(engine):
        for first in range(0, cases, 8):
            await asyncio.gather(*(case(engine, seed) for seed in range(first, first + 8)))

    run(build(), scenario, guard=False)


def speak(*requests, model=None):
    async def scenario(engine):
        return [await listen(engine, *request) for request in requests]

    return run(model or Hummer(), scenario, guard=False)


def test_a_word_is_a_span_of_the_callers_text_and_changes_no_sample():
    request = Request(text='Pay $5.20 <break time="1s"/> to <spell>A 1</spell>.', seed=0)
    (plain, silent), (audio, stream) = speak([request], [replace(request, timestamps="word")])
    assert np.array_equal(audio, plain) and not silent.words
    assert [word.text for word in stream.words] == ["Pay", "$5.20", "to", "<spell>A 1</spell>."]
    assert all(word.estimated for word in stream.words)
    assert stream.words[2].start == pytest.approx(SECONDS + 1)
    spans = [request.text[each.text_start : each.text_end] for each in stream.timestamps]
    assert spans == ["Pay $5.20", "to <spell>A 1</spell>."] and stream.segments == 2


@pytest.mark.parametrize(
    "words",
    [
        ["你", "好，", "有", "25%", "的", "“iPhone”。"],
        ["「東", "京」", "へ", "3", "回", "行", "く。"],
    ],
)
def test_chinese_and_japanese_words_go_by_character(words):
    model, text = Hummer(), "".join(words)
    model.front_end = Mock()  # It hums any language.
    request = Request(text=f'<volume ratio="2"/>{text}', timestamps="word")
    [(_, stream)] = speak([request], model=model)
    assert [word.text for word in stream.words] == words
    assert all(word.start < word.end for word in stream.words)
    assert_words_cover(request.text, stream)


@pytest.mark.parametrize(
    ("language", "package", "readings"),
    [
        ("zh", "pypinyin", {"他": "ta1", "有": "you3", "25": "EEer4shir2wu3", "天。": "tian1"}),
        ("ja", "pyopenjtalk", {"私": "watashi", "は、": "wa", "3": "saN", "杯。": "bai"}),
    ],
)
def test_each_character_is_aligned_by_its_own_phones(language, package, readings):
    pytest.importorskip(package)
    front_end, text = FrontEnd(), "".join(readings)
    runs = front_end.read(text, language)
    spans, owners = locate(text, runs, front_end, normalize=True)
    phones = np.array([phone for each in runs for phone in each.phones])
    sounds = ~np.isin(phones, ["[", "]", "UNK"])
    found = [
        (text[a:b], "".join(phones[sounds & (owners == i)])) for i, (a, b) in enumerate(spans, 1)
    ]
    assert found == list(readings.items())


def test_estimates_share_a_known_length_among_the_letters():
    [(_, stream)] = speak([Request(text="a bcd efgh", timestamps="word", stream=False, speed=2)])
    assert [word.end for word in stream.words] == pytest.approx(np.array([1, 4, 8]) * SECONDS / 16)


@pytest.mark.parametrize(
    "pieces",
    [
        ['<break time="1s"/>One. <break time="0.5s"/> Two.<break time="2s"/>'],
        ["<break ", 'time="1s"/>', "One.", " <bre", 'ak time="0.5s"/> Two.', '<break time="2s"/>'],
    ],
)
def test_a_break_is_that_much_silence_in_place_of_the_pause(pieces):
    [(audio, stream)] = speak([Request(text=pieces[0]), pieces[1:]])
    one, two = (expected([text], RATE)[: round(SECONDS * RATE)] for text in ("One.", "Two."))
    silences = [np.zeros(round(seconds * RATE)) for seconds in (1, 0.5, 2)]
    wanted = np.concatenate([silences[0], one, silences[1], two, silences[2]])
    np.testing.assert_allclose(audio, wanted, atol=1e-6)
    assert [each.start for each in stream.timestamps] == pytest.approx([1, 1.5 + SECONDS])


def test_a_break_that_comes_after_the_audio_before_it_is_sent_at_once():
    async def scenario(engine):
        heard, chunks = [], asyncio.Queue()

        async def more():
            for piece, seconds in (('<break time="1s"/>', SECONDS + PAUSE), ("", SECONDS + 1)):
                while sum(heard) < round(seconds * RATE):
                    heard.append(await chunks.get())
                yield piece

        async for chunk in await engine.stream("One.", more()):
            chunks.put_nowait(len(chunk))
        assert chunks.empty()
        assert sum(heard) == round((SECONDS + 1) * RATE)

    run(Hummer(), scenario, guard=False)


def test_speed_volume_and_voice_multiply_or_replace_the_requests():
    text = '<speed ratio="2"/><volume ratio="0.5"/><voice name="Ann">One.'
    voices = {"Ann": Voice(default_voice().clip, "Hers.")}
    request = Request(text=text, speed=0.8, volume=0.5, voices=voices)
    [(audio, _)] = speak([request], model=Hummer(clones=True))
    wanted = expected(["One."], RATE, transcript="Hers.", speed=1.6) / 4
    np.testing.assert_allclose(audio, wanted, atol=1e-6)


def test_inline_tags_cut_no_sentence_and_the_switches_do_as_the_manual_says():
    inline, cut = 'It is <sub alias="fine">OK</sub> now.', "One. Two. <break/> Three."
    requests = Request(text=inline), Request(text=inline, normalize=False)
    heard = speak(*zip([*requests, Request(text=cut, split=False)]))
    for (audio, _), said in zip(heard, ["It is fine now.", inline], strict=False):
        np.testing.assert_allclose(audio, expected([said], RATE), atol=1e-6)
    assert [cut[slice(*each[2:])] for each in heard[2][1].timestamps] == ["One. Two.", "Three."]


@pytest.mark.parametrize(
    ("ending", "message"), [('<break time="x"/>', "<break>"), ("<break/> 你好", "Mandarin")]
)
def test_a_fault_at_the_end_of_a_text_comes_before_any_audio(ending, message):
    async def scenario(engine):
        with pytest.raises(InputError, match=message):
            await anext(aiter(await engine.stream("One. Two. Three. Four. Five. " + ending)))
        with pytest.raises(InputError, match="nothing to speak"):
            await hear(engine, "<speak><break/></speak>")

    run(tiny_starter(), scenario, guard=False)


@pytest.mark.full
def test_a_segment_that_is_cut_into_several_prompts_gives_each_word_once():
    text = "It is " + "777,777 and " * 8 + "7" * 90 + " so."
    request = Request(text=text, timestamps="word", min_new_tokens=2, max_new_tokens=2)
    [(_, stream)] = speak([request], model=tiny_starter())
    assert len(stream.timestamps) > len({each[2:] for each in stream.timestamps})
    assert [word.text for word in stream.words] == text.split()
    assert_words_cover(text, stream)


def test_a_retried_segment_keeps_its_break_and_gives_its_words_once():
    class Flaky(Sleeper):
        failed = False

        def prompts(self, request):
            return (replace(p, text_span=(0, len(p.name))) for p in super().prompts(request))

        def audio(self, chunk, name):
            fails = name == "One." and chunk.last and not self.failed
            self.failed |= fails
            return super().audio(chunk, "nan" if fails else name)

    async def scenario(engine):
        request = Request(text='One. <break time="1s"/> Two.', timestamps="word", stream=False)
        return (await listen(engine, request))[1]

    stream = run(Flaky(), scenario)
    (one, two), events = stream.timestamps, stream.events
    assert events["nan_retried"] == 1 and two.start - one.end == pytest.approx(1)
    assert [word.text for word in stream.words] == ["One.", "Two."]


@pytest.mark.full
def test_a_flush_ends_a_segment_that_would_read_on():
    async def scenario(engine):
        said = asyncio.Event()

        async def more():
            yield ""
            await said.wait()
            yield " And then some more."

        first = "This is a sentence that is long enough to go with all of the voice's clip."
        request = Request(text=first, timestamps="word", max_new_tokens=200, min_new_tokens=200)
        async for _ in (stream := await engine.stream(request, more())):
            if stream.timestamps:
                said.set()
        assert len(stream.timestamps) == 2
        assert_words_cover(first + " And then some more.", stream)

    run(noise_cosyvoice(), scenario, guard=False)


def test_the_starter_aligns_its_words(starter):
    text = "Well, it costs $5.20 <break time='300ms'/> in the <spell>UK</spell>."
    request = Request(text=text, timestamps="word", seed=0)
    heard = speak([request], [replace(request, stream=False, speed=2)], model=starter)
    (audio, stream), (_, fast) = heard
    assert_words_cover(text, stream)
    assert not any(word.estimated for word in stream.words + fast.words)
    for word, quick in zip(stream.words[:4], fast.words, strict=False):
        assert (word.start, word.end) == pytest.approx((2 * quick.start, 2 * quick.end), abs=1e-3)
    lengths = {word.text: word.end - word.start for word in stream.words}
    assert lengths["$5.20"] > 1 > 0.25 > lengths["the"]
    inside = np.zeros(len(audio), bool)
    for word in stream.words:
        inside[round(word.start * RATE) : round(word.end * RATE)] = True
    assert np.sum(audio[inside] ** 2) > 0.98 * np.sum(audio**2)
