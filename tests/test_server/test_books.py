"""`stretto say` on books: chapters, voices, resuming and loudness."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
from support import epubs
from support.clip_files import tone, wav
from support.collecting import collection_engine, write
from support.speaking import FAULT, RATE, Hummer, assert_same_speech, expected, humming
from typer.testing import CliRunner

from stretto.engine import Engine, Speech
from stretto.models.voice import default_voice
from stretto.server.books import narration, store
from stretto.server.books.assembly import Recording
from stretto.server.books.loudness import Level
from stretto.server.books.passages import CHAPTER_PAUSE, HEADING_PAUSE, Chapter, Passage
from stretto.server.cli import app
from stretto.server.commands import say
from stretto.server.files import replacing
from stretto.server.settings import Settings

PARAGRAPHS = [f"This is paragraph {number}." for number in range(8)]


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """Those that the engine has been given. Any text is long enough to be resumed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Settings, "engine", lambda _: humming(hummer=Hummer(clones=True)))
    monkeypatch.setattr(say, "LONG_TEXT", 0)
    given, synthesize = [], Engine.synthesize
    monkeypatch.setattr(Engine, "synthesize", lambda e, r: given.append(r) or synthesize(e, r))
    return given


def run(arguments, paragraphs=None, exit_code=0):
    text = paragraphs and "\n\n".join(paragraphs)
    result = CliRunner().invoke(app, ["say", *shlex.split(arguments)], input=text)
    assert result.exit_code == exit_code, result.output or result.exception
    return result


def spoken(*parts, **wanted):
    """Sentences, and seconds of silence."""
    return np.concatenate(
        [
            expected([part], RATE, **wanted)
            if isinstance(part, str)
            else np.zeros(round(part * RATE))
            for part in parts
        ]
    )


def names():
    return sorted(path.name for path in Path().iterdir())


def test_an_epub_and_a_text_become_one_m4b_with_chapter_marks():
    pages = {"a.xhtml": "<h1>Sea</h1><p>It was cold.</p>", "b.xhtml": "<p>It was warm.</p>"}
    epubs.write("in.epub", pages, {"a.xhtml": "The Sea", "b.xhtml": "陆地 = land"})
    Path("Thanks.txt").write_text("To Ann.")
    run("-f in.epub -f Thanks.txt -o out.m4b")
    with av.open("out.m4b") as container:
        assert (container.metadata["title"], container.metadata["artist"]) == (
            "The Harbor",
            "Zoë Reyes",
        )
        marks = [
            (c["metadata"]["title"], c["start"] * c["time_base"]) for c in container.chapters()
        ]
        heard = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    parts = ["Sea", HEADING_PAUSE, "It was cold.", CHAPTER_PAUSE, "It was warm.", CHAPTER_PAUSE]
    assert_same_speech(heard, spoken(*parts, "To Ann."), padding=1024)
    starts = [0, len(spoken(*parts[:4])) / RATE, len(spoken(*parts)) / RATE]
    assert [title for title, _ in marks] == ["The Sea", "陆地 = land", "Thanks"]
    assert [float(start) for _, start in marks] == pytest.approx(starts, abs=0.002)


def test_a_file_and_subtitles_for_each_chapter():
    run("-o out.flac --chapters --srt out.vtt", ["Chapter 1", "Cold.", "Chapter 2", "Warm."])
    assert names() == ["out-01.flac", "out-01.vtt", "out-02.flac", "out-02.vtt", "out.resume"]
    assert_same_speech(
        soundfile.read("out-02.flac")[0], spoken("Chapter 2", HEADING_PAUSE, "Warm.")
    )
    assert Path("out-02.vtt").read_text() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nChapter 2\n\n"
        "00:00:01.900 --> 00:00:02.800\nWarm.\n\n"
    )


def book_of(count):
    return [text for number in range(count) for text in (f"Chapter {number + 1}", "Cold.")]


def test_a_shorter_book_leaves_no_chapter_of_the_longer_one(monkeypatch):
    monkeypatch.setattr(say, "LONG_TEXT", 1000)
    run("-o [a].wav --chapters --srt b.srt", book_of(3))
    own = ["[a]-00.wav", "[a]-99.wav"]
    for name in own:
        Path(name).write_bytes(Path("[a]-03.wav").read_bytes())
    assert "Deleted [a]-03.wav" in run("-o [a].wav --chapters --srt b.srt", book_of(1)).stdout
    assert names() == sorted([*own, "[a]-01.wav", "[a].resume", "b-01.srt"])


@pytest.mark.parametrize("name", ["out-02.wav", "out-001.wav"])
def test_a_stray_chapter_that_someone_else_wrote_is_refused_and_kept(name, requests):
    run("-o out.wav --chapters", book_of(2))
    Path(name).write_text("mine")
    requests.clear()
    assert name in run("-o out.wav --chapters", ["New."], exit_code=1).stderr
    assert Path(name).read_text() == "mine" and Path("out-02.wav").exists() and not requests


def test_a_book_with_no_voice_names_the_built_in_one_so_that_it_has_one_speaker(requests):
    run("-o out.flac", PARAGRAPHS[:2])
    assert [request.voice is default_voice() for request in requests] == [True, True]


def test_a_voice_holds_across_paragraphs_and_a_new_clip_remakes_only_its_own(requests):
    Path("ann.wav").write_bytes(wav(tone()))
    Path("ann.txt").write_text("Ann.")
    book = ['<voice name="ann">One.', "Two.</voice>", "Three."]
    run("-o out.flac --voices .", book)
    wanted = [spoken("One.", 0.5, "Two.", 0.5, transcript="Ann."), spoken("Three.")]
    assert_same_speech(soundfile.read("out.flac")[0], np.concatenate(wanted))
    Path("ann.txt").write_text("Ann again.")
    run("-o out.flac --voices .", book)
    assert len(requests) == 3 + 2
    assert "bob" in run("-o out.flac --voices .", ['<voice name="bob">Hi.'], exit_code=1).stderr


def test_each_character_is_spoken_by_its_own_model(monkeypatch):
    write(Path("models"), "Ann/ann.pth", "Ann/【sad】Alas.wav", "Bo/bo.pth", "Bo/【glad】Yes.wav")
    engine = collection_engine(Path("models").resolve())
    monkeypatch.setattr(Settings, "engine", lambda _: engine)
    run("-o out.wav --voice Ann", ['One. <voice name="Bo/glad">Two.</voice> Three.'])
    assert sorted(engine.spoken) == [("ann", "Alas"), ("ann", "Alas"), ("bo", "Yes")]


def test_models_with_different_rates_share_a_file():
    book = [Chapter("", [Passage("Low.", 0.5), Passage("High.", 0)])]
    with store.opened(None) as kept, Path("out.wav").open("wb") as file:
        for text, rate in ("Low.", 16_000), ("High.", RATE):
            kept.add(text, Speech(expected([text], rate), rate))
        Recording(book, {"Low.": "Low.", "High.": "High."}, kept, 1).write(file, "wav", None, {})
    assert_same_speech(soundfile.read("out.wav")[0], spoken("Low.", 0.5, "High."))


def test_a_heading_in_kanji_is_read_in_the_language_of_its_book():
    assert narration._main_language(["第一章", "雨が降っていた。", "OK"], "auto") == "ja"
    assert narration._main_language(["It means rain, he said.", "雨"], "auto") == "auto"


def test_an_interrupted_run_carries_on_with_its_seed(requests, monkeypatch):
    add, added = store.Store.add, []

    def interrupted(self, key, speech):
        if len(added) == 3:
            raise KeyboardInterrupt
        added.append(add(self, key, speech))

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "add", interrupted)
        assert "carries on" in run("-o out.wav", PARAGRAPHS, exit_code=130).stderr
    assert names() == ["out.resume"]
    assert narration.AT_ONCE["cpu"] <= len(requests) <= 3 + narration.AT_ONCE["cpu"]
    seed, requests[:] = requests[0].seed, []
    assert "3 of 8 passages" in run("-o out.wav", PARAGRAPHS).stderr
    assert [request.seed for request in requests] == [seed] * 5
    run(f"-o whole.wav --seed {seed}", PARAGRAPHS)
    assert Path("out.wav").read_bytes() == Path("whole.wav").read_bytes()


def test_only_what_changed_is_made_again(requests):
    def made(arguments, paragraphs):
        requests.clear()
        run(arguments, paragraphs)
        return [request.text for request in requests]

    a, b, c = PARAGRAPHS[:3]
    assert made("-o out.wav", [a, b, a]) == [a, b]
    assert made("-o out.mp3 --loudness -20 --srt out.srt", [c, b, "* * *", a]) == [c]
    assert made("-o out.wav --speed 2", [a]) == [a]
    assert made("-o out.wav --speed 2 --seed 5", [a]) == [a]
    with closing(sqlite3.connect("out.resume")) as database:
        assert database.execute("SELECT count(*) FROM passages").fetchone() == (1,)


@pytest.mark.full
def test_with_the_starter_a_new_lexicon_entry_remakes_the_passages_that_have_it(
    requests, monkeypatch
):
    monkeypatch.setattr(Settings, "engine", lambda settings: Engine(lexicon=settings.lexicon))
    book = ["Siobhan came home.", "It was late."]
    run("-o out.wav", book)
    Path("names.csv").write_text("Siobhan,SHAH-nuh")
    run("-o out.wav --lexicon names.csv", book)
    assert [request.text for request in requests] == [*book, book[0]]


def test_a_passage_that_fails_is_named_and_the_others_are_kept():
    result = run("-o out.wav", [f"Fine. {FAULT}", *PARAGRAPHS], exit_code=1)
    assert "begins 'Fine. Fault.'" in result.stderr and names() == ["out.resume"]
    assert "passages are already made" in run("-o out.wav", PARAGRAPHS).stderr


def test_what_a_kill_left_while_writing_is_removed():
    abandoned = [replacing(Path(name)) for name in ("out.wav", "other.wav")]
    other = [Path(block.__enter__().name).name for block in abandoned][1]
    run("Hi. -o out.wav")
    assert names() == [other, "out.resume", "out.wav"]


def test_a_resume_file_with_no_list_of_written_files_keeps_its_passages(requests):
    run("-o out.wav", PARAGRAPHS)
    with closing(sqlite3.connect("out.resume")) as database:
        database.execute("DROP TABLE written")
    requests.clear()
    run("-o out.wav --chapters", PARAGRAPHS)
    assert not requests and "out-01.wav" in names()


def test_a_resume_file_that_cannot_be_used_is_named_and_left_alone():
    def refusal():
        before = Path("out.resume").read_bytes()
        message = run("Hi. -o out.wav", exit_code=1).stderr
        assert Path("out.resume").read_bytes() == before
        return message

    run("Hi. -o out.wav")
    with store.opened(Path("out.resume")):
        assert "Another `stretto say`" in run("Hi. -o out.wav", exit_code=1).stderr
    with closing(sqlite3.connect("out.resume")) as database:
        database.execute(f"PRAGMA user_version = {store.VERSION + 1}")
    assert "version 2" in refusal()
    Path("out.resume").write_text("My curriculum vitae. " * 50)
    assert "no resume file" in refusal()


def k_weighted_loudness(samples, rate):
    """BS.1770 by its published 48 kHz coefficients, with none of FFmpeg's code."""
    samples = soxr.resample(samples, rate, 48_000)
    z = np.exp(-2j * np.pi * np.fft.rfftfreq(len(samples)))
    shelf = (1.53512486 - 2.69169619 * z + 1.19839281 * z**2) / (
        1 - 1.69065929 * z + 0.73248077 * z**2
    )
    high_pass = (1 - z) ** 2 / (1 - 1.99004745 * z + 0.99007225 * z**2)
    weighted = np.fft.irfft(np.fft.rfft(samples) * shelf * high_pass)
    power = np.lib.stride_tricks.sliding_window_view(weighted**2, 19_200)[::4800].mean(axis=1)
    power = power[power > 10 ** (-6.9309)]
    return -0.691 + 10 * np.log10(power[power > power.mean() / 10].mean())


@pytest.mark.parametrize(
    ("kind", "loudness", "ceiling"),
    [
        ("wav", -30, -1),
        ("wav", -14, -3),
        *(
            pytest.param(kind, -16, -1, marks=pytest.mark.full)
            for kind in ("mp3", "opus", "aac", "m4b")
        ),
    ],
)
def test_speech_reaches_the_loudness_under_the_ceiling(kind, loudness, ceiling):
    clip = default_voice().clip
    with store.opened(None) as kept, Path(f"out.{kind}").open("w+b") as file:
        kept.add("key", Speech(clip.samples / 2, clip.sample_rate))
        recording = Recording([Chapter("", [Passage("", 2), Passage("", 0)])], {"": "key"}, kept, 1)
        recording.write(file, kind, Level(loudness, ceiling), {})
    with av.open(f"out.{kind}") as container:
        rate, floats = container.streams.audio[0].rate, av.AudioResampler("flt")
        frames = (f for frame in container.decode(audio=0) for f in floats.resample(frame))
        heard = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    padding = {"wav": 0, "aac": 2 * 1024 / rate}.get(kind, 0.05)  # ADTS keeps the codec's delay
    assert len(heard) / rate == pytest.approx(recording.seconds, abs=padding)
    assert k_weighted_loudness(heard, rate) == pytest.approx(loudness, abs=0.6)
    assert np.abs(soxr.resample(heard, rate, 8 * rate)).max() <= 10 ** (ceiling / 20)
